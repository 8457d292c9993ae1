//! `throttlecrab-server` over gRPC, loaded as `headgate bench` would: straight through `h2`, on one thread.

use std::env;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use hyper::{Request, Uri};
use prost::Message;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::process::{Core, Figures, KEYS, ROUND, Running, free_address, pinned};
use super::throttlecrab::{report, server};

pub const CHILD: &str = "--throttle-load";
/// A flag and a length come before each message.
const PREFIX: usize = 5;

#[derive(Message)]
struct Throttle {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int32, tag = "2")]
    max_burst: i32,
    #[prost(int32, tag = "3")]
    count_per_period: i32,
    #[prost(int32, tag = "4")]
    period: i32,
    #[prost(int32, tag = "5")]
    quantity: i32,
}

#[derive(Message)]
struct Verdict {
    #[prost(bool, tag = "1")]
    allowed: bool,
}

pub fn measure(program: &Path, connections: usize, streams: usize) -> Result<Figures> {
    let (address, mut load) = (free_address()?, pinned(Core::Load, env::current_exe()?)?);
    load.args([CHILD, &address.to_string(), &connections.to_string(), &streams.to_string()]);
    Running::start(&mut server(program, "grpc", address)?, address)?.measure(&mut load)
}

#[tokio::main(flavor = "current_thread")]
pub async fn load(address: &str, connections: &str, streams: &str) -> Result<()> {
    let uri: Uri = format!("http://{address}/throttlecrab.RateLimiter/Throttle").parse()?;
    let mut senders = Vec::new();
    for _ in 0..connections.parse::<usize>()? {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = h2::client::handshake(socket).await?;
        tokio::spawn(connection);
        senders.extend(vec![sender; streams.parse()?]);
    }
    let start = Instant::now();
    let callers: JoinSet<_> = senders.into_iter().map(|sender| call(sender, uri.clone(), start)).collect();
    report(callers.join_all().await, start)
}

/// The checks made, and those that were admitted.
async fn call(mut sender: SendRequest<Bytes>, uri: Uri, start: Instant) -> Result<(usize, usize)> {
    let (mut checks, mut allowed) = (0, 0);
    while start.elapsed() < ROUND {
        let key = format!("user:{}", fastrand::u64(..KEYS));
        let message = Throttle { key, max_burst: 1_000_000, count_per_period: 600, period: 3_600, quantity: 1 };
        let mut frame = vec![0];
        frame.put_u32(message.encoded_len() as u32);
        message.encode(&mut frame)?;
        let request = Request::post(uri.clone()).header("content-type", "application/grpc").header("te", "trailers");
        sender = sender.ready().await?;
        let (response, mut sending) = sender.send_request(request.body(())?, false)?;
        sending.send_data(frame.into(), true)?;
        let mut body = response.await?.into_body();
        let frame = body.data().await.context("the call failed")??;
        body.flow_control().release_capacity(frame.len())?;
        body.trailers().await?;
        allowed += usize::from(Verdict::decode(frame.slice(PREFIX..))?.allowed);
        checks += 1;
    }
    Ok((checks, allowed))
}
