//! The text of API keys, and their quotas.

use std::array::from_fn;

use data_encoding::{BASE32_DNSSEC, HEXLOWER};
use headgate_core::{ApiKey, Check, Entry, KeyId, Limit, Quota, Quotas};
use proptest::prelude::*;

/// A key, its verifier and its id on each line.
const FIXTURE: &str = include_str!("formats/keys-v1");

fn problem(text: &str) -> String {
    text.parse::<ApiKey>().unwrap_err().to_string()
}

#[test]
fn version_1_is_written_and_read_as_it_always_was() {
    let mut tenant_quotas = Quotas::UNLIMITED;
    for (quota, value) in Quota::ALL.into_iter().zip(["10000", "100", "32", "256", "31d", "10s"]) {
        tenant_quotas = tenant_quotas.with(quota, value).unwrap();
    }
    let contents = [(None, Quotas::UNLIMITED), (Some("acme/é"), tenant_quotas)];
    assert_eq!(FIXTURE.lines().count(), contents.len());
    for (line, (tenant, quotas)) in FIXTURE.lines().zip(contents) {
        let made = ApiKey::new(tenant, quotas, from_fn(|at| at as u8)).unwrap();
        assert_eq!(format!("{} {} {}", made.reveal(), HEXLOWER.encode(made.verifier().reveal()), made.id()), line);
        let read: ApiKey = line.split(' ').next().unwrap().parse().unwrap();
        assert_eq!((read.tenant(), read.quotas(), &read), (tenant, &quotas, &made));
        assert_eq!(line.rsplit(' ').next().unwrap().parse::<KeyId>().unwrap(), made.id());
    }
}

#[test]
fn every_slip_is_noticed_and_no_message_shows_the_key() {
    let key = ApiKey::new(Some("acme"), Quotas::TENANT, [9; 32]).unwrap();
    let text = key.reveal();
    for at in "hgk_".len()..text.len() {
        let other = if &text[at..=at] == "0" { "1" } else { "0" };
        for slip in [format!("{}{other}{}", &text[..at], &text[at + 1..]), text[..at].to_owned()] {
            assert_eq!(problem(&slip), "is cut short or mistyped; copy it again, whole");
        }
    }
    assert!(problem(&format!("hgk_{}", text[4..].to_uppercase())).contains("mistyped"));
    assert!(problem("secret").contains("begin with hgk_"));
    assert_eq!(format!("{text}\r\n").parse::<ApiKey>().unwrap(), key);
    assert!(!format!("{key:?} {:?}", key.verifier()).contains(&text[4..20]));
}

#[test]
fn a_later_version_says_so() {
    let bytes = [&[2, 0][..], &crc32fast::hash(&[2, 0]).to_le_bytes()].concat();
    assert!(problem(&format!("hgk_{}", BASE32_DNSSEC.encode(&bytes))).contains("format version 2"));
}

#[test]
fn a_request_alone_can_overstep() {
    let quotas = Quotas::TENANT.with(Quota::LongestPeriod, "1h").unwrap();
    let cases = [
        ("window=5/h", None),
        ("window=5/3601s", Some(Quota::LongestPeriod)),
        ("window=5/month", Some(Quota::LongestPeriod)),
        ("rate=1/s burst=3600", None),
        ("rate=1/s burst=3601", Some(Quota::LongestPeriod)),
        ("rate=0/s", None),
        ("sliding=5/2h", Some(Quota::LongestPeriod)),
        ("concurrent=5 ttl=2h", Some(Quota::LongestPeriod)),
        ("distinct=5 ttl=2h", Some(Quota::LongestPeriod)),
        ("latency=1s ttl=2h", Some(Quota::LongestPeriod)),
        ("latency=1s max_samples=256", None),
        ("latency=1s max_samples=257", Some(Quota::SamplesPerTracker)),
    ];
    for (limit, overstepped) in cases {
        let check = Check::new(Entry::inline(Limit::parse(limit).unwrap()));
        assert_eq!(quotas.allow_request(&check).err().map(|overstep| overstep.quota), overstepped, "{limit}");
    }
    let no_ids = quotas.with(Quota::LongestDedup, "0s").unwrap();
    let overstep = no_ids.allow_request(&Check::new(Entry::named("requests")).id("1")).unwrap_err();
    assert_eq!(overstep.to_string(), "oversteps the key's quota longest_dedup, which is 0s");
    assert_eq!(serde_json::from_str::<Quotas>(&serde_json::to_string(&no_ids).unwrap()).unwrap(), no_ids);
}

#[test]
fn a_wrong_quota_says_what_would_be_right() {
    let cases = [
        (Quota::Labels, "4294967295", "at most 10^9"),
        (Quota::LongestPeriod, "1500ms", "a multiple of 1s, up to 400d"),
        (Quota::LongestDedup, "2d", "up to 1d"),
    ];
    for (quota, value, right) in cases {
        let invalid = Quotas::TENANT.with(quota, value).unwrap_err();
        assert!(invalid.field() == quota.as_str() && invalid.problem().contains(right), "{invalid}");
    }
}

proptest! {
    #[test]
    fn any_tenant_makes_a_plain_word_that_reads_back(tenant in "(?s).{1,64}", random: [u8; 32]) {
        let key = ApiKey::new(Some(&tenant), Quotas::TENANT, random).unwrap();
        prop_assert!(key.reveal().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')));
        let read: ApiKey = key.reveal().parse().unwrap();
        prop_assert_eq!(read.tenant(), Some(&*tenant));
    }
}
