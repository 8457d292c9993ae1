//! The sign-in lockout's two routes.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use headgate::{DEFAULT_TENANT, Invalid, Limiter, SignIn, SignInVerdict};
use headgate_core::quoted;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::answer::millis;
use super::problem::Problem;
use super::{Answer, done, request};

const EXAMPLE: &str = r#"{"account": "alice@example.com", "address": "203.0.113.9"}"#;

#[derive(Clone, Copy)]
pub enum Step {
    Attempt,
    Success,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object with "account" and "address""#)]
struct Body {
    tenant: Option<String>,
    account: String,
    address: String,
}

pub async fn answer(limiter: &Limiter, step: Step, body: &[u8]) -> Result<Answer, Problem> {
    let Body { tenant, account, address } = request::read_value(body, EXAMPLE)?;
    let attempt =
        SignIn { tenant: tenant.as_deref().unwrap_or(DEFAULT_TENANT), account: &account, address: ip_of(&address)? };
    let decision = match step {
        Step::Success => return Ok(limiter.signed_in(&attempt).await.map(|()| done())?),
        Step::Attempt => limiter.attempt_sign_in(&attempt).await?,
    };
    let (verdict, wait) = match decision.verdict {
        SignInVerdict::Allow => ("allow", Some(Duration::ZERO)),
        SignInVerdict::Delay(wait) => ("delay", Some(wait)),
        SignInVerdict::Refuse(wait) => ("refuse", wait),
    };
    let mut body = json!({"verdict": verdict, "wait_ms": wait.map(millis)});
    if decision.degraded {
        body["degraded"] = true.into();
    }
    Ok((StatusCode::OK, format!("{body}\n").into()))
}

/// Frameworks give a peer's address with its port, in brackets, or with a zone.
fn ip_of(text: &str) -> Result<IpAddr, Invalid> {
    let text = text.trim();
    let bare = text.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
    text.parse::<SocketAddr>().map(|address| address.ip()).or_else(|_| bare.parse()).map_err(|_| {
        Invalid::new(format!("{} must be one IP address, such as \"203.0.113.9\"", quoted(text))).within("address")
    })
}
