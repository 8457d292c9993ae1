//! Truncated, altered, replayed, stale and oversized datagrams, and clocks that are off.

use std::collections::HashSet;
use std::time::SystemTime;

use headgate_core::{ApiKey, Operation, Quota, Quotas};
use headgate_proto::{Dropped, ErrorKind, MAX_SKEW, Responder};

use crate::world::{Link, World, counted, key_with, ms};

/// The datagram that carries a new check to each member, from a client whose clock says `wall`.
fn captured_at(world: &mut World, wall: SystemTime) -> Vec<Vec<u8>> {
    world.client.start(world.now(), wall, Operation::Check, &counted(), ()).unwrap();
    world.intercept().into_iter().map(|(_, datagram)| datagram).collect()
}

fn captured(world: &mut World) -> Vec<Vec<u8>> {
    captured_at(world, world.wall())
}

fn damaged(datagram: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let altered = (0..datagram.len() * 8).map(|bit| {
        let mut altered = datagram.to_vec();
        altered[bit / 8] ^= 1 << (bit % 8);
        altered
    });
    (0..datagram.len()).map(|length| datagram[..length].to_vec()).chain(altered).chain([[datagram, &[0]].concat()])
}

#[test]
fn a_damaged_datagram_has_no_effect_at_either_end() {
    let mut world = World::new(1);
    let request = captured(&mut world).remove(0);
    damaged(&request).for_each(|datagram| assert!(world.deliver(0, &datagram).is_err()));
    assert_eq!(world.deliver(0, &[&request[..], &[0; 1_200]].concat()), Err(Dropped::Oversized));
    assert_eq!(world.servers[0].responder.clients(), 0);

    let mut reply = world.deliver(0, &request).unwrap().remove(0);
    damaged(&reply).for_each(|mut datagram| assert!(world.client.handle_datagram(world.now(), &mut datagram).is_err()));
    assert_eq!(world.client.handle_datagram(world.now(), &mut request.clone()), Err(Dropped::Malformed));
    assert_eq!(world.deliver(0, &reply), Err(Dropped::Malformed));
    assert!(world.client.poll_completion().is_none());
    world.client.handle_datagram(world.now(), &mut reply).unwrap();
    assert!(world.client.poll_completion().unwrap().result.is_ok());
}

#[test]
fn another_key_opens_nothing() {
    let mut world = World::new(1);
    assert!(world.check(&counted()).0.allowed());
    world.servers[0].key = ApiKey::new(None, Quotas::UNLIMITED, [8; 32]).unwrap();
    let request = captured(&mut world).remove(0);
    assert_eq!(world.deliver(0, &request), Err(Dropped::Unauthentic));
}

#[test]
fn a_captured_datagram_never_charges_again_however_late() {
    let short = Quotas::UNLIMITED.with(Quota::LongestDedup, "100ms").unwrap();
    for (is_shared, quotas) in [(false, Quotas::UNLIMITED), (true, Quotas::UNLIMITED), (true, short)] {
        for (ahead, late) in [0, 10, 2_000].into_iter().flat_map(|ahead| (0..16).map(move |power| (ahead, 1 << power)))
        {
            let mut world = World::with(2, is_shared, |config| config.key = key_with(quotas));
            let wall = world.wall() + ms(ahead);
            let first = captured_at(&mut world, wall);
            world.client.handle_timeout(world.now() + ms(20));
            let replay = world.intercept().remove(0).1;
            let is_charged = world.deliver(0, &first[0]).is_ok();
            assert_eq!(is_charged, quotas != short || ahead <= 10);
            world.elapsed += ms(late);
            assert!(!is_charged || world.deliver(0, &first[0]).is_err());
            for datagram in [&first[0], &first[1], &replay] {
                (0..2).for_each(|member| drop(world.deliver(member, datagram)));
            }
            assert!(world.used(&counted()).iter().all(|used| *used <= 1), "{is_shared} {ahead} {late}");
        }
    }
}

