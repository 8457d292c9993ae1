//! Time per check.

use std::hash::RandomState;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Bucket, Contender, governor, headgate, key};
use crate::table::{Row, Samples, Table, Unit};

const ROUNDS: usize = 5;
const CHECKS_PER_ROUND: usize = 1 << 20;
const BATCH: usize = 32;

pub fn small_key_sets(table: &mut Table) -> Result<()> {
    for (name, keys) in [("1 key", 1), ("10,000 keys", 10_000)] {
        for (outcome, bucket) in [("admitted", Bucket::DEEP), ("refused", Bucket::SPENT)] {
            let admits_all = outcome == "admitted";
            let race = Race::run(keys, bucket, admits_all, 1)?;
            race.report(table, &format!("Handle, {name}, {outcome}"), [Some(2.0), None]);
        }
    }
    Race::run(10_000, Bucket::DEEP, true, 2)?.report(table, "Handle, 10,000 keys, two threads", [Some(2.0), None]);
    Ok(())
}

pub fn large_key_sets(table: &mut Table) -> Result<()> {
    for (name, keys) in [("1 million keys", 1_000_000), ("10 million keys", 10_000_000)] {
        let race = Race::run(keys, Bucket::SLOW, true, 1)?;
        race.report(table, &format!("Handle, {name}"), [Some(4.0), Some(2.0)]);
        table.add(Row {
            what: &format!("Handle, {name}, batches of {BATCH}"),
            unit: Unit::Cost("ns"),
            headgate: &race.batched,
            baseline_name: "governor",
            baseline: &race.governor,
            target: Some(15.0),
        });
    }
    Race::run(1_000_000, Bucket::SLOW, true, 2)?.report(
        table,
        "Handle, 1 million keys, two threads",
        [Some(2.0), None],
    );
    Ok(())
}

/// Nanoseconds per check, on each thread.
#[derive(Default)]
struct Race {
    single: Samples,
    batched: Samples,
    governor: Samples,
    governor_ahash: Samples,
}

impl Race {
    fn run(keys: usize, bucket: Bucket, admits_all: bool, threads: u64) -> Result<Self> {
        let (handle, sip) = (headgate(bucket)?, governor::<RandomState>(bucket)?);
        let ahash = governor::<ahash::RandomState>(bucket)?;
        // One at a time, so that no limiter's memory is spread among another's.
        for contender in [&handle as &dyn Contender, &sip, &ahash] {
            let warm_up = if admits_all { 1 } else { bucket.burst };
            (0..keys).map(key).for_each(|key| (0..warm_up).for_each(|_| _ = contender.admits(&key)));
        }
        // Keys are drawn at random beforehand and read in order, as a server has just read the key that it checks.
        let length = (keys * 4).next_power_of_two().clamp(BATCH, CHECKS_PER_ROUND);
        let draw = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            (0..length).map(|_| key(random.usize(..keys))).collect::<Vec<_>>()
        };
        let mut race = Self::default();
        for round in 0..ROUNDS as u64 {
            // Each race gets its own draw, or it would find the keys of the one before in the cache.
            let time = |turn: u64, samples: &mut Samples, admitted: &(dyn Fn(&[String]) -> usize + Sync)| {
                let traffic: Vec<_> = (0..threads).map(|thread| draw((round * 4 + turn) * threads + thread)).collect();
                let (nanos, share) = time_checks(&traffic, admitted);
                samples.0.push(nanos);
                ensure!(if admits_all { share == 1.0 } else { share < 0.1 }, "{share} of the checks were admitted");
                Ok(())
            };
            time(0, &mut race.single, &|keys| count_admitted(&handle, keys))?;
            time(1, &mut race.governor, &|keys| count_admitted(&sip, keys))?;
            time(2, &mut race.governor_ahash, &|keys| count_admitted(&ahash, keys))?;
            time(3, &mut race.batched, &|keys| {
                let mut admitted = 0;
                for batch in keys.chunks(BATCH) {
                    let answered = handle.check_each(batch, 1, |verdict| admitted += usize::from(verdict.allowed()));
                    answered.expect("the keys are valid");
                }
                admitted
            })?;
        }
        Ok(race)
    }

    fn report(&self, table: &mut Table, what: &str, targets: [Option<f64>; 2]) {
        let baselines = [("governor", &self.governor), ("governor with ahash", &self.governor_ahash)];
        for ((baseline_name, baseline), target) in baselines.into_iter().zip(targets) {
            table.add(Row { what, unit: Unit::Cost("ns"), headgate: &self.single, baseline_name, baseline, target });
        }
    }
}

#[inline(never)]
fn count_admitted(contender: &impl Contender, keys: &[String]) -> usize {
    keys.iter().filter(|key| contender.admits(key)).count()
}

/// Runs a thread for each list of keys. Gives the nanoseconds per check on each, and the share that was admitted.
fn time_checks(traffic: &[Vec<String>], admitted: &(dyn Fn(&[String]) -> usize + Sync)) -> (f64, f64) {
    let start = std::sync::Barrier::new(traffic.len());
    let run = |keys: &Vec<String>| {
        start.wait();
        let started = Instant::now();
        let admitted: usize = (0..CHECKS_PER_ROUND / keys.len()).map(|_| admitted(keys)).sum();
        (started.elapsed().as_nanos() as f64, admitted as f64)
    };
    let (nanos, admitted) = std::thread::scope(|scope| {
        let threads: Vec<_> = traffic.iter().map(|keys| scope.spawn(move || run(keys))).collect();
        let results = threads.into_iter().map(|thread| thread.join().expect("a check panicked"));
        results.fold((0.0, 0.0), |sum, result| (sum.0 + result.0, sum.1 + result.1))
    });
    let checks = (CHECKS_PER_ROUND * traffic.len()) as f64;
    (nanos / checks, admitted / checks)
}
