//! Load on the UDP listener. A connection is a client with a socket of its own, so only a batch shares datagrams.

use anyhow::Context;
use clap::Args;
use fastrand::Rng;
use headgate::udp::{Client, ClientConfig, Discovery, Policy};
use headgate::{Check, Entry};

use super::{Bench, Caller, Tally};
use crate::commands::client::Server;

#[derive(Args)]
#[command(next_help_heading = "UDP")]
#[group(id = "udp")]
pub(super) struct Options {
    /// When to send a request again, and when to give up; the default allows for the queue that the load builds
    #[arg(long, default_value = "custom unit=200ms replays=3")]
    policy: Policy,
}

pub(super) struct UdpCaller {
    client: Client,
    checks: Vec<Check<'static>>,
    keys: u64,
}

pub(super) async fn callers(bench: &Bench, server: &Server) -> anyhow::Result<Vec<UdpCaller>> {
    let key = bench.target.key()?.context("UDP always needs a key; give --api-key or HEADGATE_KEY")?;
    let mut config = ClientConfig::new(key, Discovery::List(server.addresses().await?));
    config.policy = bench.udp.policy;
    let check = Check::new(Entry::named(bench.limit.clone())).tenant(bench.tenant()?);
    let mut callers = Vec::new();
    for _ in 0..bench.connections {
        let client = Client::connect(config.clone()).await?;
        callers.push(UdpCaller { client, checks: vec![check.clone(); bench.batch], keys: bench.keys });
    }
    Ok(callers)
}

impl Caller for UdpCaller {
    async fn call(&mut self, random: &mut Rng, tally: &mut Tally) -> anyhow::Result<()> {
        for check in &mut self.checks {
            check.entries[0].key = ["user:", itoa::Buffer::new().format(random.u64(..self.keys))].concat().into();
        }
        for decision in self.client.check_each(&self.checks).await {
            *if decision?.allowed() { &mut tally.allowed } else { &mut tally.refused } += 1;
        }
        Ok(())
    }
}
