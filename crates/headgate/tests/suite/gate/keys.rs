use headgate::{Catalog, Tenant};

use super::*;

fn keyed(parts: &[&str]) -> Gate {
    gate(behind_proxies(), [rule("a").key(parts.iter().copied()).unwrap()])
}

#[test]
fn a_query_value_has_one_key_however_it_is_written() {
    let gate = keyed(&["query:user"]);
    let key = |query: &str| key(&forwarded(&gate, "GET", format!("/?{query}").as_bytes(), &[]));
    let alice = key("user=al+ice");
    assert!(!alice.contains("ice") && alice != key("user=bob"));
    for query in ["user=al%20ice", "x=1&%75ser=%61l+ice", "USER=al+ice;x=2", "user=al+ice&user=al%20ice"] {
        assert_eq!(key(query), alice, "{query}");
    }
    let huge = format!("user={}", "a".repeat(9_000));
    for query in [
        "",
        "user",
        "user=",
        "users=1",
        "user=%ff",
        "user=al+ice&user=1",
        "user=2&user=al+ice",
        "user=3#&user=al+ice",
        &huge,
    ] {
        assert_eq!(key(query), "query:user=", "{query}");
    }
}

#[test]
fn requests_that_lack_a_usable_header_share_one_key() {
    let gate = keyed(&["header:X-Api-Key"]);
    let admit = |values: &[&[u8]]| {
        let lines: Vec<_> = values.iter().map(|value| ("x-api-key", *value)).collect();
        direct(&gate, CLIENT, "/", &lines)
    };
    let digest = "header:x-api-key=ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!([key(&admit(&[b"abc"])), key(&admit(&[b" abc", b"abc\t"]))], [digest; 2]);
    let unusable = [&[][..], &[&b""[..]], &[b"\xff"], &[b"abc", b"1"], &[b"2", b"abc"]];
    assert_eq!(unusable.map(|values| admit(values).decision().allowed()), [true, true, false, false, false]);
}

#[test]
fn a_path_has_one_key_however_it_is_written() {
    let gate = keyed(&["path"]);
    let key = |path: &str| key(&forwarded(&gate, "GET", path.as_bytes(), &[]));
    for path in ["/a/b", "/A//b/?x", "/a/x/../%62", "/a;1/b;2", "/a%2Fb", "/a\\b", "http://h/a/./b#1"] {
        assert_eq!(key(path), "/a/b", "{path}");
    }
    assert_eq!(key("/a/.."), "/");
    // Some servers take each of these for /login, and the usual reading differs each time.
    assert!(["/1%2Fx/../login", "/2\\x/../login", "/login;%2F3"].iter().all(|path| key(path) == "path:"));
    let long = |letter: &str| key(&format!("/{}", letter.repeat(30_000)));
    assert!(long("a") == long("A") && long("a") != long("b") && long("a").len() < 100);
}

#[test]
fn made_up_methods_share_one_key() {
    let gate = keyed(&["method", "IP"]);
    let keys = ["get", "HEAD", "POST", "A1", "A2"].map(|method| key(&forwarded(&gate, method, b"/", &[])));
    assert_eq!(keys, ["GET", "GET", "POST", "OTHER", "OTHER"].map(|method| format!("{CLIENT} {method}")));
}

#[test]
fn an_address_alone_counts_across_tenants_by_the_default_numbers() {
    let (mut catalog, mut generous) = (Catalog::default(), Tenant::default());
    catalog.limits.insert("a", limit("2/h")).unwrap();
    generous.limits.insert("a".into(), limit("window=3/h"));
    catalog.tenants.insert("acme".into(), generous);
    for (parts, admitted) in [(&["ip"][..], 2), (&["ip", "method"], 3 + 2), (&[], 3 + 2)] {
        let limiter = Limiter::builder().catalog(catalog.clone()).build().unwrap();
        let gate = gate_of(limiter, behind_proxies(), [rule("a").key(parts.iter().copied()).unwrap()]);
        let tenants = ["acme", "globex"].into_iter().cycle().take(10);
        let admissions = tenants.map(|tenant| forwarded(&gate, "GET", b"/", &[("x-org-id", tenant.as_bytes())]));
        assert_eq!(admissions.filter(|admission| admission.decision().allowed()).count(), admitted, "{parts:?}");
    }
}

#[test]
fn a_limit_and_key_that_several_rules_name_is_charged_once() {
    let by = |parts: &[&str]| rule("a").path("/x").unwrap().key(parts.iter().copied()).unwrap();
    let gate =
        gate(Identity::default(), [rule("a"), by(&["caller"]), by(&["ip"]), by(&["ip", "path"]), by(&["path", "ip"])]);
    let admission = direct(&gate, CLIENT, "/x", &[]);
    assert_eq!(admission.rules(), [0, 3]);
    assert!(admission.decision().limits().iter().all(|limit| limit.used() == 1));
}

#[test]
fn a_refusal_by_one_rule_charges_no_other() {
    let gate = gate(behind_proxies(), [rule("a").path("/x").unwrap().key(["ip"]).unwrap()]);
    let last = (0..5).map(|_| direct(&gate, PROXY, "/x", &[("x-org-id", b"acme")])).last().unwrap();
    assert!(!last.decision().allowed());
    assert_eq!(last.decision().limits()[1].used(), 2);
}

#[test]
fn an_upload_costs_its_declared_length_and_cannot_hide_it() {
    let gate = gate(Identity::default(), [rule("payload")]);
    let fits = |method, lines| forwarded(&gate, method, b"/", lines).decision().allowed();
    let length = "x-forwarded-content-length";
    let (most, more, odd) = ([(length, &b"4194304"[..])], [(length, &b"4194305"[..])], [(length, &b"-1"[..])]);
    assert!(fits("GET", &[]) && fits("POST", &most));
    assert!(!fits("GET", &more) && !fits("POST", &odd) && !fits("POST", &[]));
}
