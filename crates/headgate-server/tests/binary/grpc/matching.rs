use serde_json::json;

use super::{CONFIG, assert_error, start, summary};
use crate::support::descriptor;

#[test]
fn the_match_with_the_most_values_wins_and_then_that_with_the_earliest() {
    let patterns = ["a b c", "a b=2 c=3", "a=1 b c", "a b=2 c", "a b c=3", "a=9 b c", "a"];
    for order in [[0, 1, 2, 3, 4, 5, 6], [6, 5, 4, 3, 2, 1, 0]] {
        let config = order.map(|at| {
            let entries = json!(patterns[at].split(' ').collect::<Vec<_>>());
            format!(
                "[limits.l{at}]\nrate = '9/s'\n[[descriptors]]\ndomain = 'edge'\nmatch = {entries}\nlimit = 'l{at}'\n"
            )
        });
        let (_server, mut envoy) = start(&config.concat());
        let cases = [
            ("a=0 b=0 c=0", Some("l0")),
            ("a=1 b=2 c=3", Some("l1")),
            ("a=1 b=2 c=0", Some("l2")),
            ("a=0 b=2 c=0", Some("l3")),
            ("a=0 b=0 c=3", Some("l4")),
            ("a=9 b=0 c=3", Some("l5")),
            ("a=1", Some("l6")),
            ("a=1 b=2", None),
            ("b=2 a=1 c=3", None),
            ("A=1", None),
        ];
        for (entries, limit) in cases {
            assert_eq!(envoy.ask(entries)["statuses"][0]["current_limit"]["name"].as_str(), limit, "{entries}");
        }
    }
}

#[test]
fn a_descriptor_that_matches_nothing_is_not_limited_and_is_logged_without_its_values() {
    let (server, mut envoy) = start(CONFIG);
    for (domain, entries) in [("edge", "token=hunter2"), ("other", "address=a"), ("edge", "")] {
        let request = json!({ "domain": domain, "descriptors": [descriptor(entries)], "hits_addend": 100 });
        let answer = envoy.call("ShouldRateLimit", request);
        assert_eq!(answer["statuses"], json!([{"code": "OK", "limit_remaining": 0}]));
        assert_eq!((&answer["overall_code"], &answer["response_headers_to_add"]), (&json!("OK"), &json!({})));
    }
    let [line] = &server.logged("matches none")[..] else { panic!("{}", server.log()) };
    assert_eq!((&line["keys"], &line["unmatched"]), (&json!("\"token\""), &json!(1)));
    assert!(!server.log().contains("hunter2"));
}

#[test]
fn different_descriptors_never_share_a_count() {
    let patterns = [("edge", "'a', 'b'"), ("edge", "'a'"), ("edge", "'b'"), ("other", "'a'")];
    let config = patterns
        .map(|(domain, keys)| format!("[[descriptors]]\ndomain = '{domain}'\nmatch = [{keys}]\nlimit = 'one'\n"));
    let (_server, mut envoy) = start(&format!("limits.one.window = '1/h'\n{}", config.concat()));
    let all = ["a=x:y b=z", "a=x b=y:z", "a=xb b=", "a=x b=b", "a=xbb", "a=x", "b=x", "a=", "a=X"];
    for expected in ["OK", "OVER_LIMIT"] {
        all.iter().for_each(|entries| assert_eq!(envoy.ask(entries)["overall_code"], expected, "{entries}"));
        let elsewhere = json!({ "domain": "other", "descriptors": [descriptor("a=x")] });
        assert_eq!(envoy.call("ShouldRateLimit", elsewhere)["overall_code"], expected);
    }
}

#[test]
fn the_addresses_of_one_ipv6_network_share_a_count() {
    let (_server, mut envoy) = start(
        "identity.ipv6_prefix = 48\nlimits.one.window = '1/h'\n\
         descriptors = [{ domain = 'edge', match = ['remote_address'], limit = 'one' }]",
    );
    for (address, code) in [
        ("2001:db8:1::1", "OK"),
        ("2001:DB8:1:ffff::2", "OVER_LIMIT"),
        ("2001:db8:2::1", "OK"),
        ("203.0.113.9", "OK"),
        ("::ffff:203.0.113.9", "OVER_LIMIT"),
        ("::ffff:203.0.113.10", "OK"),
    ] {
        assert_eq!(envoy.ask(&format!("remote_address={address}"))["overall_code"], code, "{address}");
    }
}

#[test]
fn a_tenant_entry_names_the_tenant() {
    let (server, mut envoy) = start(CONFIG);
    assert_eq!(summary(&envoy.ask("tenant=acme user=u")), "OK: OK 49");
    assert_eq!(summary(&envoy.ask("tenant=globex user=u")), "OK: OK 4");
    assert_eq!(summary(&envoy.ask("tenant=acme, tenant=acme user=u")), "OK: OK 49, OK 48");
    let whole = server.post("/v1/peek", json!({"tenant": "acme", "limits": [{"name": "five"}]}));
    assert_eq!(whole.body["limits"][0]["used"], 1);

    assert_error(&envoy.ask("tenant=acme, tenant=globex"), "INVALID_ARGUMENT", "different tenants");
    assert_eq!(summary(&envoy.ask("tenant=acme")), "OK: OK 48");
}

#[test]
fn a_descriptor_without_a_tenant_counts_across_tenants() {
    let (_server, mut envoy) = start(CONFIG);
    assert_eq!(summary(&envoy.ask("tenant=acme, user=u")), "OK: OK 49, OK 4");
    assert_eq!(summary(&envoy.ask("user=u, tenant=globex")), "OK: OK 3, OK 4");
    assert_eq!(summary(&envoy.ask("user=u")), "OK: OK 2");
    assert_eq!(summary(&envoy.ask("user=u, tenant=default user=u")), "OK: OK 1, OK 4");
    assert_eq!(summary(&envoy.ask("tenant= user=u")), "OK: OK 3");
}

#[test]
fn a_value_that_a_client_chose_never_becomes_an_error() {
    let (_server, mut envoy) = start(CONFIG);
    let one = |key, value: &str| json!({ "entries": [{ "key": key, "value": value }] });
    let huge = "x".repeat(60 * 1024);
    for value in ["<not utf-8>", "\0", &huge] {
        assert_eq!(summary(&envoy.send(&[one("user", value)])), "OK: OK 4");
        assert_eq!(summary(&envoy.send(&[one("user", value)])), "OK: OK 3");
    }
    assert_eq!(envoy.send(&vec![one("user", &huge); 64])["overall_code"], "OVER_LIMIT");
    for (value, remaining) in [("<not utf-8>", 4), ("", 3), (&huge, 2), ("default", 1)] {
        assert_eq!(summary(&envoy.send(&[one("tenant", value)])), format!("OK: OK {remaining}"));
    }
    assert_eq!(summary(&envoy.send(&[one("tenant", ""), one("tenant", "acme")])), "OK: OK 48, OK 48");
}
