use std::io;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, Home, Server, assert_contains};

#[test]
fn check_peek_and_reset_exit_with_the_verdict() {
    let server = Server::start("limits.api.window = '3/h'");
    let steps = [
        ("peek api alice", 0, "allowed: 3 of 3 left"),
        ("check api alice --cost 3", 0, "allowed: 0 of 3 left"),
        ("check api alice", 1, "refused (limit): 0 of 3 left, retry after 3"),
        ("peek api alice", 1, "refused (limit)"),
        ("check api alice --tenant acme", 0, "allowed: 2 of 3 left"),
        ("check api", 0, "allowed: 2 of 3 left"),
        ("reset api alice", 0, "reset"),
        ("check api alice", 0, "allowed: 2 of 3 left"),
        ("check payload --cost 5MiB", 1, "waiting will not help"),
        ("check series --member cpu", 0, "allowed: 9999 of 10000 left"),
    ];
    for (arguments, code, output) in steps {
        let finished = server.run(arguments);
        assert_eq!((finished.code, &*finished.stderr), (code, ""), "{arguments}");
        assert_contains(&finished.stdout, output);
    }
    let answer: Value = serde_json::from_str(&server.run("peek api alice --json").stdout).unwrap();
    assert_eq!(answer["limits"][0]["used"], 1);
}

#[test]
fn errors_exit_with_two_and_say_why() {
    let mut server = Server::start("");
    server.run("check nope").assert_error("unknown limit \"nope\"");
    server.run("bench --limit nope").assert_error("unknown limit \"nope\"");
    server.run("check requests --cost -1").assert_error("cannot be negative");
    server.run("check").assert_error("<NAME>");
    for option in ["--duration 2h", "--duration 0s", "--batch 1001", "--keys 0", "--connections 0"] {
        server.run(&format!("bench {option}")).assert_error(option.split(' ').next().unwrap());
    }
    server.home.run(&format!("check requests --url ftp://{}", server.address)).assert_error("--url must look like");

    // The port stays this test's own, so that no other server can answer on it.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = mute.local_addr().unwrap();
    server.home.run(&format!("check requests --timeout 50ms --url {url}")).assert_error("did not answer");
    server.home.run(&format!("bench -d 10ms --timeout 50ms --url {url}")).assert_error("did not answer");
    server.stop(Signal::TERM);
    server.run("peek requests").assert_error("is `headgate serve` running there?");
}

#[test]
fn the_server_is_found_through_the_configuration() {
    let server = Server::start("");
    let elsewhere = Home::new(&format!("server.http = '0.0.0.0:{}'", server.address.port()));
    assert_eq!(elsewhere.run("check requests").stdout, "allowed: 599 of 600 left\n");
}

#[test]
fn a_closed_pipe_changes_neither_the_exit_status_nor_the_silence() {
    let server = Server::start("");
    for (arguments, code) in [("validate", 0), ("--help", 0), ("check requests", 0), ("check requests --cost 601", 1)] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut command = server.home.headgate(arguments);
        let finished = Finished::of(command.env("HEADGATE_URL", server.address.to_string()).stdout(writer));
        assert_eq!((finished.code, &*finished.stderr), (code, ""), "{arguments}");
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let finished = Home::new(r#"limits."\u001b[2J\n" = "1/s""#).run("validate");
    assert_contains(&finished.stdout, r"\u001b[2J\u000a");
}

#[test]
fn bench_reports_what_the_server_counted() {
    let server = Server::start("limits = { wide.window = '1000M/h', narrow.window = '3/h' }");
    let bench = |options: &str| -> Value {
        let finished = server.run(&format!("bench --json --duration 100ms --connections 4 --keys 1 {options}"));
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
    };
    let report = bench("--limit wide --tenant default --threads 2");
    assert_eq!(server.peek(&json!({"name": "wide", "key": "user:0"}))["used"], report["checks"]);
    assert!(report["latency_us"]["p50"].as_u64().unwrap() <= report["latency_us"]["max"].as_u64().unwrap());

    let report = bench("--limit narrow --batch 10");
    let checks = 10 * report["requests"].as_u64().unwrap();
    assert_eq!(json!([report["checks"], report["allowed"], report["refused"]]), json!([checks, 3, checks - 3]));
    assert_contains(&server.run("bench --protocol http -d 10ms").stdout, "checks a second");
}
