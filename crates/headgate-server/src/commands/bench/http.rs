//! Load on the HTTP API.

use std::sync::Arc;

use anyhow::ensure;
use fastrand::Rng;
use hyper::Method;
use memchr::memmem::Finder;
use serde_json::json;

use super::{Bench, Caller, Tally};
use crate::commands::client::{Client, Server};

pub(super) struct HttpCaller(Client, Arc<Workload>);

pub(super) async fn callers(bench: &Bench, server: &Server) -> anyhow::Result<Vec<HttpCaller>> {
    let (workload, mut callers) = (Arc::new(Workload::new(bench)?), Vec::new());
    for _ in 0..bench.connections {
        let client = server.connect(if bench.batch == 1 { "/v1/check" } else { "/v1/batch" }).await?;
        callers.push(HttpCaller(client, workload.clone()));
    }
    Ok(callers)
}

impl Caller for HttpCaller {
    async fn call(&mut self, random: &mut Rng, tally: &mut Tally) -> anyhow::Result<()> {
        let Self(client, workload) = self;
        workload.count(&client.send(Method::POST, workload.request(random)).await?, tally)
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
        let (tenant, limit) = (json!(bench.tenant()?), json!(bench.limit));
        let opening = format!(r#"{{"tenant":{tenant},"limits":[{{"name":{limit},"key":"user:"#);
        // A named limit's entry begins with its name, so only a whole decision begins like this.
        Ok(Self { opening, keys: bench.keys, batch: bench.batch, verdict: Finder::new(r#"{"allowed":"#) })
    }

    fn request(&self, random: &mut Rng) -> Vec<u8> {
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
