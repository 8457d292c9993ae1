use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, Server, assert_contains, eventually};

#[track_caller]
fn await_limit(server: &Server, limit: u64) {
    eventually("the new limit", || (server.peek(&json!({"name": "api"}))["limit"] == limit).then_some(()));
}

#[test]
fn a_changed_file_takes_effect_and_counts_are_kept() {
    let server = Server::start("limits.api.window = '2/h'\nlimits.old = '1/s'");
    assert_eq!(server.check(&json!({"name": "api", "cost": 2})).status, 200);
    server.home.configure("limits.api.window = '5/h'");
    await_limit(&server, 5);
    assert_eq!(server.peek(&json!({"name": "api"}))["used"], 2);
    server.check(&json!({"name": "old"})).assert_error(400, "unknown limit");
}

#[test]
fn sighup_reloads_an_unchanged_file() {
    let server = Server::start("limits.api = '2/h'");
    server.signal(Signal::HUP);
    server.await_log("configuration reloaded");
    await_limit(&server, 2);
}

#[test]
fn a_bad_or_missing_file_is_reported_and_the_old_settings_stay() {
    let server = Server::start("limits.api = '2/h'");
    server.home.configure("limits.api = '3/h'\nlimits.other = 'fast'");
    let fault = server.await_log("the configuration is wrong");
    assert_contains(fault["fault"].as_str().unwrap(), "headgate.toml:2: limits.other");
    fs::remove_file(server.home.path("headgate.toml")).unwrap();
    server.await_log("file is gone");
    assert_eq!(server.peek(&json!({"name": "api"}))["limit"], 2);
    server.home.configure("limits.api = '4/h'");
    await_limit(&server, 4);
}

#[test]
fn a_new_file_is_found_and_its_server_keys_wait_for_a_restart() {
    let server = Server::start_with("", &[("HEADGATE_LIMITS__REQUESTS__RATE", "0/s")]);
    server.home.configure("server = { shadow = true, dedup_ttl = '1s' }\nlimits = { api = '3/h', requests = '9/s' }");
    assert_eq!(server.await_log("need a restart")["keys"], "dedup_ttl, shadow");
    await_limit(&server, 3);
    assert_eq!(server.check(&json!({"name": "requests"})).status, 429);
}

#[test]
fn a_swapped_link_counts_as_a_change() {
    let home = Home::new("");
    let publish = |home: &Home, limit: u64| {
        fs::write(home.path(&limit.to_string()), format!("limits.api = '{limit}/h'")).unwrap();
        symlink(limit.to_string(), home.path("next")).unwrap();
        fs::rename(home.path("next"), home.path("current")).unwrap();
    };
    publish(&home, 1);
    let command = home.headgate("serve --config current");
    let server = Server::launch(home.into(), command);
    publish(&server.home, 2);
    await_limit(&server, 2);
}
