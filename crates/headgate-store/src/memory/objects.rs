//! One shard's entries that do not fit a slot: sets, trackers, receipts and very wide counters.

use hashbrown::HashTable;
use headgate_core::time::Micros;
use headgate_core::{Effect, Fingerprint, State};

use super::marks::Marks;

/// The allocator's headers on up to three blocks, and a place in the index.
const OVERHEAD_BYTES: usize = 3 * 16 + 16;

#[derive(Default)]
pub(super) struct Objects {
    table: HashTable<Box<Object>>,
    /// Bytes gained or lost since [`Objects::take_growth`].
    growth: isize,
}

pub(super) struct Object {
    pub key: Fingerprint,
    pub state: State,
    pub marks: Marks,
}

impl Object {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + OVERHEAD_BYTES + self.state.heap_bytes()
    }

    /// See [`Marks::loss`].
    pub fn loss(&self, now: Micros) -> u64 {
        let used = match &self.state {
            State::Set(set) => set.total(),
            State::Counter(counter) if self.marks.has(Marks::WINDOW) => counter.level as u64,
            _ => 1,
        };
        self.marks.loss(self.key, used, self.state.expires().saturating_sub(now))
    }
}

/// The top bits of `low` have chosen the shard, and the index needs top bits that differ.
fn hash(key: Fingerprint) -> u64 {
    key.low ^ key.high << 32
}

impl Objects {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn contains(&self, key: Fingerprint) -> bool {
        !self.table.is_empty() && self.table.find(hash(key), |object| object.key == key).is_some()
    }

    pub fn take_growth(&mut self) -> isize {
        std::mem::take(&mut self.growth)
    }

    /// Lets `update` change the entry under `key`, which gains the marks in `added` if it does. An entry that ends up
    /// empty is dropped, and noted in `removed` if the journal must hear of it.
    #[inline]
    pub fn update<R>(
        &mut self,
        key: Fingerprint,
        now: Micros,
        added: u8,
        removed: &mut Vec<Fingerprint>,
        update: impl FnOnce(&mut State) -> (R, Effect),
    ) -> (R, Effect) {
        let mut absent = Object { key, state: State::Empty, marks: Marks::default() };
        let mut found = self.table.find_entry(hash(key), |object| object.key == key).ok();
        let bytes_before = found.as_ref().map_or(0, |entry| entry.get().bytes());
        let object = found.as_mut().map_or(&mut absent, |entry| entry.get_mut());

        let was_live = now < object.state.expires();
        if !was_live {
            object.state = State::Empty;
        }
        let (result, effect) = update(&mut object.state);
        if effect.changed {
            object.marks = object.marks.changed(was_live, added);
        }
        if effect.refused {
            object.marks.0 |= Marks::REFUSED;
        }

        let is_live = now < object.state.expires();
        self.growth += if is_live { object.bytes() as isize } else { 0 } - bytes_before as isize;
        match found {
            Some(entry) if !is_live => {
                let (object, _) = entry.remove();
                removed.extend(object.marks.outlives_removal(false).then_some(key));
            }
            None if is_live => _ = self.table.insert_unique(hash(key), Box::new(absent), |object| hash(object.key)),
            _ => {}
        }
        (result, effect)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.table.iter().map(|object| &**object)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Object> {
        self.table.iter_mut().map(|object| &mut **object)
    }

    /// Keeps the objects that `keep` accepts. It may also make them smaller.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Object) -> bool) {
        self.table.retain(|object| {
            self.growth -= object.bytes() as isize;
            let is_kept = keep(object);
            self.growth += if is_kept { object.bytes() as isize } else { 0 };
            is_kept
        });
        if self.table.len() * 4 < self.table.capacity() {
            self.table.shrink_to(self.table.len() * 2, |object| hash(object.key));
        }
    }
}
