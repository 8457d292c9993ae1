//! `headgate check`, `peek` and `reset`.

use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use headgate_core::amount;
use hyper::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::{Target, parse_answer};
use crate::terminal::say;

/// One key of one limit.
#[derive(Args)]
pub struct Subject {
    /// The limit, as the server's configuration names it
    name: String,
    /// What is counted, such as a user or an address [default: the tenant as a whole]
    key: Option<String>,
    /// Whom it is counted for [default: the key's tenant, else `default`]
    #[arg(long)]
    tenant: Option<String>,
    /// Print the server's answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Question {
    /// How much to ask for, such as 5, 10k or 4MiB
    #[arg(long, default_value = "1", value_parser = amount::count, allow_negative_numbers = true)]
    cost: u64,
    /// The member of a distinct limit, or the hold of a concurrent one
    #[arg(long)]
    member: Option<String>,
    #[command(flatten)]
    subject: Subject,
}

pub enum Ask {
    Check(Question),
    Peek(Question),
    Reset(Subject),
}

impl Ask {
    pub fn run(self, file: Option<&Path>) -> anyhow::Result<ExitCode> {
        let (path, subject, question) = match &self {
            Self::Check(question) => ("/v1/check", &question.subject, Some(question)),
            Self::Peek(question) => ("/v1/peek", &question.subject, Some(question)),
            Self::Reset(subject) => ("/v1/reset", subject, None),
        };
        let (cost, member) = question.map(|question| (question.cost, &question.member)).unzip();
        let entry = json!({ "name": subject.name, "key": subject.key, "cost": cost, "member": member });
        let request = json!({ "tenant": subject.tenant, "limits": [entry] });

        let body = subject.target.server(file)?.call(Method::POST, path, Some(&request))?;
        let answer: Answer = parse_answer(&body)?;

        say(&if subject.json { String::from_utf8_lossy(&body).trim_end().to_owned() } else { answer.summary() })?;
        Ok(if matches!(answer, Answer::Decision { allowed: false, .. }) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Decision {
        allowed: bool,
        reason: Option<String>,
        retry_after_ms: Option<u64>,
        #[serde(default)]
        degraded: bool,
        limits: Vec<Status>,
    },
    Done {
        #[serde(rename = "ok")]
        _ok: bool,
    },
}

#[derive(Deserialize)]
struct Status {
    allowed: bool,
    limit: Option<u64>,
    remaining: Option<u64>,
    member: Option<String>,
    #[serde(default)]
    shadow: bool,
}

impl Answer {
    fn summary(&self) -> String {
        let Self::Decision { allowed, reason, retry_after_ms, degraded, limits } = self else { return "reset".into() };
        let mut parts = Vec::new();
        for status in limits {
            parts.push(match status.remaining.zip(status.limit) {
                Some((remaining, limit)) => format!("{remaining} of {limit} left"),
                None => "no limit".into(),
            });
            parts.extend(status.member.as_ref().filter(|_| *allowed).map(|member| format!("member {member}")));
            parts.extend((status.shadow && !status.allowed).then(|| "a shadow limit that would refuse".into()));
        }
        parts.extend(degraded.then(|| "degraded, since the store is out of reach".into()));
        if *allowed {
            return format!("allowed: {}", parts.join(", "));
        }
        parts.push(match retry_after_ms {
            Some(wait) => format!("retry after {}s", *wait as f64 / 1e3),
            None => "waiting will not help".into(),
        });
        format!("refused ({}): {}", reason.as_deref().unwrap_or_default(), parts.join(", "))
    }
}
