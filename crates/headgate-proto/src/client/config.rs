//! The settings of a client.

use std::net::SocketAddr;

use headgate_core::amount::format_duration;
use headgate_core::time::micros;
use headgate_core::{ApiKey, Invalid};

use super::Policy;

/// The most members that a client asks. Of a longer DNS answer it takes the lowest addresses.
pub const MAX_MEMBERS: usize = 32;
/// A server tells repeats from new requests only this far back.
const MOST_IN_FLIGHT: usize = 32_000;

/// Where a client finds the members of its fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovery {
    /// These addresses.
    List(Vec<SocketAddr>),
    /// Every target of this DNS SRV name, whatever its priority and weight. The host resolves it.
    Srv(String),
}

/// The settings of a [`Client`](crate::Client).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// The API key.
    pub key: ApiKey,
    /// Where the members are.
    pub discovery: Discovery,
    /// How often a request is sent, and how long it waits.
    pub policy: Policy,
    /// The most requests at once: 16,384 by default, and at most 32,000. Each takes about 600 bytes while it lives.
    pub max_in_flight: usize,
}

impl ClientConfig {
    /// The `standard` policy and the defaults.
    pub fn new(key: ApiKey, discovery: Discovery) -> Self {
        Self { key, discovery, policy: Policy::STANDARD, max_in_flight: 16_384 }
    }

    /// Finds the mistakes that [`Client::new`](crate::Client::new) would refuse.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.policy.validate().map_err(|fault| fault.within("policy"))?;
        if let Some(dedup) = self.key.quotas().longest_dedup().filter(|dedup| self.policy.total() > *dedup) {
            let [total, dedup] = [self.policy.total(), dedup].map(|span| format_duration(micros(span)));
            let problem =
                format!("lasts {total}, and the key's longest_dedup is {dedup}, so a replay could charge twice");
            return Err(Invalid::new(problem).within("policy"));
        }
        let (field, problem) = match &self.discovery {
            Discovery::List(list) if !(1..=MAX_MEMBERS).contains(&list.len()) => {
                ("servers", format!("must be from 1 to {MAX_MEMBERS} addresses"))
            }
            Discovery::List(list) if list.iter().any(|address| address.port() == 0) => {
                ("servers", "must each have a port".into())
            }
            Discovery::Srv(name) if !(1..=254).contains(&name.len()) => {
                ("srv", "must be a DNS name, as in _headgate._udp.example.com".into())
            }
            _ if !(1..=MOST_IN_FLIGHT).contains(&self.max_in_flight) => {
                ("max_in_flight", format!("must be from 1 to {MOST_IN_FLIGHT}"))
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(problem).within(field))
    }
}
