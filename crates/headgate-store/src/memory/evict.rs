//! Staying under `max_memory`: expired entries go first, then those with the least to lose.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use headgate_core::time::Micros;

use super::objects::Object;
use super::shard::Shard;
use super::table::Table;

/// An eviction drops this fraction of the entries that it ranks, so that the ranking is paid for by many new keys.
const EVICTED_FRACTION: usize = 32;
/// Enough objects that the lowest of them are among the lowest of all.
const OBJECT_SAMPLE: usize = 1_024;

impl Table {
    /// The bytes that the counters may take beside the objects, or the other way round. Each leaves an eighth, so that
    /// a flood of one cannot shut the other out.
    pub(super) fn share_beside(&self, other: &AtomicUsize) -> usize {
        self.max_memory.saturating_sub(other.load(Relaxed).max(self.max_memory / 8))
    }

    /// Makes room in a shard that cannot grow.
    pub(super) fn evict_counters(&self, shard: &mut Shard) {
        let now = shard.now;
        let paces = &self.ground.paces;
        let bar = bar(shard.counters.iter().map(|cell| cell.read().loss(now, paces)).collect());
        let evicted = shard.retain_counters(shard.counters.capacity(), |slot| slot.loss(now, paces) > bar);
        self.usage.evictions.fetch_add(evicted, Relaxed);
    }

    /// Evicts objects while they take more than their share. They have just grown in the shard `grown`.
    #[inline]
    pub(super) fn bound_objects(&self, grown: usize) {
        while self.usage.object_bytes.load(Relaxed) > self.share_beside(&self.usage.table_bytes) {
            self.evict_objects(grown);
        }
    }

    /// Objects differ in size and a shard may have few, so they are ranked over as many shards as it takes.
    #[cold]
    fn evict_objects(&self, grown: usize) {
        let now = self.timeline.now();
        let oversized = self.share_beside(&self.usage.table_bytes) / 2;
        let loss = |object: &Object, now: Micros| {
            // One runaway set must not push out everybody else's.
            if object.bytes() < oversized { object.loss(now) } else { 0 }
        };
        let (mut sampled, mut losses) = (Vec::new(), Vec::new());
        let mut index = grown;
        while sampled.len() < 2 || (losses.len() < OBJECT_SAMPLE && sampled.len() <= self.shards.len()) {
            losses.extend(self.shards[index].lock(now).heap.objects.iter().map(|object| loss(object, now)));
            sampled.push(index);
            index = self.usage.eviction_cursor.fetch_add(1, Relaxed) % self.shards.len();
        }
        let bar = bar(losses);
        for index in sampled {
            let mut shard = self.shards[index].lock(now);
            let evicted = shard.retain_objects(|object| loss(object, now) > bar);
            self.usage.evictions.fetch_add(evicted, Relaxed);
            self.account(&mut shard);
        }
    }
}

/// The highest loss that is evicted. While there are entries with nothing to lose, only those go.
fn bar(mut losses: Vec<u64>) -> u64 {
    let position = losses.len() / EVICTED_FRACTION;
    let free = losses.iter().filter(|loss| **loss == 0).count();
    if losses.is_empty() || free > position / 4 { 0 } else { *losses.select_nth_unstable(position).1 }
}
