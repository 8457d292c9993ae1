use headgate::gate::{CallerKind, Verified};
use headgate::{Catalog, Reason, Tenant};

use super::*;

fn address_behind(peer: &str, lines: &[&[u8]]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
    direct(&gate(behind_proxies(), []), peer, "/", &lines).caller().key()
}

fn with_token<'g>(gate: &'g Gate, peer: &str, token: impl std::fmt::Display) -> Admission<'g> {
    direct(gate, peer, "/", &[("authorization", format!("Bearer {token}").as_bytes())])
}

#[test]
fn a_client_cannot_change_its_address_by_adding_entries() {
    let gate = gate(behind_proxies(), [rule("a")]);
    let allowed = (1..=5).filter(|number| {
        let line = format!("1.1.1.{number}, 203.0.113.9");
        let admission = direct(&gate, PROXY, "/", &[("x-forwarded-for", line.as_bytes())]);
        assert_eq!(admission.caller().key(), "203.0.113.9");
        admission.decision().allowed()
    });
    assert_eq!(allowed.count(), 2);
}

#[test]
fn the_rightmost_entry_that_is_no_proxy_is_the_client() {
    for (lines, client) in [
        (&[&b"1.1.1.1, 203.0.113.9, 10.0.0.7"[..]][..], CLIENT),
        (&[b"1.1.1.1", b"203.0.113.9", b"10.0.0.7,10.0.0.8"], CLIENT),
        (&[b"\xff\"junk,203.0.113.9:4711"], CLIENT),
        (&[b"::ffff:203.0.113.9, ::ffff:10.0.0.7"], CLIENT),
        (&[b"[2001:DB8::1%eth0]:80"], "2001:db8::"),
        (&[b"10.0.0.6, 10.0.0.7"], "10.0.0.6"),
        (&[], PROXY),
        // At an entry that cannot be read, the proxy that wrote it answers for the request.
        (&[b"203.0.113.9, unknown"], PROXY),
        (&[b"203.0.113.9, \xff, 10.0.0.7"], "10.0.0.7"),
        (&[b"203.0.113.9,"], PROXY),
        (&[b"203.0.113.009"], PROXY),
    ] {
        assert_eq!(address_behind(PROXY, lines), client, "{lines:?}");
    }
    assert_eq!(address_behind("::ffff:10.0.0.1", &[b"203.0.113.9"]), CLIENT);
}

#[test]
fn the_headers_of_a_peer_that_is_not_trusted_are_ignored() {
    let lines: Lines<'_> = &[("x-forwarded-for", b"1.1.1.1"), ("x-org-id", b"acme")];
    for (identity, peer) in [(behind_proxies(), CLIENT), (Identity::default(), PROXY)] {
        let caller = direct(&gate(identity, []), peer, "/", lines).caller().clone();
        assert_eq!((caller.kind(), caller.tenant(), &*caller.key()), (CallerKind::Address, "default", peer));
    }
}

#[test]
fn forward_auth_believes_its_own_entry_and_needs_one() {
    let gate = gate(Identity::default(), []);
    let admission = described(&gate, &[("x-forwarded-for", b"1.1.1.1, 203.0.113.9")]).unwrap();
    assert_eq!(admission.caller().key(), CLIENT);
    for lines in [&[][..], &[("x-forwarded-for", &b""[..])]] {
        assert!(described(&gate, lines).unwrap_err().to_string().starts_with("X-Forwarded-For: is missing"));
    }
}

#[test]
fn an_ipv4_key_is_the_usual_text_of_its_address() {
    let gate = gate(Identity::default(), []);
    for address in (0..=255).flat_map(|n| [format!("{n}.{n}.{n}.{n}"), format!("1.{n}.100.{}", 255 - n)]) {
        assert_eq!(key(&direct(&gate, &address, "/", &[])), address);
    }
}

#[test]
fn addresses_in_one_ipv6_prefix_are_one_caller() {
    let caller = |identity, peer| direct(&gate(identity, []), peer, "/", &[]).caller().key();
    let usual = |peer| caller(Identity::default(), peer);
    assert_eq!(usual("2001:db8:0:1::1"), usual("2001:db8:0:1:ffff::2"));
    assert_eq!(usual("2001:db8:0:1::1"), usual("2001:db8:0:ff::1"));
    assert_ne!(usual("2001:db8:0:1::1"), usual("2001:db8:0:100::1"));
    assert_eq!(usual("::ffff:203.0.113.9"), CLIENT);
    assert_eq!(caller(Identity::default().ipv6_prefix(64).unwrap(), "2001:db8:0:1::1"), "2001:db8:0:1::");
}

#[test]
fn tenants_behind_one_proxy_are_independent_and_a_tenants_tokens_are_not() {
    let gate = gate(behind_proxies(), [rule("a")]);
    for tenant in ["acme", "globex"] {
        let allowed = (0..5).filter(|number| {
            let token = format!("Bearer {number}");
            let lines = [("x-org-id", tenant.as_bytes()), ("authorization", token.as_bytes())];
            direct(&gate, PROXY, "/", &lines).decision().allowed()
        });
        assert_eq!(allowed.count(), 2);
    }
}

