//! What this node has admitted on its own during an outage, and owes the database.

use hashbrown::HashMap;
use headgate_core::time::{Micros, SECOND};
use headgate_core::{Fingerprint, Group, MAX_COUNT, Member, Operation, Shape, Step};

use super::backend::Request;

pub(super) struct Debts {
    /// Requests with receipts that were under way when an outage began, and are sent again as they were.
    pub in_doubt: Vec<Request>,
    by_key: HashMap<Fingerprint, Debt>,
    /// Keys and members together.
    len: usize,
    max_len: usize,
    pruned_at: Micros,
    /// Charges that found no room here.
    forgotten: u64,
}

struct Debt {
    shape: Shape,
    cost: u64,
    /// The weight of each member that was admitted, or 0 for one that was released.
    members: HashMap<Fingerprint, u64>,
    /// When there is nothing left to pay, because it has all refilled or expired.
    lapses: Micros,
}

/// More than a debt takes, even in a map that has just doubled.
const BYTES_PER_DEBT: u64 = 1_024;

impl Debts {
    pub fn new(max_memory: u64) -> Self {
        let max_len = (max_memory / BYTES_PER_DEBT) as usize;
        Self { in_doubt: Vec::new(), by_key: HashMap::new(), len: 0, max_len, pruned_at: 0, forgotten: 0 }
    }

    /// Notes a step that was applied locally by `operation`. It matters until `lapses`.
    pub fn add(&mut self, operation: Operation, step: &Step, now: Micros, lapses: Micros) {
        if self.len >= self.max_len && now >= self.pruned_at + SECOND {
            self.by_key.retain(|_, debt| now < debt.lapses);
            self.len = self.by_key.values().map(|debt| 1 + debt.members.len()).sum();
            self.pruned_at = now;
        }
        let is_full = self.len >= self.max_len;
        if is_full && !self.by_key.contains_key(&step.key) {
            self.forgotten += 1;
            return;
        }
        let debt = self.by_key.entry(step.key).or_insert_with(|| {
            self.len += 1;
            Debt { shape: step.shape, cost: 0, members: HashMap::new(), lapses }
        });
        (debt.shape, debt.lapses) = (step.shape, debt.lapses.max(lapses));
        if step.members.is_empty() {
            debt.cost = (debt.cost + step.cost).min(MAX_COUNT).saturating_sub(step.refund);
        }
        for member in &step.members {
            let weight = if matches!(operation, Operation::Check | Operation::Renew) { member.weight } else { 0 };
            if is_full && !debt.members.contains_key(&member.id) {
                self.forgotten += 1;
            } else {
                self.len += usize::from(debt.members.insert(member.id, weight).is_none());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.in_doubt.is_empty()
    }

    /// Takes all that is owed, and leaves nothing.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.max_len as u64 * BYTES_PER_DEBT))
    }

    /// Groups of one step that pay the debts. `still_used` tells how much of a limit has not refilled here since.
    pub fn into_payments(self, now: Micros, still_used: impl Fn(&Step) -> u64) -> impl Iterator<Item = Group> {
        if self.forgotten > 0 {
            tracing::warn!(
                charges = self.forgotten,
                "some charges from the outage did not fit max_memory, and are lost"
            );
        }
        self.by_key.into_iter().filter(move |(_, debt)| now < debt.lapses).flat_map(move |(key, debt)| {
            let step = Step::new(key, debt.shape, 0);
            let cost = if debt.cost > 0 { debt.cost.min(still_used(&step)) } else { 0 };
            let charge = (cost > 0).then(|| Group::new(Operation::Settle, [Step { cost, ..step.clone() }]));
            let mut members: Vec<_> = debt.members.into_iter().collect();
            // Releases first, to make room for the rest.
            members.sort_unstable_by_key(|(_, weight)| *weight);
            charge.into_iter().chain(members.into_iter().map(move |(id, weight)| {
                let members = [Member { id, weight: weight.max(1) }].into();
                let operation = if weight == 0 { Operation::Release } else { Operation::Check };
                Group::new(operation, [Step { cost: weight, members, ..step.clone() }])
            }))
        })
    }
}
