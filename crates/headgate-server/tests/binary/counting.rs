//! Faults in counting that other limiters have shipped.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Server, eventually};

#[test]
fn an_idle_bucket_holds_its_burst_and_no_more() {
    let server = Server::start("");
    let check = json!({"limits": [{"rate": "10/s", "burst": 5}]});
    assert_eq!(server.post("/v1/check", &check).status, 200);
    sleep(Duration::from_millis(700));
    let batch = server.post("/v1/batch", json!({"checks": vec![check; 20]}));
    assert_eq!(batch.body["results"].as_array().unwrap().iter().filter(|result| result["allowed"] == true).count(), 5);
}

#[test]
fn what_can_never_fit_gets_no_time_to_wait() {
    let server = Server::start("");
    for entry in [json!({"rate": "0/s"}), json!({"rate": "1/h", "burst": 5, "cost": 6})] {
        let response = server.check(&entry);
        assert_eq!((response.status, response.header("retry-after")), (429, None));
        assert_eq!((&response.body["reason"], &response.body["retry_after_ms"]), (&json!("too_large"), &Value::Null));
        assert_eq!(server.peek(&entry)["used"], 0);
    }
}

#[test]
fn a_short_wait_is_one_second_in_the_header_and_enough_in_the_body() {
    let server = Server::start("");
    let entry = json!({"rate": "1/300ms"});
    let refusal = eventually("a refusal", || Some(server.check(&entry)).filter(|response| response.status == 429));
    assert_eq!(refusal.header("retry-after"), Some("1"));
    sleep(Duration::from_millis(refusal.body["retry_after_ms"].as_u64().unwrap()));
    assert_eq!(server.check(&entry).status, 200);
}

#[test]
fn a_huge_rate_refills_to_full_without_overflow() {
    let server = Server::start("");
    let most = 1_000_000_000_000_000u64;
    let entry = json!({"rate": format!("{most}/ms"), "cost": most});
    assert_eq!(server.check(&entry).status, 200);
    sleep(Duration::from_millis(50));
    assert_eq!(server.peek(&entry)["remaining"], most);
}

#[test]
fn a_window_of_thirty_days_lasts_thirty_days() {
    let response = Server::start("").check(&json!({"window": "1/30d"}));
    assert_eq!(response.body["limits"][0]["reset_ms"], 2_592_000_000u64);
    assert_eq!(response.header("x-ratelimit-reset"), Some("2592000"));
}

#[test]
fn a_raised_rate_refills_an_empty_key_at_once() {
    let server = Server::start("limits.api = '1/h'");
    let entry = json!({"name": "api"});
    assert_eq!([server.check(&entry).status, server.check(&entry).status], [200, 429]);
    server.home.configure("limits.api = '100/s'");
    server.await_log("configuration reloaded");
    sleep(Duration::from_millis(20));
    assert_eq!(server.check(&entry).status, 200);
}

#[test]
fn only_the_enforced_limit_decides() {
    let server = Server::start("");
    for (shadow, enforced, status) in [("1/h", "9/h", 200), ("9/d", "1/d", 429)] {
        let limits = json!([{"window": shadow, "shadow": true}, {"window": enforced}]);
        assert_eq!([server.check(&limits).status, server.check(&limits).status], [200, status]);
    }
}

#[test]
fn a_late_refund_leaves_the_new_window_alone() {
    let server = Server::start("limits.api.window = '10/50ms'");
    let entry = json!({"name": "api", "cost": 6});
    let at_ms = server.check(&entry).body["at_ms"].take();
    // The open window keeps its end, and the next one outlasts the test.
    server.home.configure("limits.api.window = '10/h'");
    server.await_log("configuration reloaded");
    eventually("the next window", || (server.check(&entry).status == 200).then_some(()));
    let refund = json!({"at_ms": at_ms, "limits": [{"name": "api", "cost": 6, "actual": 0}]});
    assert_eq!(server.post("/v1/settle", refund).status, 200);
    assert_eq!(server.peek(&entry)["used"], 6);
}

#[test]
fn tenant_and_key_do_not_run_together() {
    let server = Server::start("");
    for (tenant, key, status) in [("a:b", "c", 200), ("a", "b:c", 200), ("a", "b:c\u{0}", 200), ("a:b", "c", 429)] {
        let check = json!({"tenant": tenant, "limits": [{"window": "1/h", "key": key}]});
        assert_eq!(server.post("/v1/check", check).status, status);
    }
}
