//! Growing, shrinking, and what is dropped at `max_memory`.

use std::time::Instant;

use headgate::{Check, Entry, Limiter};

use crate::support::*;

const MIB: usize = 1 << 20;

fn limiter_of(clock: &TestClock, max_memory: usize) -> Limiter {
    clock.builder().max_memory(max_memory as u64).build().unwrap()
}

/// Waits for the store's own sweeps to bring it to `bytes`.
fn falls_to(limiter: &Limiter, bytes: usize) {
    let started = Instant::now();
    while limiter.memory_stats().bytes > bytes {
        assert!(started.elapsed() < secs(60), "{:?}", limiter.memory_stats());
        std::thread::sleep(ms(50));
    }
}

#[test]
fn no_count_is_lost_while_the_table_grows_and_shrinks() {
    let clock = TestClock::new();
    let limiter = limiter_of(&clock, 64 * MIB);
    let (brief, lasting) = (limiter.handle(limit("1/s")).unwrap(), limiter.handle(limit("1/d")).unwrap());
    let keys: Vec<_> = (0..300_000).map(|number| number.to_string()).collect();
    for (number, key) in keys.iter().enumerate() {
        assert!(brief.check(key).unwrap().allowed());
        assert!(!brief.check(&keys[number / 2]).unwrap().allowed());
        assert!(number % 100 > 0 || lasting.check(key).unwrap().allowed());
    }
    let stats = limiter.memory_stats();
    assert_eq!((stats.keys, stats.evictions), (303_000, 0));
    assert!(stats.bytes < 48 * stats.keys, "{stats:?}");

    clock.advance(secs(1));
    falls_to(&limiter, MIB);
    assert!(keys.iter().step_by(100).all(|key| !lasting.check(key).unwrap().allowed()));
}

#[test]
fn ten_million_one_off_keys_stay_under_the_ceiling_and_then_go() {
    let clock = TestClock::new();
    let limiter = limiter_of(&clock, 4 * MIB);
    let handle = limiter.handle(limit("1/h")).unwrap();
    let mut key = *b"00000000";
    for number in 0..10_000_000u32 {
        key.iter_mut().enumerate().for_each(|(place, digit)| *digit = b'a' + (number >> (4 * place) & 15) as u8);
        assert!(handle.check(str::from_utf8(&key).unwrap()).unwrap().allowed());
        assert!(number % 100_000 > 0 || limiter.memory_stats().bytes <= 4 * MIB);
    }
    let stats = limiter.memory_stats();
    assert_eq!(stats.keys as u64 + stats.evictions, 10_000_000);
    assert!(stats.keys > 90_000, "{stats:?}");
    clock.advance(HOUR);
    falls_to(&limiter, MIB / 16);
}

#[tokio::test]
async fn a_flood_frees_no_refused_key_and_costs_nobody_their_month() {
    for flood in ["window=10/15m", "1/d", "window=1000/month", "sliding=1/d", "concurrent=1 ttl=1d"] {
        let clock = TestClock::new();
        let limiter = limiter_of(&clock, MIB);
        let each =
            |text: &'static str| (0..50).map(move |number| Check::new(inline(text).key(format!("regular {number}"))));
        for check in each("1/d").chain(each("sliding=1/d")).chain(each("1/s")) {
            assert_eq!(admitted(&limiter, &check, 2).await, 1);
        }
        for check in each("window=1000/month") {
            assert_eq!(admitted(&limiter, &check, 2).await, 2);
        }
        let used_once = Check::new(inline("window=5/year"));
        assert_eq!(admitted(&limiter, &used_once, 1).await, 1);

        let one_off = inline(flood);
        for number in 0..60_000 {
            let check = Check::new(one_off.clone().key(number.to_string())).id("a receipt, too");
            assert!(limiter.check(&check).await.unwrap().allowed(), "{flood} locks new keys out");
        }
        let stats = limiter.memory_stats();
        assert!(stats.bytes <= MIB && stats.evictions > 30_000, "{flood}: {stats:?}");

        for check in each("1/d").chain(each("sliding=1/d")).chain(each("1/s")) {
            assert_eq!(admitted(&limiter, &check, 1).await, 0, "{flood}");
        }
        for check in each("window=1000/month") {
            assert_eq!(limiter.peek(&check).await.unwrap().limits()[0].used(), 2, "{flood}");
        }
        assert_eq!(limiter.peek(&used_once).await.unwrap().limits()[0].used(), 1, "{flood}");
        // Until its second use it is one of the flood, so the eviction that it sets off may take its first.
        assert!(admitted(&limiter, &Check::new(one_off.key("newcomer")), 2_000).await <= 1_001, "a new key is limited");
    }
}

#[tokio::test]
async fn expired_keys_go_before_any_live_one() {
    let clock = TestClock::new();
    let limiter = limiter_of(&clock, MIB);
    let handle = limiter.handle(limit("1/s")).unwrap();
    for number in 0..200_000 {
        assert!(handle.check(&number.to_string()).unwrap().allowed());
        clock.advance(std::time::Duration::from_micros(100));
    }
    assert_eq!(limiter.memory_stats().evictions, 0);
}

#[tokio::test]
async fn one_runaway_set_does_not_push_out_the_others() {
    let limiter = limiter_of(&TestClock::new(), MIB);
    let held = |number: usize| Check::new(inline("concurrent=1").key(number.to_string()));
    for number in 0..100 {
        assert_eq!(admitted(&limiter, &held(number), 1).await, 1);
    }
    let uncapped: Entry<'_> = inline("distinct=0");
    for number in 0..50_000 {
        assert_eq!(admitted(&limiter, &Check::new(uncapped.clone().member(number.to_string())), 1).await, 1);
    }
    assert!(limiter.memory_stats().bytes <= MIB);
    for number in 0..100 {
        assert_eq!(admitted(&limiter, &held(number), 1).await, 0);
    }
}
