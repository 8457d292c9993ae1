//! Exactness when threads race each other, and the table's own upkeep.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use headgate::{Check, Limiter};

use crate::support::*;

fn allows(limiter: &Limiter, check: &Check<'_>) -> bool {
    pollster::block_on(limiter.check(check)).unwrap().allowed()
}

#[test]
fn overlapping_checks_admit_exactly_the_limit() {
    const KEYS: usize = 6;
    let limiter = TestClock::new().builder().build().unwrap();
    let entry = |key: usize| inline(["3000/d", "window=3000/d", "sliding=3000/d"][key % 3]).key(key.to_string());
    let charged = [(); KEYS].map(|()| AtomicU64::new(0));
    thread::scope(|scope| {
        for seed in 0..8 {
            let (limiter, charged) = (&limiter, &charged);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..4_000 {
                    let count = random.usize(1..=3);
                    let mut keys = random.choose_multiple(0..KEYS, count);
                    random.shuffle(&mut keys);
                    if allows(limiter, &all(keys.iter().map(|key| entry(*key)))) {
                        keys.iter().for_each(|key| _ = charged[*key].fetch_add(1, Relaxed));
                    }
                }
            });
        }
    });
    assert_eq!(charged.map(AtomicU64::into_inner), [3_000; KEYS]);
}

/// Handles take no lock, so they race checks that do, the growth of the table, and the journal.
#[test]
fn handles_admit_exactly_the_limit_while_the_table_moves() {
    const KEYS: usize = 16;
    const LIMIT: u64 = 20_000;
    let directory = tempfile::tempdir().unwrap();
    let builder = TestClock::new().builder().max_memory(16 << 20).data_dir(directory.path());
    let limiter = builder.build().unwrap();
    let hot = limit("20_000/d");
    let handle = limiter.handle(hot).unwrap();
    let keys: [String; KEYS] = std::array::from_fn(|number| number.to_string());
    let (admitted, is_over) = ([(); KEYS].map(|()| AtomicU64::new(0)), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut fresh = (0..).map(|number| format!("fresh {number}")).take_while(|_| !is_over.load(Relaxed));
            assert!(fresh.all(|key| handle.check(&key).unwrap().allowed()));
        });
        let racers = [0, 1, 2, 3, 4].map(|racer| {
            let (limiter, handle, keys, admitted) = (&limiter, &handle, &keys, &admitted);
            scope.spawn(move || {
                for _ in 0..LIMIT / 4 {
                    let verdicts: Vec<bool> = match racer {
                        0 => keys
                            .iter()
                            .map(|key| allows(limiter, &Check::new(headgate::Entry::inline(hot).key(key))))
                            .collect(),
                        1 | 2 => handle.check_batch(keys, 1).unwrap().iter().map(|verdict| verdict.allowed()).collect(),
                        _ => keys.iter().map(|key| handle.check(key).unwrap().allowed()).collect(),
                    };
                    admitted
                        .iter()
                        .zip(verdicts)
                        .for_each(|(count, allowed)| _ = count.fetch_add(allowed.into(), Relaxed));
                }
            })
        });
        let results = racers.map(|racer| racer.join());
        is_over.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
    assert_eq!(admitted.map(AtomicU64::into_inner), [LIMIT; KEYS]);
}

/// Threads read the clock before they lock, so their readings arrive out of order.
#[test]
fn racing_on_the_real_clock_refills_no_span_twice() {
    let limiter = Limiter::new();
    let rate = limit("10_000/s burst=1_000");
    let (handle, check) = (limiter.handle(rate).unwrap(), Check::new(headgate::Entry::inline(rate)));
    let (admitted, started) = (AtomicU64::new(0), Instant::now());
    thread::scope(|scope| {
        for racer in 0..6 {
            let (limiter, handle, check, admitted) = (&limiter, &handle, &check, &admitted);
            scope.spawn(move || {
                while started.elapsed() < Duration::from_millis(400) {
                    let allowed =
                        if racer % 2 == 0 { handle.check("").unwrap().allowed() } else { allows(limiter, check) };
                    admitted.fetch_add(allowed.into(), Relaxed);
                }
            });
        }
    });
    let most = 1_000 + started.elapsed().as_micros() as u64 / 100 + 1;
    assert!((1_000..=most).contains(&admitted.load(Relaxed)), "{admitted:?} admitted, of at most {most}");
}
