//! A rate's counter as one number, which a check updates with no division.

use std::num::NonZeroU64;

use crate::time::Micros;
use crate::{Counter, Meter, Reading};

/// The arithmetic of a rate on a **backlog**: how far its bucket is from full, in parts of which a token has `period`.
///
/// A backlog means something only with the rate that it was counted under, so it suits a counter that is known not to
/// have changed its limit. It gives exactly the answers of [`Meter::decide`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    count: NonZeroU64,
    period: NonZeroU64,
    burst: u64,
    /// The backlog of an empty bucket.
    depth: u64,
}

impl Pace {
    /// The pace of a rate, unless its backlog could pass 2^48 or take a year to drain.
    pub fn of(meter: &Meter) -> Option<Self> {
        let Meter::Bucket(rate) = meter else { return None };
        let (count, period) = (NonZeroU64::new(rate.count)?, NonZeroU64::new(rate.period)?);
        let depth = rate
            .burst
            .checked_mul(rate.period)
            .filter(|depth| *depth < 1 << 48 && depth.div_ceil(count.get()) < 1 << 45)?;
        Some(Self { count, period, burst: rate.burst, depth })
    }

    /// What `cost` adds to a backlog, if it is a cost that can be charged.
    #[inline(always)]
    pub fn price(&self, cost: u64) -> Option<u64> {
        (cost.wrapping_sub(1) < self.burst).then(|| cost * self.period.get())
    }

    /// What is left of `backlog` after `elapsed`.
    #[inline(always)]
    pub fn drained(&self, backlog: u64, elapsed: Micros) -> u64 {
        backlog.saturating_sub(elapsed.saturating_mul(self.count.get()))
    }

    /// Whether `price` can be added to `backlog`.
    #[inline(always)]
    pub fn fits(&self, backlog: u64, price: u64) -> bool {
        backlog.saturating_add(price) <= self.depth
    }

    /// The reading after a charge that has brought the backlog to `backlog`.
    #[inline(always)]
    pub fn admission(&self, backlog: u64) -> Reading {
        let (used, whole_in) = (backlog.div_ceil(self.period.get()), backlog.div_ceil(self.count.get()));
        Reading { fits: true, capacity: self.burst, used, whole_in, fits_in: 0 }
    }

    /// The reading when `price` does not fit.
    #[inline(always)]
    pub fn refusal(&self, backlog: u64, price: u64) -> Reading {
        let fits_in = (backlog + price - self.depth).div_ceil(self.count.get());
        Reading { fits: false, fits_in, ..self.admission(backlog) }
    }

    /// The counter that had `backlog` at the time `at`.
    #[inline]
    pub fn counter(&self, backlog: u64, at: Micros) -> Counter {
        let Reading { used, whole_in, .. } = self.admission(backlog);
        let level = self.burst as i64 - used as i64;
        Counter { level, remainder: used * self.period.get() - backlog, at, expires: at + whole_in }
    }

    /// The backlog of `counter`, unless it is in debt or was counted under another rate.
    pub fn backlog(&self, counter: &Counter) -> Option<u64> {
        let used = self.burst.checked_sub(counter.level.try_into().ok()?)?;
        let backlog = (used * self.period.get()).checked_sub(counter.remainder)?;
        (self.counter(backlog, counter.at) == *counter).then_some(backlog)
    }
}
