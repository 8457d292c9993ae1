//! The set primitive: weighted members that expire, under a cap.

mod members;

pub use members::MemberSet;

use crate::time::{MILLISECOND, Micros, NEVER, whole_millis};
use crate::{Fingerprint, MAX_COUNT, Member, NO_CAP, Reading, Step};

/// The numbers that a [`MemberSet`] is read with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetShape {
    /// The most that the weights may add up to, or [`NO_CAP`].
    pub cap: u64,
    /// How long a member lasts after it was last charged.
    pub ttl: Micros,
    /// For a sliding limit, the length of a slice. The events of one slice are one member, which lasts as long as the
    /// latest of them.
    pub slice: Option<Micros>,
}

impl SetShape {
    pub(crate) fn sliding(cap: u64, period: Micros) -> Self {
        // Whole milliseconds where possible, so that the `at_ms` of a decision tells which slice it charged.
        let slice = if period / 64 < MILLISECOND { period / 64 } else { whole_millis(period / 64) };
        Self { cap, ttl: period, slice: Some(slice) }
    }

    /// The member that holds a sliding limit's events at `time`.
    pub fn slice_at(&self, time: Micros) -> Option<Fingerprint> {
        self.slice.map(|slice| Fingerprint { high: 0, low: time - time % slice })
    }

    /// Reads `set` at `now` and, if `charge` is set and the step fits, adds or renews its members.
    pub(crate) fn decide(&self, set: &mut MemberSet, step: &Step, now: Micros, charge: bool) -> Reading {
        set.advance(now);
        let held: u64 = step.members.iter().map(|member| set.weight(member.id)).sum();
        let others = set.total() - held;
        // What is already in always passes, even under a cap that has been lowered.
        let fits = (held > 0 && step.cost <= held) || others + step.cost <= self.cap;
        if fits && charge {
            self.charge(set, step, now);
        }
        let fits_in = if fits {
            0
        } else if step.cost > self.cap {
            NEVER
        } else {
            let is_own = |id| step.members.iter().any(|member| member.id == id);
            set.shrinks_at(others, self.cap - step.cost, is_own) - now
        };
        self.reading(set, now, fits, fits_in)
    }

    /// Charges and refunds a sliding limit, and removes the step's members from any other.
    pub(crate) fn settle(&self, set: &mut MemberSet, step: &Step, now: Micros, charged_at: Micros) {
        set.advance(now);
        self.add_to_slice(set, step.cost.min((2 * MAX_COUNT).saturating_sub(set.total())), now);
        if let Some(slice) = self.slice_at(charged_at) {
            set.lighten(slice, step.refund);
        }
        step.members.iter().for_each(|member| set.lighten(member.id, NO_CAP));
    }

    pub(crate) fn renew(&self, set: &mut MemberSet, step: &Step, now: Micros) -> Reading {
        set.advance(now);
        let mut all_held = true;
        for &Member { id, .. } in &step.members {
            match set.weight(id) {
                0 => all_held = false,
                weight => set.put(Member { id, weight }, now + self.ttl),
            }
        }
        self.reading(set, now, all_held, if all_held { 0 } else { NEVER })
    }

    /// Makes `set` a likeness of one that is kept elsewhere. It has the members that were charged through here, and one more
    /// that stands for all the others. `reading` is what `step` got there, unless a later one is known.
    pub fn mirror(&self, set: &mut MemberSet, step: &Step, reading: Option<&Reading>, is_charged: bool, now: Micros) {
        const OTHERS: Fingerprint = Fingerprint { high: u64::MAX, low: u64::MAX };
        set.advance(now);
        let before = set.total();
        if is_charged {
            self.charge(set, step, now);
        }
        let Some(reading) = reading else { return set.lighten(OTHERS, set.total().saturating_sub(before)) };
        set.lighten(OTHERS, NO_CAP);
        set.trim_to(reading.used);
        if let weight @ 1.. = reading.used - set.total() {
            set.put(Member { id: OTHERS, weight }, now + reading.whole_in);
        }
    }

    fn charge(&self, set: &mut MemberSet, step: &Step, now: Micros) {
        self.add_to_slice(set, step.cost, now);
        step.members.iter().for_each(|member| set.put(*member, now + self.ttl));
    }

    fn add_to_slice(&self, set: &mut MemberSet, cost: u64, now: Micros) {
        if let Some(id) = self.slice_at(now).filter(|_| cost > 0) {
            set.put(Member { id, weight: set.weight(id) + cost }, now + self.ttl);
        }
    }

    fn reading(&self, set: &MemberSet, now: Micros, fits: bool, fits_in: Micros) -> Reading {
        Reading { fits, capacity: self.cap, used: set.total(), whole_in: set.expires().saturating_sub(now), fits_in }
    }
}
