//! One rule: which requests, which limit, and what it counts by.

use headgate_core::{Invalid, KindName, Limit, quoted, validate_name};
use http::Method;

use super::key::{Key, Part};
use super::path::resolve_as_usual;
use super::visit::{host_of, is_method};
use super::{Caller, Visit};
use crate::Catalog;

/// With more, a key could pass its ceiling.
const MAX_PARTS: usize = 16;
const MAX_PART_BYTES: usize = 256;

/// Charges a named limit for the requests that it matches: all of them, by caller, unless it says otherwise.
///
/// ```
/// # use headgate::gate::Rule;
/// let rule = Rule::new("login")?.path("/login")?.methods(["POST"])?.key(["ip"])?.failures_only();
/// # Ok::<(), headgate::Invalid>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rule {
    pub(super) limit: Box<str>,
    pub(super) path: Box<str>,
    pub(super) host: Option<Box<str>>,
    /// Empty for all.
    pub(super) methods: Vec<Method>,
    pub(super) key: Vec<Part>,
    pub(super) failures_only: bool,
}

/// How much of a request's life is seen by whatever applies the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Its start alone, as in forward auth.
    Start,
    /// Its response and its end too, as in the tower layer.
    Whole,
}

impl Rule {
    /// A rule for the limit called `limit`.
    pub fn new(limit: &str) -> Result<Self, Invalid> {
        validate_name(limit, "limit")?;
        let (path, key) = (Box::default(), vec![Part::Caller]);
        Ok(Self { limit: limit.into(), path, host: None, methods: Vec::new(), key, failures_only: false })
    }

    /// Matches `path` and everything below it, by whole segments and in any letter case.
    pub fn path(self, path: &str) -> Result<Self, Invalid> {
        let path = path.trim();
        let problem = if !path.starts_with('/') {
            "must start with /; a host goes in host"
        } else if path.contains(['*', '{', '$']) || path.contains("/:") {
            "looks like a pattern; write the plain start of the path, which matches all below it"
        } else if path.contains(['?', '#', ';']) {
            "must be a path alone; to count by a query value, put query:NAME in key"
        } else if path.contains(char::is_whitespace) {
            "must be one path; write a space in it as %20"
        } else {
            return Ok(Self { path: resolve_as_usual(path).into(), ..self });
        };
        Err(Invalid::new(format!("{} {problem}", quoted(path))).within("path"))
    }

    /// Matches requests for `host`, on any port.
    pub fn host(self, host: &str) -> Result<Self, Invalid> {
        let name = host_of(host.as_bytes());
        let is_name = |character: char| character.is_ascii_alphanumeric() || "-_.:".contains(character);
        let is_whole = host.trim().trim_matches(['[', ']']).trim_end_matches('.').eq_ignore_ascii_case(&name);
        if !is_whole || name.is_empty() || name.starts_with('.') || !name.chars().all(is_name) {
            let problem = "must be one name in ASCII, such as \"api.example.com\", with no scheme, port or pattern";
            return Err(Invalid::new(format!("{} {problem}", quoted(host))).within("host"));
        }
        Ok(Self { host: Some(name.into()), ..self })
    }

