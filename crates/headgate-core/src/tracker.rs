//! Recent latencies of one key, and the guards that read them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::time::{MILLISECOND, Micros, SECOND};
use crate::{LatencyGuard, Reading};

const PROBE_INTERVAL: Micros = SECOND;
/// Guards with different thresholds probe on their own. Past this many they share the turn of the first.
const MAX_PROBING_GUARDS: usize = 8;

/// The stored state of a latency limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    samples: VecDeque<Sample>,
    probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    latency: Micros,
    expires: Micros,
}

/// When a guard that is refusing next lets one check through.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Probe {
    threshold: Micros,
    due: Micros,
}

impl Tracker {
    /// When the last sample expires, or 0 if there is none.
    pub fn expires(&self) -> Micros {
        self.samples.back().map_or(0, |sample| sample.expires)
    }

    /// The bytes held on the heap.
    pub fn heap_bytes(&self) -> usize {
        self.samples.capacity() * size_of::<Sample>() + self.probes.capacity() * size_of::<Probe>()
    }

    pub(crate) fn report(&mut self, guard: &LatencyGuard, latency: Micros, now: Micros) {
        self.samples.retain(|sample| now < sample.expires);
        self.samples.drain(..(self.samples.len() + 1).saturating_sub(guard.max_samples.into()));
        self.samples.push_back(Sample { latency, expires: now + guard.ttl });
        // Under a ttl that has been lowered, no sample outlasts the newest.
        self.samples.iter_mut().for_each(|sample| sample.expires = sample.expires.min(now + guard.ttl));
    }

    /// What the guard says at `now`, and whether it is refusing all but probes.
    pub(crate) fn read(&self, guard: &LatencyGuard, now: Micros) -> (Reading, bool) {
        let mut latencies = self.counted(guard, now);
        let seen = match latencies.len() {
            0 => 0,
            count => *latencies.select_nth_unstable(guard.rank(count) - 1).1,
        };
        let tripped = latencies.len() >= guard.min_samples.into() && seen >= guard.threshold;
        let wait = match self.probe(guard) {
            _ if !tripped => 0,
            Some(position) => self.probes[position].due.saturating_sub(now).min(PROBE_INTERVAL),
            None => PROBE_INTERVAL,
        };
        let reading = Reading {
            fits: wait == 0,
            capacity: guard.threshold.div_ceil(MILLISECOND),
            used: seen / MILLISECOND,
            whole_in: if tripped { self.expires() - now } else { 0 },
            fits_in: wait,
        };
        (reading, tripped)
    }

    /// Notes that a check has read the guard, and `took_probe` if it passed while the guard was tripped. Tells whether
    /// that changed anything.
    pub(crate) fn note_check(&mut self, guard: &LatencyGuard, tripped: bool, took_probe: bool, now: Micros) -> bool {
        let next = Probe { threshold: guard.threshold, due: now + PROBE_INTERVAL };
        match self.probe(guard) {
            None if tripped => self.probes.push(next),
            Some(position) if tripped && took_probe => self.probes[position].due = next.due,
            Some(position) if !tripped && self.probes[position].threshold == guard.threshold => {
                self.probes.remove(position);
            }
            _ => return false,
        }
        true
    }

    fn probe(&self, guard: &LatencyGuard) -> Option<usize> {
        let own = self.probes.iter().position(|probe| probe.threshold == guard.threshold);
        own.or((self.probes.len() == MAX_PROBING_GUARDS).then_some(0))
    }

    /// The latencies that count for `guard`: a run of good ones that cleared it puts those before the run aside.
    fn counted(&self, guard: &LatencyGuard, now: Micros) -> SmallVec<[Micros; 128]> {
        let newest = self.samples.iter().skip(self.samples.len().saturating_sub(guard.max_samples.into()));
        let needed_run = usize::from(guard.min_samples);
        let mut latencies = SmallVec::new();
        let (mut good, mut run, mut was_tripped) = (0, 0, false);
        for sample in newest.filter(|sample| now < sample.expires) {
            latencies.push(sample.latency);
            let is_good = sample.latency < guard.threshold;
            good += usize::from(is_good);
            run = if is_good { run + 1 } else { 0 };
            if was_tripped && run >= needed_run {
                latencies.drain(..latencies.len() - run);
                good = run;
            }
            was_tripped = latencies.len() >= needed_run && good < guard.rank(latencies.len());
        }
        latencies
    }
}

impl LatencyGuard {
    /// The place, from 1, of the guard's percentile among `count` sorted samples.
    fn rank(&self, count: usize) -> usize {
        (count * self.percentile as usize).div_ceil(100_000)
    }
}
