//! `headgate bench`: each connection sends its next request as soon as the last is answered, until the time is up.

mod grpc;
mod http;
mod udp;

use std::path::Path;
use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use fastrand::Rng;
use hdrhistogram::Histogram;
use headgate::MAX_BATCH;
use headgate_core::{Invalid, amount};
use serde::Serialize;
use tokio::task::JoinSet;

use super::client::{Server, Target};
use crate::terminal::say;

#[derive(Args)]
pub struct Bench {
    /// The interface to load
    #[arg(long, value_enum, default_value_t)]
    protocol: Protocol,
    /// How long to run, up to an hour
    #[arg(long, short, value_name = "TIME", default_value = "5s", value_parser = run_time)]
    duration: Duration,
    /// How many requests are in flight, each on a connection of its own
    #[arg(long, value_name = "N", default_value = "64", value_parser = from_one_to(10_000))]
    connections: usize,
    /// How many different keys to pick from, at random
    #[arg(long, value_name = "N", default_value = "10000", value_parser = key_count)]
    keys: u64,
    /// Checks a request; more than 1 uses /v1/batch, as many gRPC descriptors, or shared datagrams
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one_to(MAX_BATCH as u64))]
    batch: usize,
    /// Threads that make the load
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one_to(256))]
    threads: usize,
    /// The limit to check, over HTTP and UDP
    #[arg(long, value_name = "NAME", default_value = "requests")]
    limit: String,
    /// The tenant to charge [default: the key's tenant, else `bench`]
    #[arg(long)]
    tenant: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    grpc: grpc::Options,
    #[command(flatten)]
    udp: udp::Options,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Protocol {
    #[default]
    Http,
    /// Envoy's rate limit service
    Grpc,
    Udp,
}

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn key_count(text: &str) -> Result<u64, Invalid> {
    Some(amount::count(text)?).filter(|keys| *keys > 0).ok_or_else(|| Invalid::new("must be at least 1"))
}

fn run_time(text: &str) -> Result<Duration, Invalid> {
    let time = Some(amount::duration(text)?).filter(|time| !time.is_zero() && time.as_secs_f64() <= 3_600.0);
    time.ok_or_else(|| Invalid::new("must be above zero and at most 1h"))
}

impl Bench {
    pub fn run(self, file: Option<&Path>) -> anyhow::Result<()> {
        let report = match self.protocol {
            Protocol::Http => self.measure(&self.target.server(file)?, http::callers)?,
            Protocol::Grpc => self.measure(&self.target.grpc_server(file)?, grpc::callers)?,
            Protocol::Udp => self.measure(&self.target.udp_server(file)?, udp::callers)?,
        };
        let lines = if self.json { vec![serde_json::to_string(&report)?] } else { report.lines() };
        Ok(lines.iter().try_for_each(|line| say(line))?)
    }

    fn measure<C: Caller>(
        &self,
        server: &Server,
        connect: impl AsyncFn(&Self, &Server) -> anyhow::Result<Vec<C>>,
    ) -> anyhow::Result<Report> {
        let load = async { self.load(connect(self, server).await?).await };
        super::runtime(self.threads)?.block_on(server.in_time(self.duration, load))
    }

    fn tenant(&self) -> anyhow::Result<String> {
        let key = self.target.key()?;
        Ok(self.tenant.as_deref().or_else(|| key.as_ref()?.tenant()).unwrap_or("bench").into())
    }

    async fn load(&self, callers: Vec<impl Caller>) -> anyhow::Result<Report> {
        let start = Instant::now();
        let mut callers: JoinSet<_> =
            callers.into_iter().map(|caller| call_until(start + self.duration, caller)).collect();
        let mut total = Tally::new()?;
        while let Some(tally) = callers.join_next().await {
            let tally = tally??;
            total.latencies.add(tally.latencies)?;
            total.allowed += tally.allowed;
            total.refused += tally.refused;
        }
        Ok(Report::new(&total, start.elapsed()))
    }
}

/// One request at a time, in some protocol.
trait Caller: Send + 'static {
    /// Makes a request with keys from `random`, and counts its verdicts.
    fn call(&mut self, random: &mut Rng, tally: &mut Tally) -> impl Future<Output = anyhow::Result<()>> + Send;
}

struct Tally {
    allowed: u64,
    refused: u64,
    /// Of requests, in microseconds.
    latencies: Histogram<u64>,
}

impl Tally {
    fn new() -> anyhow::Result<Self> {
        Ok(Self { allowed: 0, refused: 0, latencies: Histogram::new(2)? })
    }
}

async fn call_until(end: Instant, mut caller: impl Caller) -> anyhow::Result<Tally> {
    let (mut tally, mut random) = (Tally::new()?, Rng::new());
    loop {
        let sent = Instant::now();
        caller.call(&mut random, &mut tally).await?;
        let answered = Instant::now();
        tally.latencies.record((answered - sent).as_micros() as u64)?;
        if answered >= end {
            return Ok(tally);
        }
    }
}

#[derive(Serialize)]
struct Report {
    seconds: f64,
    requests: u64,
    checks: u64,
    allowed: u64,
    refused: u64,
    checks_per_second: u64,
    latency_us: Percentiles,
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

impl Report {
    fn new(Tally { allowed, refused, latencies }: &Tally, elapsed: Duration) -> Self {
        let (seconds, checks) = (elapsed.as_secs_f64(), allowed + refused);
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(|part| latencies.value_at_quantile(part));
        Self {
            seconds,
            requests: latencies.len(),
            checks,
            allowed: *allowed,
            refused: *refused,
            checks_per_second: (checks as f64 / seconds) as u64,
            latency_us: Percentiles { p50, p90, p99, p999, max },
        }
    }

    fn lines(&self) -> Vec<String> {
        let Self { seconds, requests, checks, allowed, refused, checks_per_second, latency_us } = self;
        let Percentiles { p50, p90, p99, p999, max } = latency_us;
        vec![
            format!("{checks} checks in {requests} requests and {seconds:.2} s: {allowed} allowed, {refused} refused"),
            format!("{checks_per_second} checks a second"),
            format!("latency of a request, in µs: p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}"),
        ]
    }
}
