//! Checks of several limits, the operations besides check, and the kinds of limit that have members or samples.

use std::time::Duration;

use headgate::{Check, Entry, Error, MAX_COUNT, Reason};

use crate::support::*;

pub async fn a_check_is_all_or_nothing(rig: Rig) {
    let roomy = [inline("9/h"), inline("window=9/h"), inline("sliding=9/h"), inline("concurrent=9")];
    let check = all(roomy.clone()).and(inline("window=2/m")).and(inline("2/s"));
    assert_eq!(admitted(&rig, &check, 4).await, 2);
    let decision = rig.check(&check).await.unwrap();
    assert!(decision.limits().iter().map(|limit| limit.allowed()).eq([true, true, true, true, false, false]));
    assert_eq!(decision.retry_after(), Some(secs(60)));

    let too_big = all(roomy.clone()).and(inline("size=1KiB").cost(1_025));
    assert_eq!(rig.check(&too_big).await.unwrap().reason(), Some(Reason::TooLarge));
    for entry in &roomy {
        assert_eq!(rig.used(entry).await, 2);
    }
}

pub async fn the_same_limit_twice_adds_up(rig: Rig) {
    for text in ["5/h", "window=5/h", "sliding=5/h", "concurrent=5"] {
        let twice = |cost| all([inline(text).cost(cost), inline(text).cost(cost)]);
        assert_eq!(rig.check(&twice(3)).await.unwrap().reason(), Some(Reason::TooLarge), "{text}");
        assert_eq!(admitted(&rig, &twice(2), 2).await, 1, "{text}");
        assert_eq!(rig.used(&inline(text)).await, 4, "{text}");
    }
    let members = |names: [&'static str; 2]| all(names.map(|name| inline("distinct=2").member(name)));
    assert!(rig.check(&members(["a", "a"])).await.unwrap().allowed());
    assert!(!rig.check(&members(["b", "c"])).await.unwrap().allowed());
    assert!(rig.check(&members(["a", "c"])).await.unwrap().allowed());
}

pub async fn sixty_four_limits_are_one_check(rig: Rig) {
    let entry = |number: usize| inline(["2/h", "window=2/h", "sliding=2/h"][number % 3]).key(number.to_string());
    assert!(rig.ask(&entry(40)).await.allowed());
    assert_eq!(admitted(&rig, &all((0..64).map(entry)), 3).await, 1);
    assert_eq!((rig.used(&entry(0)).await, rig.used(&entry(40)).await, rig.used(&entry(63)).await), (1, 2, 1));
}

pub async fn a_batch_is_decided_in_order(rig: Rig) {
    let checks: Vec<_> = (0..1_000).map(|number| Check::new(inline("window=700/h").cost(1 + number % 2))).collect();
    let decisions = rig.check_batch(&checks).await.unwrap();
    let allowed = (0..1_000).filter(|number| decisions[*number].allowed());
    assert!(allowed.eq(0..=466));

    let series = ["a", "b", "c", "a"].map(|name| Check::new(inline("distinct=2").member(name)));
    let decisions = rig.check_batch(&series).await.unwrap();
    assert!(decisions.iter().map(|decision| decision.allowed()).eq([true, true, false, true]));
}

pub async fn a_mistake_charges_nothing(rig: Rig) {
    let good = Check::new(inline("9/h"));
    let mistakes = [
        (good.clone().and(Entry::named("nope")), "limits[1].name: unknown limit \"nope\"; the limits are ingest,"),
        (good.clone().and(inline("1/s").key("k".repeat(8_193))), "limits[1].key: is 8193 bytes long; the most is 8192"),
        (good.clone().and(inline("1/s").cost(MAX_COUNT + 1)), "limits[1].cost: is too large"),
        (good.clone().and(inline("distinct=5")), "limits[1].member: is required"),
        (good.clone().and(inline("1/s").member("m")), "limits[1].member: belongs to a concurrent or distinct limit"),
        (good.clone().and(inline("1/s").actual(2)), "limits[1].actual: belongs to a settle"),
        (good.clone().tenant("t".repeat(257)), "tenant: is 257 bytes long"),
        (good.clone().id(""), "id: is empty"),
        (all((0..65).map(|_| inline("9/h"))), "limits: has 65 entries"),
        (Check::default(), "limits: has 0 entries"),
    ];
    for (check, message) in mistakes {
        let Err(Error::Invalid(fault)) = rig.check(&check).await else { panic!("{message} was accepted") };
        assert!(fault.to_string().starts_with(message), "{fault}");
        let in_batch = rig.check_batch(&[good.clone(), check]).await.unwrap_err().to_string();
        assert!(in_batch.starts_with(&format!("checks[1].{message}")), "{in_batch}");
    }
    assert!(rig.check_batch(&vec![good.clone(); 1_001]).await.is_err());
    assert!(rig.release(&good).await.is_err());
    assert!(rig.report(&Check::new(inline("9/h").latency(ms(1)))).await.is_err());
    assert!(rig.settle(&Check::new(inline("window=9/h").actual(0))).await.is_err());
    assert_eq!(rig.used(&inline("9/h")).await, 0);
}

pub async fn a_refund_never_credits_a_later_window(rig: Rig) {
    for text in ["window=10/m", "sliding=10/m"] {
        let entry = inline(text).cost(8);
        let refund = |at_ms| Check::new(entry.clone().actual(3)).at_ms(at_ms);
        let first = rig.ask(&entry).await;
        rig.clock.advance(secs(60));
        let second = rig.ask(&entry).await;
        rig.clock.advance(secs(5));
        rig.settle(&refund(first.at_ms())).await.unwrap();
        assert_eq!(rig.used(&entry).await, 8, "{text}");
        rig.settle(&refund(second.at_ms())).await.unwrap();
        assert_eq!(rig.used(&entry).await, 3, "{text}");
    }
}

pub async fn a_refund_stops_at_full_and_an_overrun_goes_into_debt(rig: Rig) {
    let entry = inline("10/10s");
    assert!(rig.ask(&entry.clone().cost(8)).await.allowed());
    rig.clock.advance(secs(6));
    rig.settle(&Check::new(entry.clone().cost(8).actual(0))).await.unwrap();
    assert_eq!(rig.admitted(&entry, 12).await, 10);

    rig.settle(&Check::new(entry.clone().actual(6))).await.unwrap();
    let decision = rig.ask(&entry).await;
    let status = &decision.limits()[0];
    assert_eq!((status.used(), status.remaining(), decision.retry_after()), (15, Some(0), Some(secs(6))));
}

pub async fn concurrent_slots_are_held_renewed_and_freed(rig: Rig) {
    let slots = inline("concurrent=2 ttl=30s");
    let generated = rig.ask(&slots).await.limits()[0].member().unwrap().to_owned();
    assert_eq!(rig.admitted(&slots.clone().member("job"), 3).await, 3);
    assert_eq!(rig.ask(&slots).await.retry_after(), Some(secs(30)));
    rig.release(&Check::new(slots.clone().member(generated))).await.unwrap();
    assert_eq!(rig.admitted(&slots, 2).await, 1);

    rig.clock.advance(secs(20));
    assert!(rig.ask(&slots.clone().member("job")).await.allowed());
    rig.clock.advance(secs(20));
    assert_eq!(rig.used(&slots).await, 1, "only the hold that was renewed is left");
    rig.settle(&Check::new(slots.clone().member("job"))).await.unwrap();
    assert_eq!(rig.used(&slots).await, 0);
}

pub async fn a_full_set_keeps_known_members_flowing(rig: Rig) {
    rig.define("series", "distinct=3 ttl=1h");
    let series = |name| Entry::named("series").member(name);
    for name in ["a", "b", "c"] {
        assert_eq!(rig.ask(&series(name)).await.limits()[0].frozen(), Some(name == "c"));
        rig.clock.advance(secs(60));
    }
    assert_eq!(rig.ask(&series("d")).await.retry_after(), Some(HOUR - secs(180)));
    rig.define("series", "distinct=1 ttl=1h");
    assert!(rig.ask(&series("a")).await.allowed());
    assert_eq!(rig.ask(&series("d")).await.retry_after(), Some(HOUR));
    rig.reset(&Check::new(Entry::named("series"))).await.unwrap();
    assert!(rig.ask(&series("d")).await.allowed());
}

async fn report(rig: &Rig, guard: &Entry<'_>, latency: Duration, times: usize) {
    for _ in 0..times {
        rig.report(&Check::new(guard.clone().latency(latency))).await.unwrap();
    }
}

pub async fn a_latency_guard_probes_and_clears(rig: Rig) {
    let guard = inline("latency=200ms");
    report(&rig, &guard, ms(500), 7).await;
    assert!(rig.ask(&guard).await.allowed(), "there are too few samples");
    report(&rig, &guard, ms(500), 30).await;
    assert!(rig.ask(&inline("latency=600ms")).await.allowed());
    assert_eq!(rig.ask(&inline("latency=400ms")).await.limits()[0].used(), 500, "guards share a tracker");

    assert_eq!(rig.ask(&guard).await.retry_after(), Some(secs(1)));
    for _ in 0..2 {
        rig.clock.advance(secs(1));
        assert_eq!(rig.admitted(&guard, 3).await, 1);
    }
    report(&rig, &guard, ms(10), 7).await;
    assert!(!rig.ask(&guard).await.allowed());
    report(&rig, &guard, ms(10), 1).await;
    report(&rig, &guard, ms(500), 1).await;
    assert_eq!(rig.admitted(&guard, 3).await, 3);

    report(&rig, &guard, ms(500), 30).await;
    assert!(!rig.ask(&guard).await.allowed());
    rig.clock.advance(secs(30));
    assert_eq!(rig.admitted(&guard, 3).await, 3);
}

pub async fn a_probe_is_kept_when_another_limit_refuses(rig: Rig) {
    let (guard, hourly) = (inline("latency=200ms"), inline("1/h"));
    report(&rig, &guard, ms(500), 8).await;
    assert_eq!(admitted(&rig, &all([guard.clone(), hourly.clone()]), 1).await, 0);
    assert_eq!(rig.admitted(&hourly, 2).await, 1);
    rig.clock.advance(secs(1));
    assert_eq!(admitted(&rig, &all([guard.clone(), hourly]), 1).await, 0);
    assert_eq!(rig.admitted(&guard, 2).await, 1);
}

pub async fn an_id_takes_effect_once(rig: Rig) {
    let (window, slots) = (inline("window=9/h"), inline("concurrent=9"));
    let check = all([window.clone().cost(2), slots.clone()]).id("order-7");
    let first = rig.check(&check).await.unwrap();
    rig.clock.advance(secs(9));
    assert_eq!(rig.replica().await.check(&check).await.unwrap(), first);
    assert_eq!((rig.used(&window).await, rig.used(&slots).await), (2, 1));

    let overrun = Check::new(window.clone().cost(2).actual(3)).id("order-7");
    for _ in 0..2 {
        rig.settle(&overrun).await.unwrap();
    }
    assert_eq!(rig.used(&window).await, 3);
    assert_eq!(rig.check(&check.clone().tenant("other")).await.unwrap().limits()[0].used(), 2);

    rig.clock.advance(secs(1));
    let later = rig.check(&check).await.unwrap();
    assert_eq!((later.limits()[0].used(), later.limits()[1].used()), (5, 2));
}

pub async fn a_hold_is_renewed_and_released(rig: Rig) {
    let slot = inline("concurrent=1 ttl=90ms");
    let check = Check::new(slot.clone());
    let renewed = async || {
        while rig.peek(&check).await.unwrap().limits()[0].reset() != ms(90) {
            tokio::time::sleep(ms(5)).await;
        }
    };
    let hold = rig.hold(&check, Duration::ZERO).await.unwrap();
    for _ in 0..3 {
        rig.clock.advance(ms(60));
        tokio::time::timeout(secs(30), renewed()).await.unwrap();
    }
    assert!(matches!(rig.hold(&check, Duration::ZERO).await, Err(Error::Refused(_))));
    assert!(!hold.is_lost());
    drop(hold);

    let next = rig.replica().await.hold(&check, secs(30)).await.unwrap();
    rig.reset(&check).await.unwrap();
    while !next.is_lost() {
        tokio::time::sleep(ms(5)).await;
    }
    assert_eq!(rig.used(&slot).await, 0, "a renewal takes no slot back");
    next.release().await.unwrap();
}

pub async fn a_handle_shares_counts_and_follows_changes(rig: Rig) {
    rig.define("api", "4/h");
    let handle = rig.handle("api").unwrap();
    assert!(rig.ask(&Entry::named("api").key("k")).await.allowed());
    assert_eq!(handle.check("k").unwrap().remaining(), Some(2));
    assert_eq!(handle.check_async("k", 1).await.unwrap().remaining(), Some(1));
    let verdicts = handle.check_batch(&["k", "k", "other"], 1).unwrap();
    assert!(verdicts.iter().map(|verdict| verdict.retry_after().unwrap().as_secs()).eq([0, 900, 0]));
    assert_eq!(rig.used(&Entry::named("api").key("k")).await, 4);
    assert!(rig.handle_for("acme", "api").unwrap().check("k").unwrap().allowed());

    assert!(handle.check_batch(&["fresh", &"k".repeat(9_000)], 1).is_err());
    assert_eq!(handle.check_cost("fresh", 5).unwrap().reason(), Some(Reason::TooLarge));
    assert!(handle.check_cost("fresh", 4).unwrap().allowed());

    rig.define("api", "window=1/m align=calendar");
    for _ in 0..4 {
        assert_eq!([(); 2].map(|()| handle.check("k").unwrap().allowed()), [true, false]);
        rig.clock.advance(secs(60));
    }
    rig.define("api", "concurrent=1");
    assert!(handle.check("k").is_err());
    assert!(handle.check_member("k", "job").unwrap().allowed());
}
