//! Recent answers, for a client that asks again because the first reply was lost.

use std::mem;
use std::ops::Range;

use hashbrown::HashMap;
use headgate_core::time::Micros;

/// With its index, a full generation takes about 2 MiB.
const MAX_ANSWERS: usize = 28 * 1024;
const MAX_BYTES: usize = 1 << 20;

/// The serial number of a session, and the sequence number of a request.
type Place = (u64, u64);

/// Two generations, of which the older is dropped whole. So keeping an answer allocates nothing once they have grown.
///
/// Under a flood an answer goes early. Its repeat then gets no reply, and still is not charged.
#[derive(Default)]
pub(super) struct KeptAnswers {
    newer: Generation,
    older: Generation,
}

#[derive(Default)]
struct Generation {
    index: HashMap<Place, Range<u32>>,
    bytes: Vec<u8>,
    needed_until: Micros,
}

impl KeptAnswers {
    #[inline]
    pub fn keep(&mut self, now: Micros, place: Place, frame: &[u8], lifetime: Micros) {
        let is_full = self.newer.index.len() == MAX_ANSWERS || self.newer.bytes.len() + frame.len() > MAX_BYTES;
        if is_full || self.older.needed_until < now {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.index.clear();
            self.newer.bytes.clear();
            self.newer.needed_until = 0;
        }
        let Generation { index, bytes, needed_until } = &mut self.newer;
        let start = bytes.len() as u32;
        bytes.extend_from_slice(frame);
        index.insert(place, start..bytes.len() as u32);
        *needed_until = (*needed_until).max(now + lifetime);
    }

    pub fn get(&self, place: Place) -> Option<&[u8]> {
        [&self.newer, &self.older].into_iter().find_map(|generation| {
            generation.index.get(&place).map(|span| &generation.bytes[span.start as usize..span.end as usize])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_its_time_unless_there_is_a_flood() {
        let mut kept = KeptAnswers::default();
        for now in 1..1_000 {
            kept.keep(now, (0, now), &now.to_be_bytes(), 60);
            let oldest = now.saturating_sub(60).max(1);
            assert_eq!(kept.get((0, oldest)), Some(&oldest.to_be_bytes()[..]));
        }
        assert_eq!(kept.get((0, 800)), None);
        (0..100_000).for_each(|sequence| kept.keep(1_000, (1, sequence), &[0; 100], 60));
        assert_eq!((kept.get((1, 0)), kept.get((1, 99_999))), (None, Some(&[0; 100][..])));
        assert!(kept.newer.bytes.len().max(kept.older.bytes.len()) <= MAX_BYTES);
    }
}
