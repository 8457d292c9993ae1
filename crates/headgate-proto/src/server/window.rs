//! Remembers which of the most recent numbers have been seen.

/// A ring of bits, as in RFC 6479. It reaches back at least `64 * (WORDS - 1)` numbers from the highest.
pub(super) struct Window<const WORDS: usize> {
    newest_word: u64,
    words: [u64; WORDS],
}

impl<const WORDS: usize> Window<WORDS> {
    pub const EMPTY: Self = Self { newest_word: 0, words: [0; WORDS] };

    /// Marks `number`, and says whether it is certainly new. One that is out of reach may have been seen.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        let (word, bit, size) = (number / 64, 1 << (number % 64), WORDS as u64);
        if word + size <= self.newest_word {
            return false;
        }
        while self.newest_word < word {
            self.newest_word = (self.newest_word + 1).max(word.saturating_sub(size));
            self.words[(self.newest_word % size) as usize] = 0;
        }
        let bits = &mut self.words[(word % size) as usize];
        let is_new = *bits & bit == 0;
        *bits |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_number_is_new_once_and_only_within_reach() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut window, mut seen, mut highest) = (Window::<4>::EMPTY, HashSet::new(), 1 << 62);
        assert!(window.insert(highest) && seen.insert(highest));
        for _ in 0..100_000 {
            let ahead = if random.u8(..100) == 0 { 1_000 } else { 20 };
            let number = highest + random.u64(..400 + ahead) - 400;
            highest = highest.max(number);
            let (is_new, is_unseen) = (window.insert(number), seen.insert(number));
            assert_eq!(is_new, is_unseen && number / 64 + 4 > highest / 64);
        }
        assert!(window.insert(u64::MAX) && !window.insert(u64::MAX));
    }
}
