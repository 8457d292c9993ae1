//! From requests to callers and checks.

mod callers;
mod keys;
mod matching;
mod properties;

use headgate::gate::{Admission, Gate, GateError, Identity, Rule, Rules, Sight, Visit};
use headgate::{Builder, Limiter};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::support::*;

const PROXY: &str = "10.0.0.1";
const CLIENT: &str = "203.0.113.9";

type Lines<'a> = &'a [(&'a str, &'a [u8])];

fn headers(lines: Lines<'_>) -> HeaderMap {
    let line = |(name, value): &(&str, &[u8])| (name.parse().unwrap(), HeaderValue::from_bytes(value).unwrap());
    lines.iter().map::<(HeaderName, _), _>(line).collect()
}

fn behind_proxies() -> Identity {
    Identity::default().trust_proxy("10.0.0.0/8").unwrap().tenant_header("X-Org-Id").unwrap()
}

fn rule(limit: &str) -> Rule {
    Rule::new(limit).unwrap()
}

/// Has the limits `a`, `b` and `c`, of 2 an hour.
fn limiter() -> Builder {
    ["a", "b", "c"].into_iter().fold(TestClock::new().builder(), |builder, name| builder.limit(name, limit("2/h")))
}

fn gate_of(limiter: Limiter, identity: Identity, rules: impl IntoIterator<Item = Rule>) -> Gate {
    Gate::new(limiter, Rules::new(identity, rules).unwrap(), Sight::Start).unwrap()
}

fn gate(identity: Identity, rules: impl IntoIterator<Item = Rule>) -> Gate {
    gate_of(limiter().build().unwrap(), identity, rules)
}

/// A request that comes straight from `peer`.
fn direct<'g>(gate: &'g Gate, peer: &str, target: &str, lines: Lines<'_>) -> Admission<'g> {
    let mut request = http::Request::get(target).body(()).unwrap();
    *request.headers_mut() = headers(lines);
    pollster::block_on(gate.admit(Visit::of(&request, peer.parse().unwrap()))).unwrap()
}

/// A request that a proxy describes with `lines` alone.
fn described<'g>(gate: &'g Gate, lines: Lines<'_>) -> Result<Admission<'g>, GateError> {
    pollster::block_on(gate.admit(Visit::forwarded(&headers(lines), PROXY.parse().unwrap())))
}

/// A request of the usual client that a proxy describes.
fn forwarded<'g>(gate: &'g Gate, method: &str, target: &[u8], lines: Lines<'_>) -> Admission<'g> {
    let line = [
        ("x-forwarded-for", CLIENT.as_bytes()),
        ("x-forwarded-method", method.as_bytes()),
        ("x-forwarded-uri", target),
    ];
    described(gate, &[&line, lines].concat()).unwrap()
}

/// The limits that were checked, without the built-in rule's.
fn limits(admission: &Admission<'_>) -> String {
    admission.check().entries.iter().filter_map(|entry| entry.name()).filter(|name| *name != "requests").collect()
}

fn key(admission: &Admission<'_>) -> String {
    admission.check().entries[0].key.as_str().unwrap().to_owned()
}
