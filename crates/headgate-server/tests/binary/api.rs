use std::net::Shutdown;
use std::thread;
use std::time::SystemTime;

use serde_json::json;

use crate::support::{Server, post_request};

#[test]
fn a_check_is_all_or_nothing_and_keeps_the_order_of_its_limits() {
    let server = Server::start("limits.daily.window = '3/d'");
    let limits = json!([{"name": "daily"}, {"name": "payload", "cost": 52000}, {"window": "3/15m", "cost": 2}]);
    let mut first = server.check(&limits);
    assert_eq!((first.status, first.header("content-type")), (200, Some("application/json")));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(first.body["at_ms"].take().as_u64().unwrap().abs_diff(now) < 60_000);
    let expected = json!({"allowed": true, "retry_after_ms": 0, "at_ms": null, "limits": [
        {"name": "daily", "allowed": true, "limit": 3, "used": 1, "remaining": 2, "reset_ms": 86_400_000},
        {"name": "payload", "allowed": true, "limit": 4_194_304, "used": 0, "remaining": 4_194_304, "reset_ms": 0},
        {"allowed": true, "limit": 3, "used": 2, "remaining": 1, "reset_ms": 900_000},
    ]});
    assert_eq!(first.body, expected);

    let second = server.check(&limits);
    assert_eq!((second.status, &second.body["reason"]), (429, &json!("limit")));
    assert_eq!(second.body["retry_after_ms"], second.body["limits"][2]["reset_ms"]);
    assert_eq!(second.body["limits"][0]["allowed"], true);
    assert_eq!(server.peek(&limits[0])["used"], 1);
}

#[test]
fn peek_charges_nothing_and_reset_forgets() {
    let server = Server::start("");
    let entry = json!({"sliding": "1/h", "key": "k"});
    assert_eq!(server.peek(&entry)["remaining"], 1);
    assert_eq!(server.check(&entry).status, 200);
    let peeked = server.ask("peek", &entry);
    assert_eq!((peeked.status, &peeked.body["allowed"], peeked.header("retry-after")), (200, &json!(false), None));
    assert_eq!(server.ask("reset", &entry).body, json!({"ok": true}));
    assert_eq!(server.check(&entry).status, 200);
}

#[test]
fn settle_refunds_and_charges_overruns() {
    let server = Server::start("");
    let entry = json!({"window": "100/h", "cost": 40});
    for (actual, used) in [(15, 15), (200, 215)] {
        let at_ms = server.check(&entry).body["at_ms"].take();
        let settle = json!({"at_ms": at_ms, "limits": [{"window": "100/h", "cost": 40, "actual": actual}]});
        assert_eq!(server.post("/v1/settle", settle).status, 200);
        assert_eq!(server.peek(&entry)["used"], used);
    }
}

#[test]
fn release_frees_a_generated_member() {
    let server = Server::start("");
    let slot = json!({"concurrent": 1});
    let member = server.check(&slot).body["limits"][0]["member"].take();
    assert_eq!(server.check(&slot).status, 429);
    assert_eq!(server.ask("release", &json!({"concurrent": 1, "member": member})).status, 200);
    let odd = "\"\\\n\u{0}🚦";
    assert_eq!(server.check(&json!({"concurrent": 1, "member": odd})).body["limits"][0]["member"], odd);
}

#[test]
fn reports_trip_a_latency_guard() {
    let server = Server::start("limits.backend = { latency = '200ms', min_samples = 1 }");
    assert_eq!(server.check(&json!({"name": "backend"})).status, 200);
    assert_eq!(server.ask("report", &json!({"name": "backend", "latency_ms": 350.5})).status, 200);
    assert_eq!(server.check(&json!({"name": "backend"})).status, 429);
}

#[test]
fn a_batch_decides_each_check_on_its_own() {
    let server = Server::start("limits.series.distinct = 2");
    let checks = ["a", "b", "c", "a"].map(|member| json!({"limits": [{"name": "series", "member": member}]}));
    let response = server.post("/v1/batch", json!({ "checks": checks }));
    let results = response.body["results"].as_array().unwrap();
    let seen: Vec<_> = results.iter().map(|result| json!([result["allowed"], result["limits"][0]["frozen"]])).collect();
    assert_eq!(json!(seen), json!([[true, false], [true, true], [false, true], [true, true]]));
    assert_eq!(server.post("/v1/batch", json!({"checks": []})).body, json!({"results": []}));
}

#[test]
fn an_id_takes_effect_once_within_dedup_ttl() {
    let server = Server::start("server.dedup_ttl = '1h'");
    let check = json!({"id": "order-1", "label": "orders", "limits": [{"window": "1/h"}]});
    let (first, second) = (server.post("/v1/check", &check), server.post("/v1/check", &check));
    assert_eq!((second.status, second.body), (200, first.body));

    let forgetful = Server::start("server.dedup_ttl = '1ms'");
    assert_eq!(forgetful.post("/v1/check", &check).status, 200);
    crate::support::eventually("the id to lapse", || (forgetful.post("/v1/check", &check).status == 429).then_some(()));
}

#[test]
fn a_server_in_shadow_refuses_nobody() {
    let response = Server::start("server.shadow = true").check(&json!({"rate": "0/s"}));
    let status = &response.body["limits"][0];
    assert_eq!((response.status, &status["allowed"], &status["shadow"]), (200, &json!(false), &json!(true)));
}

#[test]
fn an_unlimited_limit_has_no_numbers() {
    let status = Server::start("limits.requests = 'unlimited'").peek(&json!({"name": "requests"}));
    assert_eq!(json!([status["allowed"], status["limit"], status["remaining"]]), json!([true, null, null]));
}

#[test]
fn callers_on_many_threads_are_admitted_exactly_to_the_limit() {
    let server = Server::start("server.threads = 4");
    let request = post_request("/v1/check", "", r#"{"limits": [{"window": "100/h"}, {"rate": "150/d"}]}"#);
    let call = || {
        let mut client = server.connect();
        (0..40).filter(|_| client.exchange(&request).status == 200).count()
    };
    let admitted = thread::scope(|scope| [(); 8].map(|()| scope.spawn(call)).map(|caller| caller.join().unwrap()));
    assert_eq!(admitted.iter().sum::<usize>(), 100);
}

#[test]
fn bodies_are_read_however_clients_write_them() {
    let server = Server::start("");
    let plain = r#"{"limits": [{"window": "100/h"}]}"#;
    let (front, back) = plain.split_at(10);
    let chunked = "POST /v1/check HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let requests = [
        post_request("/v1/check?from=test", "Content-Type: application/x-www-form-urlencoded\r\n", plain),
        post_request("/v1/check", "", &format!("\u{feff}{plain}\r\n")),
        post_request("/v1/check", "", r#"{"l\u0069mits": [{"cost": 1.0, "window": "100 per Hour"}]}"#),
        post_request("/v1/check", "", r#"{"id": null, "limits": [{"name": null, "window": "100/h", "burst": null}]}"#),
        post_request("/v1/check", "", &(plain.to_owned() + &" ".repeat((1 << 20) - plain.len()))),
        format!("{chunked}a\r\n{front}\r\n{:x}\r\n{back}\r\n0\r\n\r\n", back.len()),
    ];
    // All are sent before any is answered, and the client has finished sending by then.
    let mut client = server.connect();
    client.send(requests.concat()).unwrap();
    client.socket().shutdown(Shutdown::Write).unwrap();
    for used in 1..=requests.len() {
        assert_eq!(client.receive().body["limits"][0]["used"], used);
    }
}
