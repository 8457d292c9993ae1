//! The entries behind one lock.

use std::ops::DerefMut;
use std::time::Duration;

use crossbeam_utils::Backoff;
use headgate_core::time::{Micros, NEVER};
use headgate_core::{Counter, Effect, Fingerprint, State};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::arena::Region;
use super::counters::Counters;
use super::marks::Marks;
use super::objects::{Object, Objects};
use super::slot::Slot;

/// A shard and its lock, in one cache line.
///
/// A check holds the lock for nanoseconds, and a lock that can park threads would cost it a second atomic operation.
#[repr(align(64))]
pub(super) struct ShardLock(SpinMutex<Shard>);

const _: () = assert!(size_of::<ShardLock>() == 64);

pub(super) type ShardGuard<'a> = SpinMutexGuard<'a, Shard>;

pub(super) struct Shard {
    /// The latest time that any entry here has seen. Threads read the clock before they lock, so their readings arrive
    /// out of order, and going back would refill the same span twice.
    pub now: Micros,
    pub counters: Counters,
    /// Whether anything here awaits saving.
    pub dirty: bool,
    pub heap: Box<Heap>,
}

/// What a check on a known counter does not need.
#[derive(Default)]
pub(super) struct Heap {
    pub objects: Objects,
    /// Keys whose removal awaits saving.
    pub removed: Vec<Fingerprint>,
    /// No entry is expected to expire before this, so a sweep would be wasted.
    next_expiry: Micros,
}

impl ShardLock {
    pub fn new(slots: Region) -> Self {
        Self(SpinMutex::new(Shard { now: 0, counters: Counters::new(slots), dirty: false, heap: Box::default() }))
    }

    /// Locks the shard, and brings its time up to `now`.
    #[inline(always)]
    pub fn lock(&self, now: Micros) -> ShardGuard<'_> {
        let mut shard = self.0.try_lock().unwrap_or_else(|| self.wait());
        shard.now = shard.now.max(now);
        shard
    }

    #[cold]
    fn wait(&self) -> ShardGuard<'_> {
        let backoff = Backoff::new();
        loop {
            if backoff.is_completed() {
                // The holder is moving the shard, or has lost its core.
                std::thread::sleep(Duration::from_micros(20));
            } else {
                backoff.snooze();
            }
            if let Some(shard) = (!self.0.is_locked()).then(|| self.0.try_lock()).flatten() {
                return shard;
            }
        }
    }
}

/// Stores a counter's new state in its slot, or hands back that state and its marks if the slot cannot hold them.
#[inline(always)]
pub(super) fn write_slot(
    slot: &mut Slot,
    now: Micros,
    changed: Option<Counter>,
    added: u8,
) -> Result<(), (Counter, Marks)> {
    match changed {
        Some(counter) => {
            let marks = slot.marks().changed(now < slot.expires(), added);
            *slot = Slot::pack(slot.key(), counter, marks).ok_or((counter, marks))?;
        }
        // Writing what is already there would take the line from other cores.
        None if added & !slot.marks().0 & Marks::REFUSED != 0 => slot.set_marks(Marks(slot.marks().0 | added)),
        None => {}
    }
    Ok(())
}

impl Shard {
    /// See [`headgate_core::Entries::update_counter`]. The table must have room for a new key.
    #[inline]
    pub fn update_counter<R>(
        &mut self,
        key: Fingerprint,
        added: u8,
        update: impl FnOnce(Option<Counter>) -> (R, Option<Counter>, bool),
    ) -> R {
        let now = self.now;
        // A counter that has outgrown its slot leaves it expired, so the heap is asked only when the table has nothing.
        let found = self.counters.find(key);
        if !found.as_ref().is_ok_and(|slot| now < slot.expires()) && self.heap.objects.contains(key) {
            return self.update_object(key, added, |state| {
                let (result, changed, refused) =
                    update(if let State::Counter(wide) = state { Some(*wide) } else { None });
                changed.inspect(|counter| *state = State::Counter(*counter));
                (result, Effect { changed: changed.is_some(), refused })
            });
        }
        let (result, changed, refused) = update(found.as_ref().ok().map(|slot| slot.counter()));
        let added = if refused { added | Marks::REFUSED } else { added };
        self.dirty |= changed.is_some();
        let stored = match (found, changed) {
            (Ok(slot), _) => write_slot(slot, now, changed, added),
            (Err(position), Some(counter)) if now < counter.expires => {
                let marks = Marks::default().changed(false, added);
                self.heap.next_expiry = self.heap.next_expiry.min(counter.expires);
                Slot::pack(key, counter, marks).map(|slot| self.counters.insert(position, slot)).ok_or((counter, marks))
            }
            (Err(_), _) => Ok(()),
        };
        if let Err((counter, marks)) = stored {
            self.move_to_heap(key, counter, marks);
        }
        result
    }

