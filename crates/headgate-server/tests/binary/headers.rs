use serde_json::json;

use crate::support::{Response, Server};

fn tightest(response: &Response) -> [Option<&str>; 3] {
    ["limit", "remaining", "reset"].map(|name| response.header(&format!("x-ratelimit-{name}")))
}

#[test]
fn every_quota_is_listed_and_the_tightest_comes_first() {
    let server = Server::start("limits = { api.window = '100/m', jobs.concurrent = 50 }");
    let response = server.check(&json!([{"name": "api"}, {"name": "jobs"}, {"window": "10/15m", "cost": 2}]));
    assert_eq!(tightest(&response), [Some("10"), Some("8"), Some("900")]);
    let states = r##""#2";r=8;t=900;a=8;w=900, "jobs";r=49;t=30;a=49;w=30, "api";r=99;t=60;a=99;w=60"##;
    assert_eq!(response.header("ratelimit"), Some(states));
    let policies = r##""#2";q=10;w=900, "jobs";q=50;qu="concurrent-requests", "api";q=100;w=60"##;
    assert_eq!(response.header("ratelimit-policy"), Some(policies));
    assert_eq!(response.header("retry-after"), None);
}

#[test]
fn a_refusal_describes_the_limit_that_refuses_longest() {
    let server = Server::start("");
    let limits = json!([{"window": "1/m"}, {"rate": "24/d", "cost": 13}]);
    assert_eq!(server.check(&limits).status, 200);
    let response = server.check(&limits);
    assert_eq!(tightest(&response)[..2], [Some("24"), Some("11")]);
    let wait = response.body["retry_after_ms"].as_u64().unwrap().div_ceil(1_000);
    assert_eq!(response.header("retry-after"), Some(&*wait.to_string()));
    assert!(response.header("ratelimit").unwrap().starts_with(&format!("\"#1\";r=11;t={wait};")), "{response:?}");
}

#[test]
fn what_is_no_enforced_quota_never_shows() {
    let server = Server::start("");
    let limits = json!([{"window": "1/h", "shadow": true}, {"rate": "unlimited"}, {"size": 9}, {"latency": "1s"}]);
    for _ in 0..2 {
        let response = server.check(&limits);
        assert_eq!(response.status, 200);
        assert!(response.headers.keys().all(|name| !name.contains("ratelimit") && name != "retry-after"));
    }
}

#[test]
fn names_stay_text_and_never_repeat() {
    let server = Server::start(r##"limits = { api = "9/h", API = "8/h", "#0 \"é\"\r\nEvil: 1" = "20/h" }"##);
    let odd = "#0 \"é\"\r\nEvil: 1";
    let response = server.check(&json!([{"name": odd}, {"name": "api"}, {"name": "API"}, {"name": "API", "key": "k"}]));
    let policies = r#""API";q=8;w=3600, "%230 %22%C3%A9%22%0D%0AEvil: 1";q=20;w=3600"#;
    assert_eq!(response.header("ratelimit-policy"), Some(policies));
    assert_eq!(response.body["limits"][0]["name"], odd);
}

#[test]
fn the_lists_stay_within_what_proxies_and_parsers_take() {
    let names: Vec<_> = (0..64).map(|number| format!("{}{number}", "é".repeat(127))).collect();
    let config: String = names.iter().map(|name| format!("limits.'{name}' = '5/h'\n")).collect();
    let server = Server::start(&config);
    let named = names.iter().map(|name| json!({ "name": name })).collect();
    let inline =
        (0..64).map(|key| json!({"window": "1000000000000000/h", "cost": 0, "key": key.to_string()})).collect();
    for limits in [named, inline] {
        let response = server.check(&limits);
        assert!(response.headers.values().map(String::len).sum::<usize>() < 3_000);
        let state = response.header("ratelimit").unwrap();
        assert!(state.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 15), "{state}");
    }
}
