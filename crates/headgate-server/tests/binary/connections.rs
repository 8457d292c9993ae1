use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;

use crate::support::{Client, Home, Server, eventually, post_request};

const HEAD: &str = "POST /v1/batch HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n";

/// Repeats `bytes` until the server closes the connection.
fn send_until_closed(client: &Client, bytes: &str) {
    let error = eventually("the connection to close", || client.send(bytes).err());
    assert!(matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{error}");
}

fn assert_serves_beside_a_crowd(server: &Server, warning: &str) {
    let mut crowd: Vec<_> = (0..100).map(|_| server.connect()).collect();
    // Those that gave way already cannot send.
    crowd.iter().step_by(2).for_each(|client| _ = client.send(HEAD));
    assert_eq!(server.check(&json!({"name": "requests"})).status, 200);
    crowd[1].assert_closed();
    assert_eq!(server.logged(warning).len(), 1);
}

#[test]
fn a_request_that_stalls_or_trickles_is_closed() {
    let server = Server::start("server.request_timeout = '200ms'");
    let mut idle = server.connect();
    assert_eq!(idle.get("/healthz").status, 200);
    let mut stalled = ["", "POST /v1/ch", HEAD].map(|start| {
        let client = server.connect();
        client.send(start).unwrap();
        client
    });
    for start in ["POST /v1/check HTTP/1.1\r\nSlow: ", HEAD] {
        let client = server.connect();
        client.send(start).unwrap();
        send_until_closed(&client, "a");
    }
    stalled.iter_mut().for_each(Client::assert_closed);
    assert_eq!(idle.get("/healthz").status, 200);
}

#[test]
fn an_idle_connection_is_closed() {
    let server = Server::start("server = { idle_timeout = '100ms', request_timeout = '1h' }");
    let mut client = server.connect();
    assert_eq!(client.get("/healthz").status, 200);
    client.assert_closed();
}

#[test]
fn a_client_that_reads_no_answers_is_closed() {
    let server = Server::start("server = { idle_timeout = '1h', request_timeout = '200ms' }");
    send_until_closed(&server.connect(), &"GET /openapi.json HTTP/1.1\r\n\r\n".repeat(1_000));
}

#[test]
fn a_client_that_never_closes_after_its_last_answer_is_closed() {
    let server = Server::start("server = { idle_timeout = '1h', request_timeout = '200ms' }");
    let mut client = server.connect();
    assert_eq!(client.exchange(post_request("/nowhere", "Connection: close\r\n", "")).status, 404);
    send_until_closed(&client, "more");
}

#[test]
fn idle_connections_give_way_at_the_ceiling() {
    let server = Server::start("server = { max_connections = 20, request_timeout = '1h' }");
    assert_serves_beside_a_crowd(&server, "too many connections");
}

#[test]
fn the_ceiling_follows_the_limit_on_open_files() {
    let home = Home::new("server.request_timeout = '1h'");
    let mut command = home.program("sh");
    command.args(["-c", "ulimit -n 90 && exec headgate serve"]);
    let server = Server::launch(home.into(), command);
    assert_eq!(server.await_log("lowers max_connections")["max_connections"], 26);
    assert_serves_beside_a_crowd(&server, "too many connections");
}

#[test]
fn running_out_of_descriptors_locks_nobody_out() {
    let server = Server::start("server.request_timeout = '1h'");
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: Some(40), maximum: Some(40) }).unwrap();
    assert_serves_beside_a_crowd(&server, "cannot accept");
}

#[test]
fn unfinished_bodies_give_way_at_the_memory_ceiling() {
    let server = Server::start("server = { max_body_memory = '8MiB', request_timeout = '1h' }");
    let mut idle = server.connect();
    let padding = " ".repeat(900_000);
    let mut hoarders: Vec<_> = (0..16).map(|_| server.connect()).collect();
    hoarders.iter().for_each(|client| _ = client.send(format!("{HEAD}{padding}")));
    hoarders[0].assert_closed();
    server.await_log("large bodies");
    // More than the ceiling in all, since each gives its memory back.
    for _ in 0..10 {
        assert_eq!(idle.exchange(post_request("/v1/batch", "", &format!("{{\"checks\": []}}{padding}"))).status, 200);
    }
}
