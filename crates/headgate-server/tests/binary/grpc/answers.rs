use headgate_testbed::{Database, Redis};
use serde_json::{Value, json};

use super::{CONFIG, assert_error, start, start_with_limits, summary, with};

#[test]
fn an_answer_has_a_status_and_the_headers_and_a_refusal_has_a_body() {
    let (_server, mut envoy) = start(CONFIG);
    let allowed = envoy.ask("address=a");
    let limit = json!({"name": "two", "requests_per_unit": 2, "unit": "HOUR"});
    let status = json!({"code": "OK", "current_limit": limit, "limit_remaining": 1, "duration_until_reset": "3600s"});
    assert_eq!(allowed["statuses"], json!([status]));
    let headers = json!({
        "x-ratelimit-limit": "2", "x-ratelimit-remaining": "1", "x-ratelimit-reset": "3600",
        "ratelimit": "\"two\";r=1;t=3600;a=1;w=3600", "ratelimit-policy": "\"two\";q=2;w=3600",
    });
    assert_eq!((&allowed["response_headers_to_add"], &allowed["raw_body"]), (&headers, &json!("")));

    assert_eq!(summary(&envoy.ask("address=a")), "OK: OK 0");
    let refused = envoy.ask("address=a");
    assert_eq!(summary(&refused), "OVER_LIMIT: OVER_LIMIT 0");
    let headers = &refused["response_headers_to_add"];
    let wait: u64 = headers["retry-after"].as_str().unwrap().parse().unwrap();
    assert!((3_500..=3_600).contains(&wait));
    assert_eq!(headers["content-type"], "application/json");
    assert_eq!(refused["raw_body"], format!(r#"{{"error":"rate limit exceeded","retry_after":{wait}}}"#));
    assert_eq!(refused["dynamic_metadata"], json!({"reason": "limit"}));
}

#[test]
fn a_request_is_charged_whole_or_not_at_all() {
    let (_server, mut envoy) = start(CONFIG);
    assert_eq!(summary(&envoy.ask("user=u, other=x, address=a")), "OK: OK 4, OK 0, OK 1");
    assert_eq!(summary(&envoy.ask("address=a, user=u")), "OK: OK 0, OK 3");
    assert_eq!(summary(&envoy.ask("user=u, other=x, address=a")), "OVER_LIMIT: OK 3, OK 0, OVER_LIMIT 0");
    assert_eq!(summary(&envoy.ask("user=u, user=u")), "OK: OK 1, OK 1");
}

#[test]
fn a_shadow_or_unlimited_limit_refuses_nobody_and_shows_no_quota() {
    let limits =
        [("trial", "window = '1/h'\nshadow = true"), ("free", "rate = 'unlimited'"), ("real", "window = '2/h'")];
    let (_server, mut envoy) = start_with_limits(&limits);
    for _ in 0..2 {
        let answer = envoy.ask("trial=a, free=a");
        assert_eq!(summary(&answer), "OK: OK 4294967295, OK 4294967295");
        assert_eq!(answer["statuses"][0]["current_limit"], Value::Null);
        assert_eq!(answer["response_headers_to_add"], json!({}));
    }
    let too_many = with("real=a", json!({"hits_addend": 3}));
    assert_eq!(
        summary(&envoy.send(&[with("trial=a", json!({})), too_many])),
        "OVER_LIMIT: OK 4294967295, OVER_LIMIT 2"
    );
}

#[test]
fn a_server_in_shadow_refuses_nobody() {
    let (_server, mut envoy) = start(&format!("{CONFIG}server.shadow = true"));
    for descriptors in ["address=a, address=a, address=a", "tenant=gone"] {
        assert_eq!(envoy.ask(descriptors)["overall_code"], "OK");
    }
}

#[test]
fn a_suspended_tenant_is_refused_everything() {
    let (_server, mut envoy) = start(CONFIG);
    for descriptors in ["tenant=gone, address=a", "tenant=gone other=x, other=x"] {
        let answer = envoy.ask(descriptors);
        assert_eq!(summary(&answer), "OVER_LIMIT: OVER_LIMIT 0, OVER_LIMIT 0");
        assert_eq!(answer["raw_body"], r#"{"error":"account suspended"}"#);
        assert_eq!(answer["dynamic_metadata"], json!({"reason": "suspended"}));
    }
    assert_eq!(summary(&envoy.ask("address=a")), "OK: OK 1");
}

#[test]
fn numbers_are_clamped_and_a_period_that_is_no_unit_is_unknown() {
    let (_server, mut envoy) = start_with_limits(&[("huge", "window = '1000000000000/15m'")]);
    let answer = envoy.ask("huge=a");
    assert_eq!(summary(&answer), "OK: OK 4294967295");
    let limit = json!({"name": "huge", "requests_per_unit": u32::MAX, "unit": "UNKNOWN"});
    assert_eq!(answer["statuses"][0]["current_limit"], limit);
    assert_eq!(answer["response_headers_to_add"]["x-ratelimit-remaining"], "999999999999");
}

#[test]
fn the_health_service_knows_the_services() {
    let (_server, mut envoy) = start("server.require_key = true");
    for service in ["", "envoy.service.ratelimit.v3.RateLimitService"] {
        assert_eq!(envoy.call("Check", json!({ "service": service })), json!({"status": "SERVING"}));
    }
    assert_error(&envoy.call("Check", json!({"service": "café 100%"})), "NOT_FOUND", "unknown service \"café 100%\"");
    assert_error(&envoy.call("Watch", json!({})), "UNIMPLEMENTED", "unknown method");
}

#[test]
fn a_long_name_arrives_whole() {
    let name = "n".repeat(256);
    let (_server, mut envoy) = start_with_limits(&[(&name, "window = '2/h'")]);
    let answer = envoy.ask(&format!("{name}=a"));
    assert_eq!(answer["statuses"][0]["current_limit"]["name"], name);
    assert_eq!(answer["response_headers_to_add"]["ratelimit-policy"], format!("\"{name}\";q=2;w=3600"));
}

#[test]
fn replicas_share_their_counts_and_mark_the_answers_of_an_outage() {
    let mut database = Redis::start();
    let url = database.new_store();
    let [(_local, mut local), (_denying, mut denying)] = ["local", "deny"].map(|choice| {
        start(&format!("{CONFIG}server = {{ store = '{url}', store_timeout = '3s', on_store_error = '{choice}' }}"))
    });
    assert_eq!(summary(&denying.ask("user=u, user=u")), "OK: OK 3, OK 3");
    assert_eq!(summary(&local.send(&[with("user=u", json!({"is_negative_hits": true}))])), "OK: OK 4");

    database.kill();
    let answer = local.ask("user=u");
    assert_eq!((summary(&answer), &answer["dynamic_metadata"]), ("OK: OK 3".into(), &json!({"degraded": true})));
    let answer = denying.ask("user=u");
    assert_eq!((&answer["overall_code"], &answer["statuses"][0]["code"]), (&json!("OVER_LIMIT"), &json!("OVER_LIMIT")));
    assert_eq!(answer["dynamic_metadata"], json!({"reason": "unavailable", "degraded": true}));
    assert_eq!(answer["raw_body"], r#"{"error":"service unavailable","retry_after":1}"#);
}
