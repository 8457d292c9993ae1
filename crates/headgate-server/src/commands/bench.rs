//! `headgate bench`: each connection sends its next request as soon as the last is answered, until the time is up.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use hdrhistogram::Histogram;
use headgate::MAX_BATCH;
use headgate_core::{Invalid, amount};
use hyper::Method;
use memchr::memmem::Finder;
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;

use super::client::{Client, Server, Target};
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
    /// Checks a request; more than 1 uses /v1/batch
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one_to(MAX_BATCH as u64))]
    batch: usize,
    /// Threads that make the load
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one_to(256))]
    threads: usize,
    /// The limit to check
    #[arg(long, value_name = "NAME", default_value = "requests")]
    limit: String,
    /// The tenant to charge [default: the key's tenant, else `bench`]
    #[arg(long)]
    tenant: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Protocol {
    #[default]
    Http,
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
        let server = self.target.server(file)?;
        let report = match self.protocol {
            Protocol::Http => {
                super::runtime(self.threads)?.block_on(server.in_time(self.duration, self.load(&server)))?
            }
        };
        let lines = if self.json { vec![serde_json::to_string(&report)?] } else { report.lines() };
        Ok(lines.iter().try_for_each(|line| say(line))?)
    }

    async fn load(&self, server: &Server) -> anyhow::Result<Report> {
        let workload = Arc::new(Workload::new(self)?);
        let mut clients = Vec::new();
        for _ in 0..self.connections {
            clients.push(server.connect(if self.batch == 1 { "/v1/check" } else { "/v1/batch" }).await?);
        }
        let start = Instant::now();
        let mut callers: JoinSet<_> =
            clients.into_iter().map(|client| call_until(start + self.duration, client, workload.clone())).collect();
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

/// Writes requests and counts verdicts without a JSON library, so that the server is the slower side.
struct Workload {
    /// A check, up to the digits of its key.
    opening: String,
    keys: u64,
    batch: usize,
    verdict: Finder<'static>,
}

impl Workload {
    fn new(bench: &Bench) -> anyhow::Result<Self> {
        let key = bench.target.key()?;
        let tenant = bench.tenant.as_deref().or_else(|| key.as_ref()?.tenant()).unwrap_or("bench");
        let (tenant, limit) = (json!(tenant), json!(bench.limit));
        let opening = format!(r#"{{"tenant":{tenant},"limits":[{{"name":{limit},"key":"user:"#);
        // A named limit's entry begins with its name, so only a whole decision begins like this.
        Ok(Self { opening, keys: bench.keys, batch: bench.batch, verdict: Finder::new(r#"{"allowed":"#) })
    }

    fn request(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let (before, after) = if self.batch == 1 { ("", "") } else { (r#"{"checks":["#, "]}") };
        let mut body = String::with_capacity((self.opening.len() + 32) * self.batch);
        for position in 0..self.batch {
            let separator = if position == 0 { before } else { "," };
            body.extend([separator, &self.opening, itoa::Buffer::new().format(random.u64(..self.keys)), r#""}]}"#]);
        }
        (body + after).into()
    }

    fn count(&self, answer: &[u8], tally: &mut Tally) -> anyhow::Result<()> {
        let mut verdicts = 0;
        for start in self.verdict.find_iter(answer) {
            let is_allowed = answer[start + self.verdict.needle().len()..].starts_with(b"true");
            *if is_allowed { &mut tally.allowed } else { &mut tally.refused } += 1;
            verdicts += 1;
        }
        ensure!(verdicts == self.batch, "the answer holds {verdicts} decisions for {} checks", self.batch);
        Ok(())
    }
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

async fn call_until(end: Instant, mut client: Client, workload: Arc<Workload>) -> anyhow::Result<Tally> {
    let (mut tally, mut random) = (Tally::new()?, fastrand::Rng::new());
    loop {
        let request = workload.request(&mut random);
        let sent = Instant::now();
        let answer = client.send(Method::POST, request).await?;
        let answered = Instant::now();
        tally.latencies.record((answered - sent).as_micros() as u64)?;
        workload.count(&answer, &mut tally)?;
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
