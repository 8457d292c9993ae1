//! One shard's counters: an open-addressed table with linear probing.

use headgate_core::Fingerprint;

use super::arena::Region;
use super::slot::Slot;

/// Tables up to this size fit the processor's cache, where short probes matter more than bytes.
const ROOMY_CAPACITY: u32 = 256;
pub(super) const MIN_CAPACITY: u32 = 16;

pub(super) struct Counters {
    slots: Region,
    len: u32,
    /// [`comfortable_len`], kept because every new key is compared with it.
    comfortable_len: u32,
}

/// Where the search for `key` starts among `capacity` slots. The low bits of the key have chosen the shard.
#[inline(always)]
pub(super) fn home(key: Fingerprint, capacity: usize) -> usize {
    (((key.low >> 32) * capacity as u64) >> 32) as usize
}

/// The most entries before a shard asks for more room.
///
/// All shards grow when the fullest one asks, so this allows for its being some standard deviations above the rest.
pub(super) fn comfortable_len(capacity: u32) -> u32 {
    if capacity <= ROOMY_CAPACITY { capacity * 5 / 8 } else { capacity / 20 * 17 + capacity.isqrt() * 3 / 2 }
}

/// The most entries that a shard ever holds. Some slots stay empty, so that every search ends.
pub(super) fn max_len(capacity: u32) -> u32 {
    capacity - 1 - capacity / 32
}

/// The next size up. Small steps keep a large table full.
pub(super) fn larger(capacity: u32) -> u32 {
    if capacity < ROOMY_CAPACITY { capacity * 2 } else { (capacity + capacity / 10).next_multiple_of(2) }
}

impl Counters {
    /// A table on slots that are all empty.
    pub fn new(slots: Region) -> Self {
        Self { comfortable_len: comfortable_len(slots.len() as u32), slots, len: 0 }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.len > self.comfortable_len
    }

    #[inline]
    pub fn has_room_for(&self, entries: usize) -> bool {
        self.len + entries as u32 <= max_len(self.capacity())
    }

    /// The slot that holds `key`, or else the position where it would go.
    #[inline(always)]
    pub fn find(&mut self, key: Fingerprint) -> Result<&mut Slot, usize> {
        let slots = &mut *self.slots;
        let mut position = home(key, slots.len());
        loop {
            match slots.get(position) {
                Some(slot) if slot.holds(key) => return Ok(&mut slots[position]),
                Some(slot) if slot.is_empty() => return Err(position),
                Some(_) => position += 1,
                None => position = 0,
            }
        }
    }

    /// Fills the empty `position` that [`Counters::find`] gave.
    #[inline]
    pub fn insert(&mut self, position: usize, slot: Slot) {
        assert!(self.has_room_for(1), "room is made before a group is applied");
        self.slots[position] = slot;
        self.len += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| !slot.is_empty())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().filter(|slot| !slot.is_empty())
    }

    /// Lays the table out afresh with the entries that `keep` accepts, in `destination` if there is one, which may
    /// overlap the present region.
    pub fn rebuild(&mut self, destination: Option<Region>, mut keep: impl FnMut(&Slot) -> bool) {
        let mut kept = Vec::with_capacity(self.len as usize);
        kept.extend(self.iter().filter(|slot| keep(slot)));
        if let Some(destination) = destination {
            *self = Self::new(destination);
        }
        assert!(kept.len() as u32 <= max_len(self.capacity()), "a shard moves only to a region that holds it");
        self.slots.fill(Slot::default());
        self.len = kept.len() as u32;
        for slot in kept {
            let slot: Slot = slot;
            if let Err(position) = self.find(slot.key()) {
                self.slots[position] = slot;
            }
        }
    }
}
