//! A counter and its key in 32 bytes.
//!
//! | bits | a plain slot | a paced slot |
//! |--:|---|---|
//! | 96 | the key | the key |
//! | 32 | the low bits of `expires - at` | the number of its pace |
//! | 52 | `expires` | `at` |
//! | 6 | the width of the remainder | 63, which no width is |
//! | 6 | in use, and the marks | in use, and the marks |
//! | 64 | the level and the remainder (51), the high bits of `expires - at` (13) | the backlog |
//!
//! A plain slot holds the counters of all but extreme limits, which are kept on the heap instead.

use headgate_core::time::Micros;
use headgate_core::{Counter, Fingerprint};

use super::marks::Marks;
use super::paces::{NumberedPace, Paces};

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub key_low: u64,
    pub key_high_and_extra: u64,
    pub stamp: Stamp,
    pub amount: u64,
}

/// A slot's time, form and marks. It is 0 in an empty slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp(pub u64);

const MARKS: u64 = (1 << 5) - 1;
const IN_USE: u64 = 1 << 5;
const WIDTH_SHIFT: u32 = 6;
const PACED: u64 = 63 << WIDTH_SHIFT;
const TIME_SHIFT: u32 = 12;
const SPAN_HIGH_BITS: u32 = 13;
const SPAN_BITS: u32 = 32 + SPAN_HIGH_BITS;

/// The 96 bits of a fingerprint that the memory store keeps.
#[inline(always)]
pub(super) fn shortened(key: Fingerprint) -> Fingerprint {
    Fingerprint { high: u64::from(key.high as u32), low: key.low }
}

impl Stamp {
    /// A paced slot that some thread is changing.
    pub const BUSY: Self = Self(PACED);

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & PACED != PACED
    }

    #[inline(always)]
    pub fn is_busy(self) -> bool {
        self == Self::BUSY
    }

    /// Whether a check may change the slot without the lock. The first change since a save takes the lock, so as to
    /// tell the journal which shard to look in.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        !self.0 & (PACED | u64::from(Marks::DIRTY)) == 0
    }

    #[inline(always)]
    pub fn is_refused(self) -> bool {
        self.marks().has(Marks::REFUSED)
    }

    #[inline(always)]
    pub fn time(self) -> Micros {
        self.0 >> TIME_SHIFT
    }

    #[inline(always)]
    pub fn marks(self) -> Marks {
        Marks((self.0 & MARKS) as u8)
    }

    /// The stamp of a paced slot after a charge at `now`.
    #[inline(always)]
    pub fn charged(self, now: Micros, was_live: bool) -> Self {
        Self::paced(now, self.marks().changed(was_live, 0))
    }

    #[inline(always)]
    fn paced(at: Micros, marks: Marks) -> Self {
        Self(at << TIME_SHIFT | PACED | IN_USE | u64::from(marks.0))
    }
}

impl Slot {
    #[inline(always)]
    pub fn high_word(key: Fingerprint, extra: u32) -> u64 {
        u64::from(key.high as u32) | u64::from(extra) << 32
    }

    /// The plain slot for `counter`, or `None` if its numbers are too wide.
    #[inline(always)]
    pub fn plain(key: Fingerprint, counter: Counter, marks: Marks) -> Option<Self> {
        let span = counter.expires.wrapping_sub(counter.at);
        let width = u64::BITS - counter.remainder.leading_zeros();
        let level = counter.level.wrapping_shl(SPAN_HIGH_BITS + width);
        let overflow = (span | counter.remainder) >> SPAN_BITS | counter.expires >> (u64::BITS - TIME_SHIFT);
        (overflow == 0 && level.wrapping_shr(SPAN_HIGH_BITS + width) == counter.level).then(|| Self {
            key_low: key.low,
            key_high_and_extra: Self::high_word(key, span as u32),
            stamp: Stamp(counter.expires << TIME_SHIFT | u64::from(width) << WIDTH_SHIFT | IN_USE | u64::from(marks.0)),
            amount: level as u64 | counter.remainder << SPAN_HIGH_BITS | span >> 32,
        })
    }

    /// This plain slot as a paced one, if its counter was counted at `pace`.
    pub fn paced(&self, pace: &NumberedPace) -> Option<Self> {
        let counter = self.plain_counter();
        Some(Self {
            key_low: self.key_low,
            key_high_and_extra: Self::high_word(self.key(), pace.number),
            stamp: Stamp::paced(counter.at, self.marks()),
            amount: pace.pace.backlog(&counter)?,
        })
    }

    #[inline(always)]
    pub fn plain_counter(&self) -> Counter {
        let width = (self.stamp.0 >> WIDTH_SHIFT) as u32 % 64;
        let span = (self.amount % (1 << SPAN_HIGH_BITS)) << 32 | self.key_high_and_extra >> 32;
        Counter {
            level: (self.amount as i64 >> SPAN_HIGH_BITS) >> width,
            remainder: self.amount >> SPAN_HIGH_BITS & ((1 << width) - 1),
            at: self.stamp.time() - span,
            expires: self.stamp.time(),
        }
    }

    /// The counter of a slot in either form.
    #[inline]
    pub fn counter(&self, paces: &Paces) -> Counter {
        match self.stamp.is_plain() {
            true => self.plain_counter(),
            false => {
                let pace = paces.get((self.key_high_and_extra >> 32) as u32).expect("a paced slot names its pace");
                pace.counter(self.amount, self.stamp.time())
            }
        }
    }

    /// When the counter is whole again. A slot that was read while a check was changing it seems to have expired, so it
    /// must be claimed before it is dropped.
    #[inline]
    pub fn expires(&self, paces: &Paces) -> Micros {
        match self.stamp {
            stamp if stamp.is_plain() => stamp.time(),
            Stamp::BUSY => 0,
            _ => self.counter(paces).expires,
        }
    }

    #[inline(always)]
    pub fn key(&self) -> Fingerprint {
        Fingerprint { high: u64::from(self.key_high_and_extra as u32), low: self.key_low }
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks {
        self.stamp.marks()
    }

    #[inline(always)]
    pub fn with_marks(self, marks: Marks) -> Self {
        Self { stamp: Stamp(self.stamp.0 & !MARKS | u64::from(marks.0)), ..self }
    }

    /// See [`Marks::loss`]. For a rate, the time until it is whole already says how much it has used.
    pub fn loss(&self, now: Micros, paces: &Paces) -> u64 {
        let used = if self.marks().has(Marks::WINDOW) { self.plain_counter().level as u64 } else { 1 };
        self.marks().loss(self.key(), used, self.expires(paces).saturating_sub(now))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_width(bits: u32) -> impl Strategy<Value = u64> {
        (any::<u64>(), 64 - bits..64).prop_map(|(value, shift)| value >> shift)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(5_000) })]

        #[test]
        fn a_counter_comes_back_whole_or_is_not_packed(
            magnitude in any_width(52), in_debt: bool, remainder in any_width(47), at in any_width(53),
            span in any_width(47), marks in 0..32u8,
        ) {
            let level = if in_debt { -(magnitude as i64) } else { magnitude as i64 };
            let counter = Counter { level, remainder, at, expires: at + span };
            let key = Fingerprint { high: 7, low: 9 };
            match Slot::plain(key, counter, Marks(marks)) {
                Some(slot) => prop_assert_eq!((slot.key(), slot.plain_counter(), slot.marks()), (key, counter, Marks(marks))),
                None => prop_assert!(magnitude >= 1 << 20 || remainder >= 1 << 30 || span >= 1 << 45 || at + span >= 1 << 52),
            }
        }
    }
}
