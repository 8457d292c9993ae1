//! All the shards, and how a decision locks the ones that it needs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use headgate_core::time::Micros;
use headgate_core::{Counter, Effect, Entries, Fingerprint, Group, Meter, Outcome, Reading, Shape, State};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::arena::Arena;
use super::counters::{MIN_CAPACITY, home};
use super::marks::Marks;
use super::resize::Layout;
use super::shard::{Shard, ShardGuard, ShardLock, write_slot};
use super::slot::{Slot, shortened};
use crate::StoreError;
use crate::clock::Timeline;

/// No shard is much larger, which bounds the time that moving, sweeping or saving one can hold a check up.
const SHARD_BYTES: usize = 2 << 20;
/// From this many slots a shard, searches often run on past their first cache line, and that line is seldom cached.
const LARGE_CAPACITY: usize = 256;

pub(crate) struct Table {
    pub(super) shards: Box<[ShardLock]>,
    pub(super) arena: Arena,
    pub timeline: Timeline,
    pub(super) max_memory: usize,
    /// The capacity of every shard, except during a resize. It is good enough to prefetch by without a lock.
    pub(super) usual_capacity: AtomicU32,
    pub(super) is_resizing: AtomicBool,
    pub(super) layout: Mutex<Layout>,
    pub(super) usage: CachePadded<Usage>,
}

/// The figures that change under load, on a cache line of their own.
#[derive(Default)]
pub(super) struct Usage {
    pub table_bytes: AtomicUsize,
    pub object_bytes: AtomicUsize,
    pub evictions: AtomicU64,
    /// The next shard to look for objects to evict in.
    pub eviction_cursor: AtomicUsize,
}

impl Table {
    pub fn new(max_memory: usize, timeline: Timeline) -> Result<Self, StoreError> {
        let shard_count = (max_memory / SHARD_BYTES).next_power_of_two().clamp(16, 1 << 16);
        let arena = Arena::reserve(max_memory / size_of::<Slot>())
            .map_err(StoreError::system("reserve address space for max_memory"))?;
        // SAFETY: the regions lie end to end, and live in this table beside the arena. `move_next_shard` keeps it so.
        let shards =
            (0..shard_count).map(|index| ShardLock::new(unsafe { arena.region(index, MIN_CAPACITY) })).collect();
        let table = Self {
            shards,
            arena,
            timeline,
            max_memory,
            usual_capacity: AtomicU32::new(MIN_CAPACITY),
            is_resizing: AtomicBool::new(false),
            layout: Mutex::new(Layout::at_rest(MIN_CAPACITY)),
            usage: CachePadded::default(),
        };
        table.usage.table_bytes.store(table.bytes_at(MIN_CAPACITY), Relaxed);
        Ok(table)
    }

    #[inline(always)]
    pub(super) fn shard_of(&self, key: Fingerprint) -> usize {
        key.low as usize & (self.shards.len() - 1)
    }

    /// Starts fetching the slot of a counter, so that the wait overlaps other work.
    #[inline(always)]
    pub fn prefetch(&self, key: Fingerprint) {
        let capacity = self.usual_capacity.load(Relaxed) as usize;
        let position = self.shard_of(key) * capacity + home(key, capacity);
        self.arena.prefetch(position);
        if capacity > LARGE_CAPACITY {
            [2, 4].into_iter().for_each(|ahead| self.arena.prefetch(position + ahead));
        }
    }

    /// Checks and charges one counter. It is [`Table::apply`] for the commonest case, a key that is in the table.
    #[inline(always)]
    pub fn check_counter(&self, key: Fingerprint, meter: &Meter, cost: u64, now: Micros) -> Reading {
        let mut guard = self.shards[self.shard_of(key)].lock(now);
        let Shard { now, counters, dirty, heap } = &mut *guard;
        // An expired slot may stand for a counter that has moved to the heap.
        if let Some(slot) = counters.find(key).ok().filter(|slot| slot.expires() > 0 || heap.objects.len() == 0) {
            let (reading, changed) = meter.decide(Some(slot.counter()), *now, cost, true);
            if write_slot(slot, *now, changed, marks_for(meter, reading.must_wait())).is_ok() {
                *dirty |= changed.is_some();
                return reading;
            }
        }
        let now = *now;
        drop(guard);
        self.check_any_counter(key, meter, cost, now)
    }

    #[inline(never)]
    fn check_any_counter(&self, key: Fingerprint, meter: &Meter, cost: u64, now: Micros) -> Reading {
        self.with_shard(key, now, |shard| {
            let now = shard.now;
            shard.update_counter(shortened(key), marks_for(meter, false), |stored| {
                let (reading, changed) = meter.decide(stored, now, cost, true);
                (reading, changed, reading.must_wait())
            })
        })
    }

