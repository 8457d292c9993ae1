//! Seeded runs over a network that loses, delays, duplicates and reorders.

use std::collections::HashSet;

use headgate_core::Check;
use headgate_proto::ErrorKind;

use crate::world::{Link, World, inline, ms};

#[test]
fn every_request_ends_once_and_is_charged_at_most_once() {
    let check = |number: usize| Check::new(inline("window=9/d").key(number.to_string()));
    for seed in 0..24 {
        let is_shared = seed % 2 == 0;
        let mut world = World::with(3, is_shared, |_| {});
        world.random.seed(seed);
        let jitter_ms = [5, 30, 300][seed as usize % 3];
        world.links.fill(Link { delay: ms(0), jitter_ms, loss: 0.2, duplication: 0.2 });
        let (mut handles, mut cancelled) = (Vec::new(), HashSet::new());
        for number in 0..200 {
            handles.push(world.start(&check(number)));
            let (pause, victim) = (world.random.u64(..4), handles[world.random.usize(..=number)]);
            if pause > 0 {
                world.run_for(ms(pause));
            }
            cancelled.extend(world.client.cancel(world.now(), victim).map(|()| victim));
            if number == 100 {
                let wall = world.wall() + ms(1);
                world.servers[0].restart(wall);
            }
        }
        world.run_for(ms(60));
        assert_eq!((world.client.in_flight(), world.completions.len() + cancelled.len()), (0, 200), "seed {seed}");
        world.run_for(ms(5_000));

        let mut answered = 0;
        for (number, handle) in handles.iter().enumerate() {
            let used = world.used(&check(number));
            assert!(used.iter().all(|used| *used <= 1), "seed {seed}");
            match world.completions.iter().find(|done| done.handle == *handle).map(|done| &done.result) {
                Some(Ok(answer)) => {
                    assert!(answer.decision().unwrap().limits()[0].used() == 1 && used.contains(&1), "seed {seed}");
                    answered += 1;
                }
                Some(Err(error)) => assert_eq!(error.kind(), ErrorKind::Timeout),
                None => assert!(cancelled.contains(handle), "seed {seed}"),
            }
        }
        assert!(jitter_ms > 5 || answered + cancelled.len() >= 195, "seed {seed}: {answered}");
    }
}
