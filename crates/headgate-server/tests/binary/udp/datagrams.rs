//! Datagrams that must charge nothing.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::{Wire, address_of, counted, key, member};
use crate::support::eventually;

#[test]
fn bad_datagrams_are_dropped_and_counted_with_no_reply() {
    let mut server = member("");
    let (mut wire, now, minute) = (Wire::new(key(0), address_of(&server)), SystemTime::now(), Duration::from_secs(60));
    let good = wire.seal(now, 1);
    wire.send(&good);
    assert_eq!(wire.receive(), [1]);

    let altered = |at: usize| {
        let mut datagram = good.clone();
        datagram[at] ^= 2;
        datagram
    };
    let bad = [
        ("malformed", Vec::new()),
        ("malformed", good[..30].into()),
        ("unauthentic", good[..good.len() - 1].into()),
        ("unauthentic", altered(20)),
        ("unauthentic", altered(50)),
        ("version", altered(0)),
        ("replayed", good.clone()),
        ("stale", wire.seal(now - minute, 1)),
        ("early", wire.seal(now + minute, 1)),
        ("oversized", [&good[..], &[0; 1_200]].concat()),
        ("oversized", [&good[..], &[0; 60_000]].concat()),
    ];
    let mut expected = BTreeMap::new();
    for (count, (cause, datagram)) in (2..).zip(bad) {
        wire.send(&datagram);
        // One socket answers in order, so a reply to the bad one would come first.
        assert_eq!(wire.exchange(1), [count], "{cause}");
        *expected.entry(cause.to_owned()).or_insert(0) += 1;
    }
    assert_eq!(server.stop(Signal::TERM), Some(0));
    let totals = server.logged("dropped in all").into_iter();
    let totals = totals.map(|line| (line["cause"].as_str().unwrap().to_owned(), line["total"].as_u64().unwrap()));
    assert_eq!(totals.collect::<BTreeMap<_, _>>(), expected);
    assert_eq!(server.logged("a datagram was dropped").len(), expected.len());
}

#[test]
fn a_datagram_from_a_clock_that_is_ahead_is_not_charged_again_after_a_restart() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut server = member("");
        let mut wire = Wire::new(key(0), address_of(&server));
        let captured = wire.seal(SystemTime::now() + Duration::from_millis(1_900), 1);
        wire.send(&captured);
        assert_eq!(wire.receive(), [1]);
        server.stop(signal);

        let server = server.successor();
        let saved = counted(&server);
        Wire::new(key(0), address_of(&server)).send(&captured);
        assert_eq!(server.await_log("a datagram was dropped")["cause"], "stale");
        assert_eq!(counted(&server), saved);
        assert_eq!(server.logged("did not stop cleanly").len(), usize::from(signal == Signal::KILL));

        let mut wire = Wire::new(key(0), address_of(&server));
        eventually("fresh requests to be let in", || {
            let datagram = wire.seal(SystemTime::now(), 1);
            wire.send(&datagram);
            (counted(&server) > saved).then_some(())
        });
    }
}