    #[cold]
    pub fn move_to_heap(&mut self, key: Fingerprint, counter: Counter, marks: Marks) {
        if let Ok(slot) = self.counters.find(key) {
            // The heap's entry answers for the saved copy from here on.
            *slot = Slot::pack(key, Counter::default(), Marks::default()).expect("zeros fit a slot");
        }
        self.update_object(key, marks.0, |state| {
            *state = State::Counter(counter);
            ((), Effect::CHANGED)
        });
    }

    /// See [`headgate_core::Entries::update`].
    #[inline]
    pub fn update_object<R>(
        &mut self,
        key: Fingerprint,
        added: u8,
        update: impl FnOnce(&mut State) -> (R, Effect),
    ) -> R {
        let Heap { objects, removed, next_expiry } = self.heap.deref_mut();
        let (result, effect) = objects.update(key, self.now, added, removed, update);
        if effect.changed {
            self.dirty = true;
            *next_expiry = 0;
        }
        result
    }

    /// Drops expired entries, if there are enough to be worth laying the table out again.
    pub fn sweep(&mut self) {
        let now = self.now;
        if now < self.heap.next_expiry {
            return;
        }
        let expired = self.counters.iter().filter(|slot| slot.expires() <= now).count();
        if expired > self.counters.len() as usize / 32 {
            self.retain_counters(None, |_| true);
        }
        self.retain_objects(|_| true);
        let expiries = self.counters.iter().map(Slot::expires);
        // A set's members expire before the set does, so a shard that has objects is always worth a look.
        self.heap.next_expiry = if self.heap.objects.len() > 0 { 0 } else { expiries.min().unwrap_or(NEVER) };
    }

    /// Keeps the live counters that `keep` accepts, in `destination` if there is one. Gives how many live ones it
    /// dropped.
    pub fn retain_counters(&mut self, destination: Option<Region>, keep: impl Fn(&Slot) -> bool) -> u64 {
        let mut dropped = Dropped { removed: &mut self.heap.removed, live: 0 };
        self.counters.rebuild(destination, |slot| {
            let is_live = self.now < slot.expires();
            (is_live && keep(slot)) || dropped.note(slot.key(), slot.marks(), is_live)
        });
        self.dirty |= !dropped.removed.is_empty();
        dropped.live
    }

    /// Keeps the live objects that `keep` accepts. Gives how many live ones it dropped.
    pub fn retain_objects(&mut self, keep: impl Fn(&Object) -> bool) -> u64 {
        let Heap { objects, removed, .. } = self.heap.deref_mut();
        let mut dropped = Dropped { removed, live: 0 };
        objects.retain(|object| {
            let is_live = self.now < object.state.expires();
            if !is_live || !keep(object) {
                return dropped.note(object.key, object.marks, is_live);
            }
            if let State::Set(set) = &mut object.state {
                set.advance(self.now);
            }
            true
        });
        self.dirty |= !dropped.removed.is_empty();
        dropped.live
    }
}

struct Dropped<'a> {
    removed: &'a mut Vec<Fingerprint>,
    live: u64,
}

impl Dropped<'_> {
    /// Always false, so that it can end a test of whether to keep the entry.
    fn note(&mut self, key: Fingerprint, marks: Marks, is_live: bool) -> bool {
        self.removed.extend(marks.outlives_removal(is_live).then_some(key));
        self.live += u64::from(is_live);
        false
    }
}
