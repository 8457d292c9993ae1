//! URLs, passwords, permissions and TLS.

use std::sync::Arc;

use headgate::Limiter;
use headgate_testbed::{Certificates, Database, Redis, free_port};

use super::*;

const SECRET: &str = "hunter2";

async fn assert_refused(url: &str, cause: &str) {
    let message = refusal(url).await;
    assert!(message.contains(cause) && !message.contains(SECRET), "{url}: {message}");
}

async fn assert_works(url: &str) {
    let limiter = open(url).await;
    assert!(limiter.check(&of_every_kind("a").tenant(url.len().to_string()).id("1")).await.unwrap().allowed());
    assert!(!format!("{limiter:?}").contains(SECRET));
}

#[tokio::test]
async fn a_wrong_url_gives_its_cause_and_no_password() {
    let (server, cluster) = (SERVER.get(), CLUSTER.get());
    let (single, node, closed) = (server.port(), cluster.nodes[0].port(), free_port());
    assert_refused(&format!("redis://:{SECRET}@127.0.0.1:{closed}"), "Connection refused").await;
    assert_refused(&format!("redis+cluster://:{SECRET}@127.0.0.1:{closed}"), "Connection refused").await;
    assert_refused(&format!("redis://ann:{SECRET}"), "port").await;
    assert_refused(&format!("redis://ann:x/{SECRET}@127.0.0.1:{single}"), "percent-encode").await;
    assert_refused(&format!("redis://127.0.0.1:{single}?password={SECRET}"), "unknown parameter").await;
    assert_refused(&format!("redis://127.0.0.1:{single}/99"), "out of range").await;
    assert_refused(&format!("redis://127.0.0.1:{node}"), "redis+cluster://").await;
    assert_refused(&format!("redis+cluster://127.0.0.1:{single}"), "cluster support disabled").await;
    assert_works(&format!("VALKEY://127.0.0.1:{single}/3")).await;
    assert_works(&format!("valkey+cluster://127.0.0.1:{closed},127.0.0.1:{node}")).await;
}

#[tokio::test]
async fn a_password_is_asked_for_and_never_shown() {
    let server = Redis::start_with(&["--requirepass", &format!("{SECRET}/@")]);
    let port = server.port();
    assert_refused(&format!("redis://127.0.0.1:{port}"), "asks for a password").await;
    assert_refused(&format!("redis://:{SECRET}@127.0.0.1:{port}"), "WRONGPASS").await;
    assert_works(&format!("redis://:{SECRET}%2F%40@127.0.0.1:{port}")).await;

    let quoting = Redis::start_with(&["--rename-command", "AUTH", ""]);
    assert_refused(&format!("redis://:{SECRET}@127.0.0.1:{}", quoting.port()), "unknown command").await;
}

#[tokio::test]
async fn the_documented_permissions_are_enough_and_each_is_checked_at_start() {
    let page = include_str!("../../../../../docs/redis.md");
    let rule = page.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().replace("PASSWORD", SECRET);
    let cluster = RedisCluster::start();
    cluster.nodes.iter().for_each(|node| node.run(&rule));
    let url = format!("redis+cluster://headgate:{SECRET}@127.0.0.1:{}", cluster.nodes[0].port());
    assert_works(&url).await;
    assert_refused(&format!("{url}?prefix=other"), "NOPERM").await;

    let server = Redis::start();
    let url = format!("redis://headgate:{SECRET}@127.0.0.1:{}", server.port());
    let commands = rule.split(' ').filter_map(|word| word.strip_prefix('+'));
    for command in commands.filter(|command| !["info", "select", "asking", "cluster|slots"].contains(command)) {
        server.run::<()>(&format!("{rule} -{command}"));
        let message = refusal(&url).await;
        assert!(message.to_lowercase().contains(command) && !message.contains(SECRET), "{command}: {message}");
    }
    server.run::<()>(&format!("{rule} -info"));
    assert_works(&url).await;
}

#[tokio::test]
async fn tls_verifies_the_server_and_can_prove_the_client() {
    let (ours, strangers) = (Certificates::new("localhost"), Certificates::new("localhost"));
    let (ca, cert, key, port) = (ours.authority(), ours.certificate(), ours.key(), free_port().to_string());
    let files = ["--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let server = Redis::start_with(&[&files[..], &["--tls-port", &port, "--tls-auth-clients", "no"]].concat());
    let url = format!("rediss://localhost:{port}?ca_file={ca}");
    assert_works(&url).await;
    assert_refused(&format!("rediss://localhost:{port}"), "certificate").await;
    assert_refused(&format!("rediss://localhost:{port}?ca_file={}", strangers.authority()), "certificate").await;
    assert_refused(&format!("rediss://127.0.0.1:{port}?ca_file={ca}"), "not valid for name").await;
    assert_refused(&format!("rediss://localhost:{port}?ca_file={key}"), "no certificate").await;
    assert_refused(&format!("{url}.missing"), "No such file").await;
    assert_refused(&format!("{url}&cert_file={cert}"), "both").await;

    server.run::<()>("CONFIG SET tls-auth-clients yes");
    assert_refused(&url, "Redis at localhost").await;
    let limiter = open(&format!("{url}&cert_file={cert}&key_file={key}")).await;
    for count in 1..=2 {
        assert_eq!(used(&limiter.check(&all([inline("5/h")])).await.unwrap()), [count]);
        server.run::<()>("CLIENT KILL TYPE normal");
    }
}

#[tokio::test]
async fn prefixes_and_databases_keep_stores_apart() {
    let server = Redis::start();
    let check = Check::new(inline("1/h")).id("same");
    for ending in ["", "/1", "?prefix=a", "?prefix=a:1", "?prefix={a}", "?prefix=%257Ba%257D"] {
        let limiter = open(&format!("redis://127.0.0.1:{}{ending}", server.port())).await;
        assert_eq!(used(&limiter.peek(&check).await.unwrap()), [0], "{ending}");
        assert!(limiter.check(&check).await.unwrap().allowed());
        assert_eq!(used(&limiter.peek(&check).await.unwrap()), [1], "{ending}");
    }
}

/// What a limiter logs as it starts.
fn log_of_start(url: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing::Dispatch::new(tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap())).finish());
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&log)));
    let _: Limiter = runtime.build().unwrap().block_on(open(url));
    std::fs::read_to_string(file).unwrap()
}

#[test]
fn an_eviction_policy_is_warned_of_even_without_config() {
    let evicting = Redis::start_with(&["--maxmemory-policy", "volatile-lru", "--rename-command", "CONFIG", ""]);
    let log = log_of_start(&evicting.new_store());
    assert!(log.contains("WARN") && log.contains("volatile-lru") && log.contains("noeviction"), "{log}");
    assert_eq!(log_of_start(&SERVER.get().new_store()), "");
}
