//! Load on Envoy's rate limit service.

use std::sync::Arc;

use anyhow::ensure;
use clap::Args;
use fastrand::Rng;

use super::{Bench, Caller, Tally, from_one_to};
use crate::commands::client::{GrpcClient, Server};
use crate::grpc::request::{DESCRIPTORS, DOMAIN, ENTRIES};
use crate::grpc::response::{LIMIT_REMAINING, OK, OVERALL_CODE, STATUSES};
use crate::grpc::wire::{self, Value};
use crate::grpc::{Matcher, SHOULD_RATE_LIMIT, TENANT_ENTRY, framing};

#[derive(Args)]
#[command(next_help_heading = "gRPC")]
pub(super) struct Options {
    /// The domain of one of the server's [[descriptors]]
    #[arg(long, default_value = "bench")]
    domain: String,
    /// Its entries, in order. A bare KEY gets one of the --keys, and `tenant` gets the --tenant
    #[arg(long = "match", value_name = "KEY[=VALUE]", value_delimiter = ',', default_value = "tenant,user")]
    entries: Vec<Matcher>,
    /// How many requests are in flight on each connection
    #[arg(long, value_name = "N", default_value = "1", value_parser = from_one_to(1_000))]
    streams: usize,
}

pub(super) struct GrpcCaller(GrpcClient, Arc<Workload>);

struct Workload {
    domain: String,
    /// A value that is `None` is picked for each descriptor.
    entries: Vec<Matcher>,
    keys: u64,
    batch: usize,
}

pub(super) async fn callers(bench: &Bench, server: &Server) -> anyhow::Result<Vec<GrpcCaller>> {
    let (Options { domain, entries, streams }, tenant) = (&bench.grpc, bench.tenant()?);
    let entries = entries.iter().cloned().map(|Matcher { key, value }| {
        let value = value.or_else(|| (key == TENANT_ENTRY).then(|| tenant.clone()));
        Matcher { key, value }
    });
    let workload =
        Workload { domain: domain.clone(), entries: entries.collect(), keys: bench.keys, batch: bench.batch };
    let (workload, mut callers) = (Arc::new(workload), Vec::new());
    for _ in 0..bench.connections {
        let client = server.connect_grpc(SHOULD_RATE_LIMIT).await?;
        callers.extend((0..*streams).map(|_| GrpcCaller(client.clone(), workload.clone())));
    }
    Ok(callers)
}

impl Caller for GrpcCaller {
    async fn call(&mut self, random: &mut Rng, tally: &mut Tally) -> anyhow::Result<()> {
        let Self(client, workload) = self;
        workload.count(&client.call(workload.request(random)).await?, tally)
    }
}

impl Workload {
    fn request(&self, random: &mut Rng) -> Vec<u8> {
        framing::frame(|request| {
            request.bytes(DOMAIN, &self.domain);
            for _ in 0..self.batch {
                let picked = format!("user:{}", random.u64(..self.keys));
                request.message(DESCRIPTORS, |descriptor| {
                    for Matcher { key, value } in &self.entries {
                        descriptor.pair(ENTRIES, key, value.as_ref().unwrap_or(&picked));
                    }
                });
            }
        })
    }

    fn count(&self, answer: &[u8], tally: &mut Tally) -> anyhow::Result<()> {
        let (mut is_allowed, mut statuses, mut limited) = (false, 0, 0);
        for field in wire::fields(answer) {
            match field? {
                (OVERALL_CODE, Value::Number(code)) => is_allowed = code == OK,
                (STATUSES, Value::Bytes(status)) => {
                    statuses += 1;
                    // An unlimited descriptor has this too, so only one that matches nothing lacks it.
                    limited += usize::from(wire::fields(status).any(|field| matches!(field, Ok((LIMIT_REMAINING, _)))));
                }
                _ => {}
            }
        }
        ensure!(statuses == self.batch, "the answer holds {statuses} statuses for {} descriptors", self.batch);
        ensure!(
            limited == statuses,
            "the descriptor matches nothing; give the --domain and --match of one of the server's [[descriptors]]"
        );
        *if is_allowed { &mut tally.allowed } else { &mut tally.refused } += statuses as u64;
        Ok(())
    }
}
