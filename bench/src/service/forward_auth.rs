//! Forward auth against `/v1/check`, on the same server and under the same load generator.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::http::{Headgate, compare};
use super::process::{Core, Figures, KEYS, ROUND, Running, free_address, pinned};
use crate::table::Table;

pub const CHILD: &str = "--forward-auth-load";
const CONNECTIONS: usize = 64;

pub fn measure(table: &mut Table) -> Result<()> {
    let headgate = Headgate::build()?;
    for rules in [5, 500] {
        let run = |path| run(&headgate, rules, path);
        let what = format!("Forward auth, {rules} rules");
        compare(table, &what, || run("/v1/auth"), ("`/v1/check` of one limit", || run("/v1/check")), 1.0 / 1.25)?;
    }
    Ok(())
}

/// Each request matches one of the rules and the built-in one, so it is charged to two limits.
fn run(headgate: &Headgate, rules: usize, path: &str) -> Result<Figures> {
    let rule = |number| format!("[[rules]]\npath = '/api/thing{number}'\nmethods = ['GET']\nlimit = 'things'\n");
    let config = "limits.things = 'rate=600/h burst=1000000'\n".to_owned() + &(0..rules).map(rule).collect::<String>();
    let (address, directory) = (free_address()?, tempfile::tempdir()?);
    fs::write(directory.path().join("headgate.toml"), config)?;
    let server = Running::start(&mut headgate.serve(directory.path(), address, free_address()?)?, address)?;
    let mut load = pinned(Core::Load, env::current_exe()?)?;
    server.measure(load.args([CHILD, &address.to_string(), path, &rules.to_string()]))
}

#[tokio::main(flavor = "current_thread")]
pub async fn load(address: &str, path: &str, rules: &str) -> Result<()> {
    let rules: u64 = rules.parse()?;
    let request = |key: u64| {
        let (client, head) = (Ipv4Addr::from_bits(0xcb00_0000 + key as u32), format!("HTTP/1.1\r\nHost: {address}"));
        if path == "/v1/check" {
            let body = format!(r#"{{"limits":[{{"name":"requests","key":"{client}"}}]}}"#);
            return format!("POST {path} {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
        format!(
            "GET {path} {head}\r\nX-Forwarded-For: {client}\r\nX-Forwarded-Method: GET\r\n\
             X-Forwarded-Host: example.com\r\nX-Forwarded-Uri: /api/thing{}/{key}?page=2\r\n\r\n",
            key % rules
        )
    };
    let (requests, mut callers) = ((0..KEYS).map(request).collect::<Arc<[_]>>(), JoinSet::new());
    let start = Instant::now();
    for _ in 0..CONNECTIONS {
        callers.spawn(call(TcpStream::connect(address).await?, requests.clone(), start));
    }
    let checks = callers.join_all().await.into_iter().sum::<Result<u64>>()?;
    println!(
        "{}",
        serde_json::json!({ "checks": checks, "allowed": checks, "seconds": start.elapsed().as_secs_f64() })
    );
    Ok(())
}

/// The requests made, each of which must be admitted.
async fn call(mut socket: TcpStream, requests: Arc<[String]>, start: Instant) -> Result<u64> {
    socket.set_nodelay(true)?;
    let (mut answer, mut checks) = (Vec::with_capacity(1_024), 0);
    while start.elapsed() < ROUND {
        socket.write_all(fastrand::choice(&*requests).context("there are no requests")?.as_bytes()).await?;
        answer.clear();
        // The server sends a small answer with one write, and both kinds end in a newline.
        socket.read_buf(&mut answer).await?;
        ensure!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(b"\n"), "{}", answer.escape_ascii());
        checks += 1;
    }
    Ok(checks)
}