#[test]
fn better_evidence_wins() {
    let gate = gate(behind_proxies(), []);
    let mut request = http::Request::new(());
    let judge = |request: &http::Request<()>| {
        let admission = pollster::block_on(gate.admit(Visit::of(request, PROXY.parse().unwrap()))).unwrap();
        (admission.caller().kind(), admission.check().tenant.to_string(), key(&admission))
    };
    assert_eq!(judge(&request), (CallerKind::Address, "default".into(), PROXY.into()));
    request.headers_mut().insert("authorization", "Bearer abc".parse().unwrap());
    let digest = "token:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(judge(&request), (CallerKind::Token, "default".into(), digest.into()));
    for malformed in [&b""[..], b"\xff", &[b'x'; 257]] {
        request.headers_mut().insert("x-org-id", HeaderValue::from_bytes(malformed).unwrap());
        assert_eq!(judge(&request).0, CallerKind::Token);
    }
    request.headers_mut().append("x-org-id", "acme".parse().unwrap());
    assert_eq!(judge(&request), (CallerKind::TenantHeader, "acme".into(), "".into()));
    request.extensions_mut().insert(Verified::tenant("globex").unwrap());
    assert_eq!(judge(&request), (CallerKind::Verified, "globex".into(), "".into()));
}

#[test]
fn an_address_may_bring_only_so_many_tokens_an_hour() {
    for shadow in [false, true] {
        let clock = TestClock::new();
        let limiter = clock.builder().shadow(shadow).build().unwrap();
        let gate = gate_of(limiter, Identity::default(), []);
        let kind = |peer, token| with_token(&gate, peer, token).caller().kind();
        assert!((0..100).all(|token| kind(CLIENT, token) == CallerKind::Token));
        assert_eq!(kind(CLIENT, 100), CallerKind::TooManyTokens);
        assert_eq!(key(&with_token(&gate, CLIENT, 101)), CLIENT);
        assert_eq!(kind(CLIENT, 7), CallerKind::Token);
        assert_eq!(kind("203.0.113.10", 100), CallerKind::Token);
        clock.advance(HOUR);
        assert_eq!(kind(CLIENT, 100), CallerKind::Token);
    }
}

#[test]
fn the_cap_on_tokens_can_be_closed_or_lifted() {
    for (cap, counted) in [(Some(0), 0), (Some(3), 3), (None, 200)] {
        let gate = gate(Identity::default().tokens_per_address(cap), []);
        assert_eq!((0..200).filter(|token| key(&with_token(&gate, CLIENT, token)) != CLIENT).count(), counted);
    }
}

#[test]
fn the_cap_on_tokens_binds_a_tenant_whose_rule_counts_by_token() {
    let gate = gate(behind_proxies().tokens_per_address(Some(1)), [rule("a").key(["token"]).unwrap()]);
    let key = |token: &[u8]| key(&direct(&gate, PROXY, "/", &[("x-org-id", b"acme"), ("authorization", token)]));
    assert!(key(b"Bearer 1").starts_with("token:"));
    assert_eq!(key(b"Bearer 2"), PROXY);
}

#[test]
fn a_token_has_one_key_and_a_malformed_one_has_none() {
    let gate = gate(Identity::default(), []);
    let key = |lines: &[&[u8]]| {
        let lines: Vec<_> = lines.iter().map(|line| ("authorization", *line)).collect();
        key(&direct(&gate, CLIENT, "/", &lines))
    };
    for spelling in [&[&b"bearer abc"[..]][..], &[b"BEARER \t abc "], &[b"Bearer abc", b"Bearer abc"]] {
        assert_eq!(key(spelling), key(&[b"Bearer abc"]));
    }
    let huge = [b"Bearer ".as_slice(), &[b'a'; 9_000]].concat();
    for malformed in [&b"Bearer"[..], b"Bearer ", b"Bearerabc", b"Bearer a b", b"Bearer \xff", b"Basic abc", &huge] {
        assert_eq!(key(&[malformed]), CLIENT);
    }
    assert_eq!(key(&[b"Bearer abc", b"Bearer def"]), CLIENT);
}

#[test]
fn exemption_is_for_the_client_and_lifts_no_suspension() {
    let (mut catalog, mut tenant) = (Catalog::default(), Tenant::default());
    tenant.suspended = true;
    catalog.tenants.insert("acme".into(), tenant);
    let limiter = Limiter::builder().catalog(catalog).limit("requests", limit("0/s")).build().unwrap();
    let gate = gate_of(limiter, behind_proxies().exempt("::ffff:10.0.0.0/112").unwrap(), []);
    let reason = |lines| direct(&gate, PROXY, "/", lines).decision().reason();
    assert_eq!(reason(&[]), None);
    assert_eq!(reason(&[("x-forwarded-for", b"10.0.2.3")]), None);
    assert_eq!(reason(&[("x-org-id", b"acme")]), Some(Reason::Suspended));
    assert_eq!(reason(&[("x-forwarded-for", b"10.0.2.3, 203.0.113.9")]), Some(Reason::TooLarge));
    assert_eq!(reason(&[("x-forwarded-for", b"garbled")]), Some(Reason::TooLarge));
    assert_eq!(reason(&[("x-real-ip", b"203.0.113.9")]), Some(Reason::TooLarge));
}