#[test]
fn clocks_may_differ_by_the_stated_skew() {
    let mut world = World::new(1);
    let (ahead, behind) = (world.wall() + MAX_SKEW, world.wall() - MAX_SKEW - ms(60));
    let (early, stale) = (Some(Dropped::Early), Some(Dropped::Stale));
    for (wall, dropped) in [(ahead + ms(1), early), (behind - ms(1), stale), (ahead, None), (behind, None)] {
        let request = captured_at(&mut world, wall).remove(0);
        assert_eq!(world.deliver(0, &request).err(), dropped);
        assert_eq!(world.servers[0].responder.clients(), usize::from(dropped.is_none()));
    }
}

#[test]
fn a_restart_lets_no_earlier_request_in() {
    for ahead in [0, 1_500] {
        let mut world = World::new(1);
        let wall = world.wall() + ms(ahead);
        let request = captured_at(&mut world, wall).remove(0);
        world.deliver(0, &request).unwrap();
        world.elapsed += world.servers[0].responder.safe_to_restart_at().duration_since(world.wall()).unwrap();
        let wall = world.wall();
        world.servers[0].restart(wall);
        assert_eq!(world.deliver(0, &request), Err(Dropped::Stale));
        assert_eq!(world.check(&counted()).0.limits()[0].used(), 2);
    }
}

#[test]
fn a_server_that_started_on_a_wrong_clock_recovers() {
    let mut world = World::new(1);
    let wall = world.wall();
    world.servers[0].restart(wall + ms(3_600_000));
    world.links[0] = Link::taking(0);
    assert!(world.check(&counted()).0.allowed());
}

#[test]
fn a_policy_longer_than_the_servers_dedup_time_is_an_error() {
    let mut world = World::with(1, true, |config| config.policy = "custom unit=4s".parse().unwrap());
    let error = world.ask(Operation::Check, &counted()).0.unwrap_err();
    assert_eq!((error.kind(), world.servers[0].carried_out), (ErrorKind::Configuration, 0));
}

#[test]
fn no_two_replies_share_a_subkey_and_a_nonce() {
    let (mut world, mut seen) = (World::new(2), HashSet::new());
    for round in 0..12 {
        for (member, request) in captured(&mut world).iter().enumerate() {
            assert!(seen.insert(world.deliver(member, request).unwrap()[0][2..26].to_vec()));
        }
        // Long enough for a session to be forgotten.
        world.elapsed += ms(if round % 3 == 2 { 20_000 } else { 1 });
        let wall = world.wall();
        world.servers.iter_mut().filter(|_| round == 6).for_each(|server| server.restart(wall));
    }
}

#[test]
fn a_reply_counts_for_one_member_only() {
    let mut world = World::new(2);
    let requests = captured(&mut world);
    let reply = world.deliver(1, &requests[1]).unwrap().remove(0);
    (0..3).for_each(|_| world.client.handle_datagram(world.now(), &mut reply.clone()).unwrap());
    assert!(world.client.poll_completion().is_none());
    let mut oldest = world.deliver(0, &requests[0]).unwrap().remove(0);
    world.client.handle_datagram(world.now(), &mut oldest).unwrap();
    assert!(world.client.poll_completion().is_some());
}

#[test]
fn clients_are_bounded_and_none_is_forgotten_while_it_could_be_replayed() {
    let mut world = World::new(1);
    world.servers[0].config.max_clients_per_key = 2;
    world.servers[0].responder = Responder::new(world.servers[0].config.clone()).unwrap();
    let requests = [(); 3].map(|()| captured(&mut World::new(1)).remove(0));
    assert_eq!(
        requests.each_ref().map(|sent| world.deliver(0, sent).err()),
        [None, None, Some(Dropped::TooManyClients)]
    );
    world.elapsed += ms(2_000);
    assert_eq!(world.deliver(0, &requests[0]), Err(Dropped::Replayed));
    world.elapsed += ms(6_000);
    assert!(world.check(&counted()).0.allowed());
    assert_eq!(world.servers[0].responder.clients(), 1);
}
