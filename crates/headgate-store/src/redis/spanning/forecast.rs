//! Whether a check will pass, given a look at its keys and the requests that go before it in the batch.
//!
//! A wrong forecast costs an undo or a needless refusal, never an admission.

use hashbrown::HashMap;
use headgate_core::{Fingerprint, Reading, Step};

use crate::redis::task::Action;
use crate::shared::backend::Request;

#[derive(Default)]
pub(super) struct Forecast {
    changes: HashMap<Fingerprint, Change>,
    /// The most that each member has been charged.
    weights: HashMap<Fingerprint, u64>,
}

/// What may happen to a key between the look and a check's turn.
#[derive(Clone, Copy, Default)]
struct Change {
    most_spent: u64,
    may_free_room: bool,
}

impl Forecast {
    /// Notes a request that will be applied. `may_lighten` is whether it may make a member of a set weigh less.
    pub fn expect(&mut self, request: &Request, may_lighten: bool) {
        let action = Action::of(request);
        for step in request.group.steps.iter().filter(|_| !matches!(action, Action::Peek | Action::Refuse)) {
            let change = self.changes.entry(step.key).or_default();
            change.most_spent = change.most_spent.saturating_add(step.cost.saturating_mul(request.times.into()));
            change.may_free_room |=
                matches!(action, Action::Settle | Action::Reset) || (may_lighten && !step.members.is_empty());
            for member in &step.members {
                let weight = self.weights.entry(member.id).or_default();
                *weight = member.weight.max(*weight);
            }
        }
    }

    /// Whether `steps` may make a member weigh less than an earlier request did.
    pub fn lightens(&self, steps: &[Step]) -> bool {
        let mut members = steps.iter().flat_map(|step| &step.members);
        members.any(|member| self.weights.get(&member.id).is_some_and(|earlier| member.weight < *earlier))
    }

    /// Whether any of `steps` may have changed since the look.
    pub fn touches(&self, steps: &[Step]) -> bool {
        steps.iter().any(|step| self.changes.contains_key(&step.key))
    }

    /// `None` if it depends on how the earlier requests turn out.
    pub fn passes(&self, steps: &[Step], look: &[Reading]) -> Option<bool> {
        let mut verdict = Some(true);
        for (step, reading) in steps.iter().zip(look).filter(|(step, _)| !step.shadow) {
            match self.fits(step, reading) {
                Some(true) => {}
                Some(false) => return Some(false),
                None => verdict = None,
            }
        }
        verdict
    }

    fn fits(&self, step: &Step, look: &Reading) -> Option<bool> {
        let Some(change) = self.changes.get(&step.key) else { return Some(look.fits) };
        let needed = look.used + step.cost;
        if needed.saturating_add(change.most_spent) <= look.capacity {
            return Some(true);
        }
        // More charges let nothing in that had no room, and put no member out.
        let is_known_member = look.fits && step.cost == 1 && needed > look.capacity;
        ((!look.fits || is_known_member) && !change.may_free_room).then_some(look.fits)
    }
}
