use crate::time::Micros;
use crate::{Counter, MemberSet, Outcome, Tracker};

/// What a store keeps under one fingerprint.
#[derive(Clone, Debug, Default)]
pub enum State {
    /// Nothing.
    #[default]
    Empty,
    /// A rate or a window.
    Counter(Counter),
    /// A sliding, concurrent or distinct limit.
    Set(MemberSet),
    /// A latency limit.
    Tracker(Tracker),
    /// The answer to a request with an id.
    Receipt {
        /// The answer.
        outcome: Outcome,
        /// When it is forgotten.
        expires: Micros,
    },
}

/// What an update did to an entry, which tells a store what to save and what not to evict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    /// The state has changed.
    pub changed: bool,
    /// The entry made a check wait.
    pub refused: bool,
}

impl Effect {
    /// The state has changed, and nothing was refused.
    pub const CHANGED: Self = Self { changed: true, refused: false };
}

impl State {
    /// When this becomes the same as [`State::Empty`].
    pub fn expires(&self) -> Micros {
        match self {
            Self::Empty => 0,
            Self::Counter(counter) => counter.expires,
            Self::Set(set) => set.expires(),
            Self::Tracker(tracker) => tracker.expires(),
            Self::Receipt { expires, .. } => *expires,
        }
    }

    /// The bytes held on the heap.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Set(set) => set.heap_bytes(),
            Self::Tracker(tracker) => tracker.heap_bytes(),
            Self::Receipt { outcome, .. } if outcome.readings.spilled() => size_of_val(outcome.readings.as_slice()),
            Self::Empty | Self::Counter(_) | Self::Receipt { .. } => 0,
        }
    }

    /// The set here, which is a new one if there was none.
    pub fn set(&mut self) -> &mut MemberSet {
        if !matches!(self, Self::Set(_)) {
            *self = Self::Set(MemberSet::default());
        }
        let Self::Set(set) = self else { unreachable!("a set was just put here") };
        set
    }

    pub(crate) fn tracker(&mut self) -> &mut Tracker {
        if !matches!(self, Self::Tracker(_)) {
            *self = Self::Tracker(Tracker::default());
        }
        let Self::Tracker(tracker) = self else { unreachable!("a tracker was just put here") };
        tracker
    }
}
