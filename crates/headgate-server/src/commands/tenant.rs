//! `headgate tenant`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;
use clap::{Args, Subcommand};
use headgate::{Invalid, Limit};
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::{AdminTarget, parse_answer};
use super::listing::{Format, encode, or_dash};
use crate::terminal::{say, say_table};

#[derive(Subcommand)]
pub enum TenantCommand {
    /// List the tenants of the directory and of the configuration file
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        target: AdminTarget,
    },
    /// Show what is in force for a tenant, and where each part comes from
    Show(Subject),
    /// Create a tenant, or change some of its settings and keep the others
    #[command(after_help = "Example: headgate tenant set acme --plan pro --limit 'ingest=500/s burst=1000'")]
    Set {
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        subject: Subject,
    },
    /// Refuse a tenant everything, until it is resumed
    Suspend(Subject),
    /// End a suspension
    Resume(Subject),
    /// Remove a tenant's settings from the directory, a suspension included; its counts and keys stay
    Delete(Subject),
}

#[derive(Args)]
pub struct Subject {
    /// The tenant, as checks name it
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: AdminTarget,
}

#[derive(Args)]
pub struct Changes {
    /// One of the plans in the server's configuration
    #[arg(long)]
    plan: Option<String>,
    /// The day on which its months start, from 1 to 31
    #[arg(long, value_name = "DAY")]
    billing_day: Option<u8>,
    /// The zone that its calendar windows follow, such as Europe/Paris
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// How long its data is kept, such as 90d
    #[arg(long, value_name = "TIME")]
    retention: Option<String>,
    /// A limit of its own, such as requests=100/s, payload=size=16MiB or series=unlimited; repeatable
    #[arg(long, value_name = "NAME=LIMIT", value_parser = named_limit)]
    limit: Vec<(String, Limit)>,
    /// Unset plan, billing_day, timezone, retention, limits or limits.NAME; repeatable
    #[arg(long, value_name = "FIELD")]
    clear: Vec<String>,
}

fn named_limit(text: &str) -> Result<(String, Limit), Invalid> {
    let (name, limit) = text.split_once('=').ok_or_else(|| Invalid::new("needs a name, as in requests=100/s"))?;
    Ok((name.trim().into(), limit.parse()?))
}

impl TenantCommand {
    pub fn run(self, file: Option<&Path>) -> anyhow::Result<()> {
        match self {
            Self::List { format, target } => {
                let heading = ["TENANT", "PLAN", "STATE", "SET IN"];
                format.print_list(&target.server(file)?, "tenants", heading, Summary::row)
            }
            Self::Show(subject) => subject.print(&subject.call(file, Method::GET, None)?),
            Self::Set { changes, subject } => subject.print(&subject.put(file, changes.patch()?)?),
            Self::Suspend(subject) => subject.confirm(&subject.put(file, json!({ "suspended": true }))?, "suspended"),
            Self::Resume(subject) => {
                // A mistyped name is an error, and not a new tenant.
                subject.call(file, Method::GET, None)?;
                let tenant = subject.put(file, json!({ "suspended": false }))?;
                ensure!(tenant["suspended"] == false, "the configuration file suspends this tenant; change it there");
                subject.confirm(&tenant, "resumed")
            }
            Self::Delete(subject) => subject.confirm(&subject.call(file, Method::DELETE, None)?, "deleted"),
        }
    }
}

impl Subject {
    fn call(&self, file: Option<&Path>, method: Method, body: Option<&Value>) -> anyhow::Result<Value> {
        parse_answer(&self.target.server(file)?.call(method, &format!("/admin/tenants/{}", encode(&self.id)), body)?)
    }

    fn put(&self, file: Option<&Path>, patch: Value) -> anyhow::Result<Value> {
        self.call(file, Method::PUT, Some(&patch))
    }

    fn confirm(&self, answer: &Value, done: &str) -> anyhow::Result<()> {
        Ok(say(&if self.format.json { answer.to_string() } else { format!("{done} {}", self.id) })?)
    }

    fn print(&self, tenant: &Value) -> anyhow::Result<()> {
        if self.format.json {
            return Ok(say(&tenant.to_string())?);
        }
        let [id, plan, state, _] = Summary::deserialize(tenant)?.row();
        let Terms { billing_day, timezone, retention, limits } = Terms::deserialize(tenant)?;
        let facts = [
            ("tenant", id),
            ("plan", plan),
            ("state", state),
            ("billing_day", billing_day.to_string()),
            ("timezone", timezone),
        ];
        let mut rows = facts.map(|(name, value)| [name.into(), value, String::new()]).to_vec();
        rows.push(retention.row("retention".into()));
        rows.extend(limits.iter().map(|(name, limit)| limit.row(format!("limits.{name}"))));
        Ok(say_table(&rows)?)
    }
}

impl Changes {
    fn patch(self) -> anyhow::Result<Value> {
        let Self { plan, billing_day, timezone, retention, limit, mut clear } = self;
        let mut patch =
            json!({ "plan": plan, "billing_day": billing_day, "timezone": timezone, "retention": retention });
        patch.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        for (name, limit) in limit {
            patch["limits"][name] = json!(limit);
        }
        // `limits.NAME` before `limits`, so that the two together are noticed.
        clear.sort_by_key(|field| field == "limits");
        for field in clear {
            // Indexing adds the null that clears.
            let place = match field.strip_prefix("limits.") {
                Some(name) => &mut patch["limits"][name],
                None => &mut patch[field.replace('-', "_")],
            };
            ensure!(place.is_null(), "--clear {field} overlaps another option; give one or the other");
        }
        Ok(patch)
    }
}

#[derive(Deserialize)]
struct Summary {
    id: String,
    plan: Option<String>,
    suspended: bool,
    directory: Option<IgnoredAny>,
    file: Option<IgnoredAny>,
}

impl Summary {
    fn row(self) -> [String; 4] {
        let places: Vec<_> =
            [self.directory.and(Some("directory")), self.file.and(Some("file"))].into_iter().flatten().collect();
        [self.id, or_dash(self.plan), if self.suspended { "suspended" } else { "active" }.into(), places.join(", ")]
    }
}

#[derive(Deserialize)]
struct Terms {
    billing_day: u8,
    timezone: String,
    retention: InForce<String>,
    limits: BTreeMap<String, InForce<Limit>>,
}

#[derive(Deserialize)]
struct InForce<T> {
    value: T,
    source: String,
}

impl<T: ToString> InForce<T> {
    fn row(&self, name: String) -> [String; 3] {
        [name, self.value.to_string(), format!("({})", self.source)]
    }
}
