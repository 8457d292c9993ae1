//! Seeded properties of paths and addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;

use super::*;

const CASES: u64 = 3_000;

fn cases() -> impl Iterator<Item = Rng> {
    (0..CASES).map(Rng::with_seed)
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Bytes that a header can carry, rich in those that mean something.
fn noise(random: &mut Rng, pieces: &[&str]) -> Vec<u8> {
    let mut text = Vec::new();
    for _ in 0..random.usize(1..14) {
        match random.u8(..10) {
            0 => text.push(pick(&mut random.fork(), &[random.u8(b' '..0x7f), random.u8(0x80..)])),
            _ => text.extend(pick(random, pieces).bytes()),
        }
    }
    text
}

/// `segments` as a server that decodes, merges slashes, drops parameters and ignores case would read them.
fn respell(random: &mut Rng, segments: &[&str]) -> String {
    let mut path = String::new();
    for segment in segments {
        path += pick(random, &["/", "/", "//", "/./", "/x/../", "/x/%2E%2e/", "/x/y/../..//", "/%2f", "/\\"]);
        for letter in segment.chars() {
            let letter = if random.bool() { letter.to_ascii_uppercase() } else { letter };
            path += &if random.u8(..4) == 0 { format!("%{:02x}", letter as u8) } else { letter.into() };
        }
        path += pick(random, &["", "", "", ";", ";v=1"]);
    }
    path + pick(random, &["", "/", "/.", "?", "?/../..", "#x"])
}

#[test]
fn every_spelling_of_a_path_matches_its_rules() {
    let rules = [("a", "/one"), ("b", "/one/two"), ("c", "/two")].map(|(name, path)| rule(name).path(path).unwrap());
    let gate = gate(Identity::default(), rules);
    for mut random in cases() {
        let segments: Vec<_> = (0..random.usize(1..4)).map(|_| pick(&mut random, &["one", "two", "ones"])).collect();
        let expected = match segments[..] {
            ["one", "two", ..] => "ab",
            ["one", ..] => "a",
            ["two", ..] => "c",
            _ => "",
        };
        let path = respell(&mut random, &segments);
        let matched = limits(&forwarded(&gate, "GET", path.as_bytes(), &[]));
        // Only a path that climbs can be read as lying under another rule as well.
        let climbs = path.contains("/x/");
        assert!(if climbs { matched.contains(expected) } else { matched == expected }, "{path} matched {matched:?}");
    }
}

#[test]
fn the_spellings_of_a_path_share_two_keys() {
    let gate = gate(Identity::default(), [rule("a").key(["path"]).unwrap()]);
    for mut random in cases() {
        let path = respell(&mut random, &["one", "two"]);
        let key = key(&forwarded(&gate, "GET", path.as_bytes(), &[]));
        assert!(key == "/one/two" || key == "path:", "{path} has the key {key}");
    }
}

#[test]
fn no_bytes_keep_a_request_from_its_rule() {
    let parts = ["caller", "ip", "token", "method", "path", "header:h", "query:q"];
    let rules = [rule("a").key(parts).unwrap(), rule("b").path("/a").unwrap().host("a").unwrap(), rule("payload")];
    let gate = gate(behind_proxies(), rules);
    let pieces = [
        "/", "..", ".", "%", "%2f", "%2e", "%00", "\\", ";", "#", "?", "q=", "&", "a", ":", "://", "[", "]", "@", ",",
        "Bearer ", "é",
    ];
    let names = [
        "x-forwarded-for",
        "x-forwarded-method",
        "x-forwarded-uri",
        "x-forwarded-host",
        "x-forwarded-content-length",
        "x-org-id",
        "authorization",
        "h",
    ];
    for mut random in cases() {
        let values = names.map(|_| noise(&mut random, &pieces));
        let lines: Vec<_> = names.into_iter().zip(values.iter().map(Vec::as_slice)).collect();
        let admission = described(&gate, &lines).unwrap_or_else(|error| panic!("{lines:?}: {error}"));
        assert!(limits(&admission).starts_with('a'), "{lines:?}");
    }
}

#[test]
fn a_huge_path_is_matched_or_turned_away() {
    let gate = gate(Identity::default(), [rule("a").path("/x").unwrap()]);
    assert_eq!(limits(&forwarded(&gate, "GET", format!("{}/x", "/y/..".repeat(6_000)).as_bytes(), &[])), "a");
    let tangled = format!("/x/{}", "%2f\\;#..".repeat(4_000));
    let answer = described(&gate, &[("x-forwarded-for", b"::1"), ("x-forwarded-uri", tangled.as_bytes())]);
    assert!(matches!(answer, Err(GateError::Request(_))));
}

#[test]
fn nothing_to_the_left_of_the_client_changes_the_caller() {
    let gate = gate(behind_proxies(), []);
    for mut random in cases() {
        let (written, expected): (_, IpAddr) = if random.bool() {
            let client = Ipv4Addr::from_bits(random.u32(11 << 24..));
            let mapped = client.to_ipv6_mapped();
            ([format!("{client}"), format!("{client}:80"), format!("{mapped}"), format!("[{mapped}]:1")], client.into())
        } else {
            let client = Ipv6Addr::from_bits(random.u128(1 << 120..));
            let written = [format!("{client}"), format!("[{client}]"), format!("[{client}]:80"), format!("{client}%1")];
            (written.map(|text| text.to_uppercase()), Ipv6Addr::from_bits(client.to_bits() >> 72 << 72).into())
        };
        let mut text = noise(&mut random, &["1.2.3.4", "10.0.0.2", ",", ", ", "\"", "[", "::", ":"]);
        let (client, hops) = (random.usize(..4), random.usize(..3));
        for entry in [&*written[client]].into_iter().chain(["10.9.8.7", "[::ffff:10.0.0.3]:9"].into_iter().take(hops)) {
            text.extend(pick(&mut random, &[",", ", ", " ,\t", "\n"]).bytes().chain(entry.bytes()));
        }
        let lines: Vec<_> = text.split(|byte| *byte == b'\n').map(|line| ("x-forwarded-for", line)).collect();
        for admission in [direct(&gate, PROXY, "/", &lines), described(&gate, &lines).unwrap()] {
            assert_eq!(key(&admission), expected.to_string(), "{}", text.escape_ascii());
        }
    }
}
