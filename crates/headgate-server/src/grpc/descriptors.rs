//! Which limit a descriptor stands for.

use std::cmp::Reverse;
use std::str::FromStr;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use headgate::gate::Identity;
use headgate_core::{Invalid, quoted};
use smallvec::SmallVec;

use super::request::Pair;

/// The key of the entry that names the tenant.
pub const TENANT_ENTRY: &str = "tenant";

/// The `[[descriptors]]` of a configuration.
#[derive(Debug)]
pub struct Descriptors {
    domains: HashMap<Box<[u8]>, Domain>,
    pub(super) identity: Identity,
}

/// The patterns of one domain, by shape, the most specific first.
#[derive(Debug, Default)]
pub(super) struct Domain(Vec<Shape>);

/// The patterns that differ only in their values, so that any number of them cost one look-up.
#[derive(Debug)]
struct Shape {
    keys: Vec<String>,
    has_value: Vec<bool>,
    targets: HashMap<Box<[u8]>, Target>,
}

pub struct Pattern {
    pub domain: String,
    pub entries: Vec<Matcher>,
}

/// `KEY`, which takes any value, or `KEY=VALUE`.
#[derive(Clone)]
pub struct Matcher {
    pub key: String,
    pub value: Option<String>,
}

#[derive(Debug)]
pub struct Target {
    pub limit: String,
    /// Hits that report work already done count even when they do not fit.
    pub charge_refused: bool,
    /// Among the `[[descriptors]]`.
    pub position: usize,
}

impl Descriptors {
    pub fn new(identity: Identity) -> Self {
        Self { domains: HashMap::new(), identity }
    }

    /// Fails with the position of a pattern that is the same.
    pub fn insert(&mut self, Pattern { domain, entries }: Pattern, target: Target) -> Result<(), usize> {
        let Domain(shapes) = self.domains.entry(domain.into_bytes().into()).or_default();
        let keys: Vec<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        let has_value: Vec<_> = entries.iter().map(|entry| entry.value.is_some()).collect();
        let known = shapes.iter().position(|shape| shape.keys == keys && shape.has_value == has_value);
        let position = known.unwrap_or_else(|| {
            let position = shapes.partition_point(|shape| rank(&shape.has_value) < rank(&has_value));
            shapes.insert(position, Shape { keys, has_value, targets: HashMap::new() });
            position
        });
        let values = joined(entries.iter().filter_map(|entry| entry.value.as_deref()).map(str::as_bytes));
        match shapes[position].targets.entry(values.as_slice().into()) {
            Entry::Occupied(twin) => Err(twin.get().position),
            Entry::Vacant(place) => {
                place.insert(target);
                Ok(())
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.domains.is_empty()
    }

    pub(super) fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }
}

/// More values come first and, among as many, the earliest one.
fn rank(has_value: &[bool]) -> impl Ord {
    Reverse((has_value.iter().filter(|has_value| **has_value).count(), has_value))
}

impl Domain {
    pub fn find(&self, entries: &[Pair<'_>]) -> Option<&Target> {
        let keys = entries.iter().map(|entry| entry.key);
        self.0.iter().filter(|shape| shape.keys.iter().map(String::as_bytes).eq(keys.clone())).find_map(|shape| {
            let values = entries.iter().zip(&shape.has_value).filter(|(_, has_value)| **has_value);
            shape.targets.get(joined(values.map(|(entry, _)| entry.value)).as_slice())
        })
    }
}

/// Each part follows its length, so that different parts never give the same bytes.
pub(super) fn joined<'a>(parts: impl Iterator<Item = &'a [u8]>) -> SmallVec<[u8; 128]> {
    let mut bytes = SmallVec::new();
    for part in parts {
        bytes.extend_from_slice(&(part.len() as u32).to_be_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}

impl FromStr for Matcher {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value.trim())));
        let key = key.trim();
        let problem = if key.is_empty() || key.contains(|c: char| c.is_whitespace() || c == ',') {
            "must be one entry, as KEY or KEY=VALUE"
        } else if value == Some("") {
            "has no value; leave out the = to take any value"
        } else if text.contains('*') {
            "has a *, and there are no wildcards; a bare KEY takes any value, and Envoy can match a prefix"
        } else if key != TENANT_ENTRY && key.eq_ignore_ascii_case(TENANT_ENTRY) {
            "would not name the tenant; write \"tenant\", here and in Envoy"
        } else {
            return Ok(Self { key: key.into(), value: value.map(String::from) });
        };
        Err(Invalid::new(format!("{} {problem}", quoted(text))))
    }
}
