//! A counter and its key in 32 bytes.

use headgate_core::time::Micros;
use headgate_core::{Counter, Fingerprint};

use super::marks::Marks;

/// One place in the table. All zeros is an empty one.
///
/// The level and the remainder share 51 bits, split where the remainder ends. That holds the counters of all but
/// extreme limits, which are kept on the heap instead.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(32))]
pub(crate) struct Slot {
    key_low: u64,
    key_high: u32,
    /// The low 32 bits of `expires - at`.
    span_low: u32,
    /// From the top: `expires` (52 bits), the width of the remainder (6), whether the slot is in use (1), marks (5).
    stamp: u64,
    /// From the top: the level and the remainder (51 bits), the high 13 bits of `expires - at`.
    amount: u64,
}

const MARKS: u64 = (1 << 5) - 1;
const IN_USE: u64 = 1 << 5;
const WIDTH_SHIFT: u32 = 6;
const EXPIRES_SHIFT: u32 = 12;
const SPAN_HIGH_BITS: u32 = 13;
const SPAN_BITS: u32 = 32 + SPAN_HIGH_BITS;

/// The 96 bits of a fingerprint that the memory store keeps.
#[inline(always)]
pub(crate) fn shortened(key: Fingerprint) -> Fingerprint {
    Fingerprint { high: u64::from(key.high as u32), low: key.low }
}

impl Slot {
    /// The slot for `counter`, or `None` if its numbers are too wide.
    #[inline(always)]
    pub fn pack(key: Fingerprint, counter: Counter, marks: Marks) -> Option<Self> {
        let span = counter.expires.wrapping_sub(counter.at);
        let width = u64::BITS - counter.remainder.leading_zeros();
        let level = counter.level.wrapping_shl(SPAN_HIGH_BITS + width);
        let overflow = (span | counter.remainder) >> SPAN_BITS | counter.expires >> (u64::BITS - EXPIRES_SHIFT);
        (overflow == 0 && level.wrapping_shr(SPAN_HIGH_BITS + width) == counter.level).then(|| Self {
            key_low: key.low,
            key_high: key.high as u32,
            span_low: span as u32,
            stamp: counter.expires << EXPIRES_SHIFT | u64::from(width) << WIDTH_SHIFT | IN_USE | u64::from(marks.0),
            amount: level as u64 | counter.remainder << SPAN_HIGH_BITS | span >> 32,
        })
    }

    #[inline(always)]
    pub fn counter(&self) -> Counter {
        let width = (self.stamp >> WIDTH_SHIFT) as u32 % 64;
        let span = (self.amount % (1 << SPAN_HIGH_BITS)) << 32 | u64::from(self.span_low);
        Counter {
            level: (self.amount as i64 >> SPAN_HIGH_BITS) >> width,
            remainder: self.amount >> SPAN_HIGH_BITS & ((1 << width) - 1),
            at: self.expires() - span,
            expires: self.expires(),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.stamp == 0
    }

    #[inline(always)]
    pub fn holds(&self, key: Fingerprint) -> bool {
        self.key_low == key.low && self.key_high == key.high as u32
    }

    #[inline(always)]
    pub fn key(&self) -> Fingerprint {
        Fingerprint { high: self.key_high.into(), low: self.key_low }
    }

    #[inline(always)]
    pub fn expires(&self) -> Micros {
        self.stamp >> EXPIRES_SHIFT
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks {
        Marks((self.stamp & MARKS) as u8)
    }

    #[inline(always)]
    pub fn set_marks(&mut self, marks: Marks) {
        self.stamp = self.stamp & !MARKS | u64::from(marks.0);
    }

    /// See [`Marks::loss`]. For a rate, the time until it is whole already says how much it has used.
    pub fn loss(&self, now: Micros) -> u64 {
        let used = if self.marks().has(Marks::WINDOW) { self.counter().level as u64 } else { 1 };
        self.marks().loss(self.key(), used, self.expires().saturating_sub(now))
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
            match Slot::pack(key, counter, Marks(marks)) {
                Some(slot) => prop_assert_eq!((slot.key(), slot.counter(), slot.marks()), (key, counter, Marks(marks))),
                None => prop_assert!(magnitude >= 1 << 20 || remainder >= 1 << 30 || span >= 1 << 45 || at + span >= 1 << 52),
            }
        }
    }
}
