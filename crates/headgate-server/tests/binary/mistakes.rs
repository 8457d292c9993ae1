use serde_json::json;

use crate::support::{Server, post_request};

#[test]
fn a_wrong_entry_is_named_and_nothing_is_charged() {
    let server = Server::start("");
    let good = json!({"window": "5/h"});
    let cases = [
        (json!({"name": "nope"}), r#"limits[1].name: unknown limit "nope"; the limits are ingest, payload"#),
        (json!({"nme": "ingest"}), r#"limits[1]: unknown field "nme"; the fields are name, key"#),
        (json!({}), r#"limits[1]: needs a "name""#),
        (json!("ingest"), "limits[1]: invalid type: string"),
        (json!({"name": "ingest", "rate": "1/s"}), "limits[1]: has a name and settings"),
        (json!({"name": "ingest", "cost": -1}), "limits[1].cost: invalid type: integer `-1`, expected a whole number"),
        (json!({"name": "ingest", "cost": 1.5}), "limits[1].cost: invalid value"),
        (json!({"name": "ingest", "cost": "2"}), "limits[1].cost: invalid type: string"),
        (json!({"name": "ingest", "cost": 1_000_000_000_000_001u64}), "limits[1].cost: is too large"),
        (json!({"name": "ingest", "cost": 1e300}), "limits[1].cost: is too large"),
        (json!({"name": "ingest", "key": 7}), "limits[1].key: invalid type: integer `7`, expected a string"),
        (json!({"name": "ingest", "key": "k".repeat(8193)}), "limits[1].key: is 8193 bytes long; the most is 8192"),
        (json!({"name": "ingest", "actual": 1}), "limits[1].actual: belongs to a settle"),
        (json!({"name": "ingest", "latency_ms": -0.5}), "limits[1].latency_ms: invalid value"),
        (json!({"name": "series"}), "limits[1].member: is required"),
        (json!({"rate": "1,000/h"}), r#"limits[1].rate: "1,000/h" is ambiguous"#),
        (json!({"rate": "1/s", "window": "1/s"}), "limits[1].window: a limit has one kind"),
        (json!({"window": "1/s", "burst": 2}), "burst: belongs to a rate limit"),
    ];
    for (entry, message) in cases {
        let check = json!({"limits": [good, entry]});
        server.post("/v1/check", &check).assert_error(400, message);
        let batch = server.post("/v1/batch", json!({"checks": [{"limits": [good]}, check]}));
        batch.assert_error(400, message);
        batch.assert_error(400, "checks[1].limits[1]");
    }
    assert_eq!(server.peek(&good)["used"], 0);
}

#[test]
fn a_wrong_body_is_explained() {
    let server = Server::start("");
    let limits = json!([{"name": "ingest"}]);
    let cases = [
        ("check", String::new(), "not valid JSON"),
        ("check", "{'limits': []}".into(), "line 1 column 2"),
        ("check", format!("{} {{}}", json!({ "limits": limits })), "trailing characters"),
        ("check", "[".repeat(100_000), "expected an object"),
        ("check", "{}".into(), "missing field `limits`"),
        ("check", r#"{"limits": []}"#.into(), "limits: has 0 entries"),
        ("check", r#"{"limits": {"name": "ingest"}}"#.into(), "limits: invalid type: map, expected a list"),
        ("check", r#"{"tenant": "a", "tenant": "b"}"#.into(), "duplicate field `tenant`"),
        ("check", json!({"tenant": "", "limits": limits}).to_string(), "tenant: is empty"),
        ("check", json!({"id": "i".repeat(257), "limits": limits}).to_string(), "id: is 257 bytes long"),
        ("check", json!({"checks": []}).to_string(), r#"unknown field "checks""#),
        ("batch", json!({ "limits": limits }).to_string(), "the fields are checks"),
        ("batch", "{}".into(), "missing field `checks`"),
        ("release", json!({ "limits": limits }).to_string(), "concurrent or distinct"),
        ("report", json!({ "limits": limits }).to_string(), "limits[0].latency_ms: is required"),
    ];
    for (operation, body, message) in cases {
        server.post(&format!("/v1/{operation}"), body).assert_error(400, message);
    }
    let latin1 = server.connect().exchange(b"POST /v1/check HTTP/1.1\r\nContent-Length: 3\r\n\r\n\"\xe9\"");
    latin1.assert_error(400, "not UTF-8");
    let badly_chunked = "POST /v1/check HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n";
    server.connect().exchange(badly_chunked).assert_error(400, "badly chunked");
}

#[test]
fn a_message_repeats_little_of_a_long_mistake() {
    let server = Server::start("");
    let long = "x".repeat(100_000);
    for body in [json!(long), json!({&long: 1}), json!({"at_ms": long}), json!({"limits": [{"rate": long}]})] {
        let response = server.post("/v1/check", body);
        assert_eq!(response.status, 400);
        assert!(response.body.to_string().len() < 300, "{response:?}");
    }
}

#[test]
fn lists_are_taken_up_to_their_ceilings() {
    let server = Server::start("");
    let entry = json!({"window": "9999/h"});
    let batch = |size| server.post("/v1/batch", json!({"checks": vec![json!({"limits": [entry]}); size]}));
    assert_eq!(server.check(&json!(vec![&entry; 64])).status, 200);
    assert_eq!(batch(1_000).status, 200);
    server.check(&json!(vec![&entry; 65])).assert_error(400, "at most 64 limits");
    batch(1_001).assert_error(400, "at most 1000 checks");
    assert_eq!(server.peek(&entry)["used"], 1_064);
}

#[test]
fn too_large_a_request_is_refused_however_it_is_sent() {
    let server = Server::start("");
    let (head, filler) = ("POST /v1/check HTTP/1.1\r\n", " ".repeat(8 << 20));
    let only_announced = format!("{head}Content-Length: 1048577\r\nExpect: 100-continue\r\n\r\n");
    let never_ending = format!("{head}Transfer-Encoding: chunked\r\n\r\nfffffff\r\n{filler}");
    for request in [only_announced, never_ending, post_request("/v1/check", "", &filler)] {
        server.connect().exchange(request).assert_error(413, "1 MiB");
    }
    assert_eq!(server.connect().exchange(format!("{head}Cookie: {}\r\n\r\n", "c".repeat(100_000))).status, 431);
}

#[test]
fn a_wrong_path_or_method_is_told_the_right_one() {
    let server = Server::start("");
    server.get("/check").assert_error(404, "/v1/check");
    let response = server.get("/v1/check");
    response.assert_error(405, "takes POST");
    assert_eq!(response.header("allow"), Some("POST"));
    server.post("/healthz", "{}").assert_error(405, "takes GET");
}
