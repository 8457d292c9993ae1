use headgate::{Catalog, Plan};

use super::*;

fn at(limit: &str, path: &str) -> Rule {
    rule(limit).path(path).unwrap()
}

#[test]
fn no_spelling_of_a_path_gets_past_its_rule() {
    let gate = gate(Identity::default(), [at("a", "/API/Sign-In/")]);
    for path in [
        &b"/api/sign-in"[..],
        b"/api/sign-in/more?x=/..",
        b"//API///SIGN-IN/",
        b"/%61pi/%53ign-in",
        b"/x/../api/./sign-in",
        b"/../../api/sign-in",
        b"/x/%2e%2E/api/sign-in",
        b"/api%2fsign-in",
        b"/api\\sign-in",
        b"/api%5Csign-in",
        b"/api;v=1/sign-in;jsessionid=2",
        b"/x/..;/api/sign-in",
        b"/api;%2Fx/sign-in",
        b"/api/sign-in%3Bx",
        b"/api/sign-in/..%2F..%2Fpublic",
        b"/api/sign-in/..\\..\\public",
        b"/api/sign-in/..;/..;/public",
        b"/api/sign-in//../x",
        b"/api/sign-in/../x",
        b"/x%2Fy/../api/sign-in",
        b"/api/sign-in#x",
        b"/x#/../api/sign-in",
        b"/api/sign-in/\xff%zz%",
        b"/api/%C5%BFign-%C4%B1n",
        b"api/sign-in",
        b"HTTPS://user@example.com:8443/api/sign-in",
    ] {
        assert_eq!(limits(&forwarded(&gate, "GET", path, &[])), "a", "{}", path.escape_ascii());
    }
    for path in ["/", "*", "/api", "/api/sign-ins", "/x/api/sign-in", "/?/api/sign-in", "http://api/sign-in"] {
        assert_eq!(limits(&forwarded(&gate, "GET", path.as_bytes(), &[])), "", "{path}");
    }
}

#[test]
fn a_request_to_this_process_also_matches_as_its_router_reads_it() {
    let gate = gate(Identity::default(), [at("a", "/files"), at("b", "/other")]);
    assert_eq!(limits(&direct(&gate, CLIENT, "/files/../other", &[])), "ab");
}

#[test]
fn no_spelling_of_a_host_gets_past_its_rule() {
    let gate =
        gate(Identity::default(), [rule("a").host("API.example.com").unwrap(), rule("b").host("[::1]").unwrap()]);
    let matched = |target, hosts: &[&str]| {
        let lines = |name| hosts.iter().map(|host| (name, host.as_bytes())).collect::<Vec<_>>();
        let own = limits(&direct(&gate, CLIENT, target, &lines("host")));
        assert_eq!(own, limits(&forwarded(&gate, "GET", target.as_bytes(), &lines("x-forwarded-host"))));
        own
    };
    for host in
        ["api.example.com", "Api.Example.COM.", "api.example.com.:8080", "u:p@api.example.com", "x, api.example.com"]
    {
        assert_eq!(matched("/", &[host]), "a", "{host}");
    }
    assert_eq!(matched("/", &["other", "api.example.com"]), "a");
    assert_eq!(matched("http://api.example.com/", &["[::1]:80"]), "ab");
    assert_eq!(matched("/", &["xapi.example.com"]), "");
}

#[test]
fn get_takes_in_head_and_case_does_not_matter() {
    let gate =
        gate(Identity::default(), [rule("a").methods(["get", "POST"]).unwrap(), rule("b").methods(["HEAD"]).unwrap()]);
    let matched = ["GET", "HEAD", "post", "PUT"].map(|method| limits(&forwarded(&gate, method, b"/", &[])));
    assert_eq!(matched, ["a", "ab", "a", ""]);
}

#[test]
fn the_built_in_rule_applies_until_a_rule_covers_everything() {
    for (own, applies) in [(at("a", "/x"), true), (rule("a").methods(["GET"]).unwrap(), true), (at("a", "/"), false)] {
        let gate = gate(Identity::default(), [own]);
        assert_eq!(direct(&gate, CLIENT, "/x", &[]).rules(), if applies { &[0, 1][..] } else { &[0] });
    }
}

#[test]
fn a_proxy_must_say_what_the_rules_need_once() {
    let gate = gate(Identity::default(), [at("a", "/x").methods(["POST"]).unwrap().host("h").unwrap()]);
    let names = ["X-Forwarded-For", "X-Forwarded-Method", "X-Forwarded-Uri", "X-Forwarded-Host"];
    let lines: Vec<_> = names.into_iter().zip([CLIENT, "POST", "/x", "h"].map(str::as_bytes)).collect();
    assert_eq!(limits(&described(&gate, &lines).unwrap()), "a");
    for name in names {
        let others: Vec<_> = lines.iter().copied().filter(|line| line.0 != name).collect();
        assert!(described(&gate, &others).unwrap_err().to_string().starts_with(&format!("{name}: is missing")));
    }
    let repeated = described(&gate, &[&lines[..], &[("x-forwarded-uri", b"/y")]].concat());
    assert!(repeated.unwrap_err().to_string().starts_with("X-Forwarded-Uri: is repeated"));
}

#[test]
fn more_than_64_limits_are_refused_and_never_dropped() {
    let many = |path: &'static str, count| {
        (0..count).map(move |number| at("a", path).key([&*format!("query:{}{number}", path.len())]).unwrap())
    };
    let too_many = Rules::new(Identity::default(), many("/x", 32).chain(many("/x/y", 32)));
    assert!(too_many.unwrap_err().to_string().starts_with("rules[32]: its requests can match more than 64 limits"));
    let on_host = many("/", 40).map(|rule| rule.host("h").unwrap());
    assert!(Rules::new(Identity::default(), on_host.chain(many("/x", 40))).is_err());
    let for_method = |path, method| many(path, 40).map(move |rule| rule.methods([method]).unwrap());
    assert!(Rules::new(Identity::default(), for_method("/", "PUT").chain(for_method("/x", "GET"))).is_ok());

    let gate = gate(Identity::default(), many("/x", 63).chain(many("/yy", 63)));
    assert_eq!(forwarded(&gate, "GET", b"/x", &[]).check().entries.len(), 64);
    let both = described(&gate, &[("x-forwarded-for", b"::1"), ("x-forwarded-uri", b"/x/..%2Fyy")]);
    assert!(matches!(both, Err(GateError::Request(_))));
}

#[test]
fn a_rule_that_cannot_be_honoured_is_refused_with_the_reason() {
    let (mut catalog, mut pro) = (Catalog::default(), Plan::default());
    pro.limits.insert("ingest".into(), limit("concurrent=2"));
    catalog.plans.insert("pro".into(), pro);
    let verify = |rule, sight| Rules::new(Identity::default(), [rule]).unwrap().verify(&catalog, sight);
    for (rule, sight, reason) in [
        (rule("nope"), Sight::Whole, "rules[0].limit: unknown limit \"nope\""),
        (rule("series"), Sight::Whole, "has no member to count"),
        (rule("payload").failures_only(), Sight::Whole, "only a rate, window or sliding limit can count failures"),
        (rule("requests").failures_only(), Sight::Start, "never sees a response"),
        (rule("ingest"), Sight::Start, "on the plan \"pro\", and forward auth never sees a request end"),
    ] {
        let fault = verify(rule, sight).unwrap_err().to_string();
        assert!(fault.contains(reason), "{fault}");
    }
    assert_eq!(verify(rule("ingest"), Sight::Whole), Ok(()));
}