    /// Applies a group, at `now` or a little later.
    #[inline]
    pub fn apply(&self, group: &Group, now: Micros) -> Outcome {
        let stateful = group.steps.iter().filter(|step| !matches!(step.shape, Shape::Ceiling(_) | Shape::Closed));
        let keys = stateful.map(|step| step.key).chain(group.receipt.map(|receipt| receipt.key));
        let mut indexes: SmallVec<[u16; 72]> = keys.map(|key| self.shard_of(key) as u16).collect();
        // Every group locks in the same order, so none waits for another in a circle.
        indexes.sort_unstable();
        let mut locked = Locked { table: self, shards: SmallVec::new(), now };
        while let Err((full, needed)) = locked.lock_all(&indexes) {
            self.make_room(full, needed);
        }
        let now = locked.now;
        let outcome = headgate_core::apply(group, &mut locked, now);
        locked.unlock();
        outcome
    }

    /// Runs `work` on the shard of `key`, with room for one new counter.
    #[inline]
    pub(super) fn with_shard<R>(&self, key: Fingerprint, now: Micros, work: impl FnOnce(&mut Shard) -> R) -> R {
        let index = self.shard_of(key);
        let mut held = loop {
            match Held::new(self, index, now) {
                held if held.shard.counters.has_room_for(1) => break held,
                held => drop(held),
            }
            self.make_room(index, 1);
        };
        let result = work(&mut held.shard);
        held.unlock(self).run(self);
        result
    }

    /// Adds what a shard's objects have gained or lost to the total. Tells whether they gained.
    #[inline]
    pub(super) fn account(&self, shard: &mut Shard) -> bool {
        let growth = shard.heap.objects.take_growth();
        if growth != 0 {
            self.usage.object_bytes.fetch_add(growth as usize, Relaxed);
        }
        growth > 0
    }
}

#[inline(always)]
fn marks_for(meter: &Meter, refused: bool) -> u8 {
    let kind = if matches!(meter, Meter::Window { .. }) { Marks::WINDOW } else { 0 };
    if refused { kind | Marks::REFUSED } else { kind }
}

/// A shard that is locked for a decision.
struct Held<'a> {
    index: usize,
    shard: ShardGuard<'a>,
    counters_before: u32,
}

/// The upkeep that a decision has made due. It runs when no lock is held.
#[derive(Clone, Copy)]
struct Upkeep {
    index: usize,
    counters: bool,
    objects: bool,
}

impl<'a> Held<'a> {
    #[inline]
    fn new(table: &'a Table, index: usize, now: Micros) -> Self {
        let shard = table.shards[index].lock(now);
        Self { index, counters_before: shard.counters.len(), shard }
    }

    #[inline]
    fn unlock(mut self, table: &Table) -> Upkeep {
        let counters = self.shard.counters.len() > self.counters_before && table.is_due_for_room(&self.shard.counters);
        Upkeep { index: self.index, counters, objects: table.account(&mut self.shard) }
    }
}

impl Upkeep {
    #[inline]
    fn run(self, table: &Table) {
        if self.counters {
            table.make_room(self.index, 0);
        }
        if self.objects {
            table.bound_objects(self.index);
        }
    }
}

/// The shards of one group, in order.
struct Locked<'a> {
    table: &'a Table,
    shards: SmallVec<[Held<'a>; 8]>,
    now: Micros,
}

impl Locked<'_> {
    /// Locks the shard of each key. If one lacks room for its keys, it unlocks them all and names that one.
    #[inline]
    fn lock_all(&mut self, sorted_indexes: &[u16]) -> Result<(), (usize, usize)> {
        for keys in sorted_indexes.chunk_by(|first, second| first == second) {
            let held = Held::new(self.table, keys[0].into(), self.now);
            if !held.shard.counters.has_room_for(keys.len()) {
                self.shards.clear();
                return Err((held.index, keys.len()));
            }
            self.now = held.shard.now;
            self.shards.push(held);
        }
        self.shards.iter_mut().for_each(|held| held.shard.now = self.now);
        Ok(())
    }

    #[inline]
    fn unlock(&mut self) {
        let mut due = SmallVec::<[Upkeep; 8]>::new();
        while let Some(held) = self.shards.pop() {
            due.extend(Some(held.unlock(self.table)).filter(|upkeep| upkeep.counters || upkeep.objects));
        }
        due.iter().for_each(|upkeep| upkeep.run(self.table));
    }

    #[inline]
    fn shard(&mut self, key: Fingerprint) -> &mut Shard {
        let index = self.table.shard_of(key);
        let position = self.shards.partition_point(|held| held.index < index);
        &mut self.shards[position].shard
    }
}

impl Entries for Locked<'_> {
    #[inline]
    fn update_counter<R>(
        &mut self,
        key: Fingerprint,
        meter: &Meter,
        update: impl FnOnce(Option<Counter>) -> (R, Option<Counter>, bool),
    ) -> R {
        self.shard(key).update_counter(shortened(key), marks_for(meter, false), update)
    }

    #[inline]
    fn update<R>(&mut self, key: Fingerprint, update: impl FnOnce(&mut State) -> (R, Effect)) -> R {
        self.shard(key).update_object(shortened(key), 0, update)
    }
}