    /// Matches these methods. `GET` takes in `HEAD`.
    pub fn methods(self, methods: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Invalid> {
        let fault = |problem: String| Invalid::new(problem).within("methods");
        let parse = |text: &str| {
            let name = text.trim().to_ascii_uppercase();
            let is_word = name.chars().all(|character| character.is_ascii_alphabetic() || character == '-');
            let method = name.parse().ok().filter(|_| is_word && name != "ANY" && name != "ALL");
            let hint = "must be one method, such as \"POST\"; for all, leave methods out";
            method.ok_or_else(|| fault(format!("{} {hint}", quoted(text))))
        };
        let methods = methods.into_iter().map(|method| parse(method.as_ref())).collect::<Result<Vec<_>, _>>()?;
        if methods.is_empty() {
            return Err(fault("is empty; name some, or leave it out for all".into()));
        }
        Ok(Self { methods, ..self })
    }

    /// Counts by these parts together: `caller`, `ip`, `token`, `method`, `path`, `header:NAME` and `query:NAME`. With
    /// none there is one count for each tenant. `ip` alone counts across tenants.
    pub fn key<'a>(self, parts: impl IntoIterator<Item = &'a str>) -> Result<Self, Invalid> {
        let parts: Vec<_> = parts.into_iter().collect();
        if parts.len() > MAX_PARTS || parts.iter().any(|part| part.len() > MAX_PART_BYTES) {
            return Err(Invalid::new(format!("has at most {MAX_PARTS} parts of {MAX_PART_BYTES} bytes")).within("key"));
        }
        let key = parts.into_iter().map(str::parse).collect::<Result<Vec<_>, Invalid>>();
        let mut key = key.map_err(|fault| fault.within("key"))?;
        key.sort_unstable();
        key.dedup();
        Ok(Self { key, ..self })
    }

    /// Counts only requests whose response is a failure. Each is charged as it arrives and refunded when it succeeds, so
    /// that parallel failures do not get past the limit.
    pub fn failures_only(self) -> Self {
        Self { failures_only: true, ..self }
    }

    #[inline]
    pub(super) fn takes(&self, method: &[u8]) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|name| is_method(method, name.as_str()))
    }

    #[inline]
    pub(super) fn key_for(&self, caller: &Caller, visit: &Visit<'_>) -> Result<Key, Invalid> {
        let mut key = Key::default();
        self.key.iter().try_for_each(|part| part.write(&mut key, caller, visit)).map(|()| key)
    }

    pub(super) fn covers_everything(&self) -> bool {
        self.path.is_empty() && self.host.is_none() && self.methods.is_empty()
    }

    #[inline]
    pub(super) fn counts_across_tenants(&self) -> bool {
        matches!(self.key[..], [Part::Address])
    }

    /// Finds why the rule cannot be honoured, by default or for any plan or tenant of `catalog`.
    pub(super) fn verify(&self, catalog: &Catalog, sight: Sight) -> Result<(), Invalid> {
        let name = &*self.limit;
        let Some(default) = catalog.limits.get(name) else {
            let names: Vec<_> = catalog.limits.iter().map(|(name, _)| name).take(20).collect();
            let problem = format!("unknown limit {}; the limits are {}", quoted(name), names.join(", "));
            return Err(Invalid::new(problem).within("limit"));
        };
        if self.failures_only && sight == Sight::Start {
            let problem = "forward auth never sees a response, so it cannot tell failures; use the tower layer";
            return Err(Invalid::new(problem).within("failures_only"));
        }
        self.verify_kind(default, sight, "")?;
        let plans = catalog.plans.iter().map(|(plan, terms)| ("on the plan", plan, &terms.limits));
        let tenants = catalog.tenants.iter().map(|(tenant, terms)| ("for the tenant", tenant, &terms.limits));
        for (place, owner, limits) in plans.chain(tenants).filter(|_| !self.counts_across_tenants()) {
            if let Some(limit) = limits.get(name) {
                self.verify_kind(limit, sight, &format!(" {place} {}", quoted(owner)))?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn verify_kind(&self, limit: &Limit, sight: Sight, place: &str) -> Result<(), Invalid> {
        let kind = limit.kind().name();
        let reason = match kind {
            KindName::Distinct => "a request has no member to count; check it in the application",
            KindName::Concurrent if sight == Sight::Start => {
                "forward auth never sees a request end, so it could not free the slot; use the tower layer"
            }
            KindName::Concurrent | KindName::Size | KindName::Latency if self.failures_only => {
                "only a rate, window or sliding limit can count failures"
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(format!("{} is a {kind} limit{place}, and {reason}", quoted(&self.limit))).within("limit"))
    }
}
