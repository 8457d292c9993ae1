//! The tower layer's shortcut for the usual request: no tenant, and one rate or window in this process's memory.

use std::sync::OnceLock;

use headgate_core::{DEFAULT_TENANT, LimitStatus};
use headgate_store::Store;
use http::HeaderName;

use super::{Claim, Gate, Rule, Rules, Visit};
use crate::handle::poll_once;
use crate::{Handle, Limiter};

/// A handle for each rule, made when it is first needed. There are none on a shared store.
#[derive(Debug)]
pub(super) struct Shortcuts(Box<[OnceLock<Handle>]>);

impl Shortcuts {
    pub fn new(limiter: &Limiter, rules: &Rules) -> Self {
        let in_memory = matches!(limiter.0.store, Store::Memory(_));
        Self(rules.list.iter().filter(|_| in_memory).map(|_| OnceLock::new()).collect())
    }
}

impl Gate {
    /// Admits the request and gives its limit's name and status, or else charges nothing and leaves it to
    /// [`Gate::judge`], which also words a refusal.
    #[inline(always)]
    pub(crate) fn admit_quickly(&self, visit: &Visit<'_>, claim: &mut Claim) -> Option<(&str, LimitStatus)> {
        let (&[position], None) = (claim.matches.as_slice(), &claim.caller.tenant) else { return None };
        let rule = Some(&self.rules.list[position]).filter(|rule| !rule.failures_only)?;
        let shortcut = self.shortcuts.0.get(position)?;
        let handle = shortcut.get().or_else(|| self.open_shortcut(shortcut, rule))?;
        if claim.is_unvetted {
            self.vet_token_now(claim)?;
        }
        let key = rule.key_for(&claim.caller, visit).ok()?;
        let status = handle.count_now(key.as_bytes(), rule.counts_across_tenants())?;
        (status.allowed() || status.is_shadow()).then_some((&rule.limit, status))
    }

    /// A header by which the peer says that it is a proxy, if it is not trusted as one.
    #[inline]
    pub(crate) fn ignored_header<'a>(&self, visit: &Visit<'a>) -> Option<&'a HeaderName> {
        self.rules.identity.ignored_header(visit)
    }

    pub(crate) fn rule_counts_failures(&self, position: usize) -> bool {
        self.rules.list[position].failures_only
    }

    #[inline(never)]
    fn vet_token_now(&self, claim: &mut Claim) -> Option<()> {
        poll_once(self.vet_token(claim))?.ok()
    }

    #[cold]
    fn open_shortcut<'a>(&self, shortcut: &'a OnceLock<Handle>, rule: &Rule) -> Option<&'a Handle> {
        let handle = poll_once(self.limiter.open_handle(DEFAULT_TENANT, (&*rule.limit).into()))?.ok()?;
        Some(shortcut.get_or_init(|| handle))
    }
}
