use std::time::Duration;

use headgate_core::time::NEVER;
use headgate_core::{Decision, Reading, Reason};

/// The answer of a [`Handle`](crate::Handle): a [`Decision`] on one limit, as a few plain numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a check that nobody looks at limits nothing"]
pub struct Verdict {
    reading: Reading,
    allowed: bool,
    /// A reason that the reading does not show.
    other_reason: Option<Reason>,
    degraded: bool,
}

impl Verdict {
    #[inline(always)]
    pub(crate) fn new(reading: Reading, shadow: bool) -> Self {
        Self { reading, allowed: reading.fits | shadow, other_reason: None, degraded: false }
    }

    pub(crate) fn of(decision: &Decision) -> Self {
        let mut reading = decision.limits()[0].reading();
        reading.fits_in = decision.retry_after().map_or(NEVER, headgate_core::time::micros);
        Self { reading, allowed: decision.allowed(), other_reason: decision.reason(), degraded: decision.degraded() }
    }

    /// Whether the work may proceed.
    #[inline(always)]
    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// Why not, on a refusal.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        let shown = if self.reading.fits_in == NEVER { Reason::TooLarge } else { Reason::Limit };
        (!self.allowed).then(|| self.other_reason.unwrap_or(shown))
    }

    /// How long until the same check would pass, if nothing else is spent meanwhile. It is zero when allowed, and
    /// `None` when waiting cannot help.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        if self.allowed() { Some(Duration::ZERO) } else { self.reading.retry_after() }
    }

    /// Whether the cost fitted. Only for a shadow limit can this differ from [`allowed`](Self::allowed).
    #[inline]
    pub fn fits(&self) -> bool {
        self.reading.fits
    }

    /// The most that can be spent at once, or `None` if there is no cap.
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        self.reading.limit()
    }

    /// How much can be spent now, or `None` if there is no cap.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        self.reading.remaining()
    }

    /// How long until the limit is whole again.
    #[inline]
    pub fn reset(&self) -> Duration {
        Duration::from_micros(self.reading.whole_in)
    }

    /// Whether a fallback answered, because the store was out of reach.
    #[inline]
    pub fn degraded(&self) -> bool {
        self.degraded
    }
}
