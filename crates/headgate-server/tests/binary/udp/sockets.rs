//! Addresses and ports.

use std::net::SocketAddr;

use super::{Wire, address_of, key, member, member_on};
use crate::support::{Home, Server, eventually};

#[test]
fn it_is_off_unless_set() {
    assert!(Server::start("").await_log("listening").get("udp").is_none());
}

#[test]
fn a_reply_leaves_from_the_address_that_was_asked() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let server = member_on(wildcard, "");
        for (count, last) in (1..).zip([1, 2, 77]) {
            let asked = SocketAddr::from(([127, 0, 0, last], address_of(&server).port()));
            assert_eq!(Wire::new(key(0), asked).exchange(1), [count]);
        }
    }
}

#[test]
fn a_second_server_cannot_join_the_port() {
    let server = member("threads = 2");
    let config = format!("[server]\nthreads = 2\nhttp = '127.0.0.1:0'\nudp = '{}'", address_of(&server));
    Home::new(&config).run("serve").assert_error("server.udp: cannot listen on");
}

#[test]
fn a_client_on_a_crowded_socket_is_asked_to_move() {
    let server = member("threads = 4");
    // Two of five must share one of four sockets.
    let mut wires = [(); 5].map(|()| Wire::new(key(0), address_of(&server)));
    eventually("a request to change port", || {
        wires.iter_mut().for_each(|wire| assert_eq!(wire.exchange(20).len(), 20));
        wires.iter().any(|wire| wire.machine.should_change_port()).then_some(())
    });
}
