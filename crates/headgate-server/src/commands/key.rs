//! `headgate key`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap::{Args, Subcommand};
use headgate::{ApiKey, KeyId, Quota, Quotas};
use headgate_store::random_bytes;
use hyper::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::client::{AdminTarget, parse_answer};
use super::listing::{Format, or_dash};
use crate::terminal::{complain, say};

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a key and print it, alone, on standard output. It cannot be shown again
    #[command(after_help = "Example: headgate key create --tenant acme --live-keys 50k > acme.key")]
    Create(Create),
    /// List the keys by id; with --json, their quotas too
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Revoke a key: at once on the server that is asked, and within 30 s on its replicas
    Revoke {
        /// The id that `key list` shows, or the key itself
        id: String,
        #[command(flatten)]
        target: AdminTarget,
    },
}

#[derive(Args)]
pub struct Create {
    /// Confine the key to this tenant [default: a service key, which speaks for any tenant]
    #[arg(long)]
    tenant: Option<String>,
    /// What the key is for, to be shown in lists
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Ask no server, and make a key to put in `keys` under [server]
    #[arg(long, conflicts_with = "note")]
    offline: bool,
    #[command(flatten)]
    quotas: QuotaOptions,
    #[command(flatten)]
    target: AdminTarget,
}

#[derive(Args)]
#[command(next_help_heading = "Quotas (each may be `unlimited`, as all are by default for a service key)")]
struct QuotaOptions {
    /// Keys of limits that may hold counts at once [default for a tenant: 10000]
    #[arg(long, value_name = "N")]
    live_keys: Option<String>,
    /// Latency trackers that may hold samples at once [default for a tenant: 100]
    #[arg(long, value_name = "N")]
    latency_trackers: Option<String>,
    /// Different labels within an hour [default for a tenant: 32]
    #[arg(long, value_name = "N")]
    labels: Option<String>,
    /// The largest max_samples of an inline latency limit [default for a tenant: 256]
    #[arg(long, value_name = "N")]
    samples_per_tracker: Option<String>,
    /// The longest period or ttl of an inline limit [default for a tenant: 31d]
    #[arg(long, value_name = "TIME")]
    longest_period: Option<String>,
    /// The longest that a request's id is remembered [default for a tenant: 10s]
    #[arg(long, value_name = "TIME")]
    longest_dedup: Option<String>,
}

impl KeyCommand {
    pub fn run(self, file: Option<&Path>) -> anyhow::Result<()> {
        match self {
            Self::Create(create) => create.run(file),
            Self::List { format, target } => {
                format.print_list(&target.server(file)?, "keys", ["ID", "TENANT", "CREATED", "NOTE"], Listed::row)
            }
            Self::Revoke { id, target } => {
                let id: KeyId =
                    id.parse().or_else(|fault| id.parse().map(|key: ApiKey| key.id()).or(Err(fault))).context("ID")?;
                target.server(file)?.call(Method::DELETE, &format!("/admin/keys/{id}"), None)?;
                Ok(say(&format!("revoked {id}"))?)
            }
        }
    }
}

impl Create {
    fn run(self, file: Option<&Path>) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Created {
            key: String,
        }
        let tenant = self.tenant.as_deref();
        let quotas = self.quotas.over(Quotas::default_for(tenant))?;
        let (key, advice) = if self.offline {
            (ApiKey::new(tenant, quotas, random_bytes()?)?, "it works once it is in keys under [server]")
        } else {
            let request = json!({ "tenant": tenant, "quotas": quotas, "note": self.note });
            let Created { key } =
                parse_answer(&self.target.server(file)?.call(Method::POST, "/admin/keys", Some(&request))?)?;
            (key.parse().context("the server's key")?, "keep it now, since it cannot be shown again")
        };
        // Unlike other output, this is lost for good on a closed pipe.
        writeln!(io::stdout(), "{}", key.reveal()).with_context(|| format!("cannot print the key {}", key.id()))?;
        complain(&format!("created the key {}; {advice}", key.id()));
        Ok(())
    }
}

impl QuotaOptions {
    fn over(&self, defaults: Quotas) -> anyhow::Result<Quotas> {
        let given = [
            (Quota::LiveKeys, &self.live_keys),
            (Quota::LatencyTrackers, &self.latency_trackers),
            (Quota::Labels, &self.labels),
            (Quota::SamplesPerTracker, &self.samples_per_tracker),
            (Quota::LongestPeriod, &self.longest_period),
            (Quota::LongestDedup, &self.longest_dedup),
        ];
        let mut given = given.into_iter().filter_map(|(quota, value)| Some((quota, value.as_deref()?)));
        Ok(given.try_fold(defaults, |quotas, (quota, value)| quotas.with(quota, value))?)
    }
}

#[derive(Deserialize)]
struct Listed {
    id: KeyId,
    tenant: Option<String>,
    note: Option<String>,
    created_ms: Option<i64>,
}

impl Listed {
    fn row(self) -> [String; 4] {
        let created = self.created_ms.and_then(|millis| Timestamp::from_second(millis / 1_000).ok());
        let created = created.map_or_else(|| "offline".into(), |time| time.to_string());
        [self.id.to_string(), or_dash(self.tenant), created, self.note.unwrap_or_default()]
    }
}
