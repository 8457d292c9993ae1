//! Forward auth: a proxy describes a request in headers, and gets the answer for its client.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use bytes::Bytes;
use headgate::gate::{Gate, GateError, Rules, Sight, Visit};
use headgate::{Catalog, Error, Invalid, Limiter};
use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use tracing::{error, warn};

use super::Answer;
use super::problem::Problem;
use crate::logging::Occasionally;

static STATUS: HeaderName = HeaderName::from_static("headgate-status");
static DEGRADED: HeaderName = HeaderName::from_static("headgate-degraded");

pub struct ForwardAuth {
    limiter: Limiter,
    gate: ArcSwap<Gate>,
    /// Held while the limits may be newer than the rules that name them.
    reloading: Mutex<()>,
}

impl ForwardAuth {
    pub fn new(limiter: Limiter, rules: Rules) -> Result<Self, Invalid> {
        let gate = ArcSwap::from_pointee(Gate::new(limiter.clone(), rules, Sight::Start)?);
        Ok(Self { limiter, gate, reloading: Mutex::default() })
    }

    /// Replaces the limiter's catalog and the rules together.
    pub fn reload(&self, catalog: Catalog, rules: Rules) -> Result<(), Invalid> {
        let _reloading = self.reloading.lock().unwrap_or_else(PoisonError::into_inner);
        self.limiter.set_catalog(catalog)?;
        self.gate.store(Gate::new(self.limiter.clone(), rules, Sight::Start)?.into());
        Ok(())
    }

    /// Replaces the request's `headers` with those of the answer.
    pub(super) async fn answer(
        &self,
        headers: &mut HeaderMap,
        query: Option<&str>,
        peer: IpAddr,
    ) -> Result<Answer, Problem> {
        loop {
            let gate = self.gate.load_full();
            let admitted = gate.admit(Visit::forwarded(headers, peer)).await;
            if matches!(admitted, Err(GateError::Limiter(Error::Invalid(_)))) && self.has_replaced(&gate) {
                continue;
            }
            let admission = admitted.map_err(problem)?;
            headers.clear();
            if admission.decision().degraded() {
                headers.insert(&DEGRADED, HeaderValue::from_static("true"));
            }
            let Some(refusal) = admission.write_headers(headers) else { return Ok((StatusCode::OK, Bytes::new())) };
            if query.is_some_and(|query| query.split('&').any(|pair| pair == "deny=403")) {
                headers.insert(&STATUS, refusal.status().as_u16().into());
                return Ok((StatusCode::FORBIDDEN, refusal.body()));
            }
            return Ok((refusal.status(), refusal.body()));
        }
    }

    #[cold]
    fn has_replaced(&self, gate: &Arc<Gate>) -> bool {
        drop(self.reloading.lock());
        !Arc::ptr_eq(gate, &self.gate.load())
    }
}

/// nginx shows neither the status nor the body to anybody, so the cause is logged as well.
#[cold]
fn problem(error: GateError) -> Problem {
    static REQUESTS: Occasionally = Occasionally::new();
    static RULES: Occasionally = Occasionally::new();
    match error {
        GateError::Request(invalid) => {
            if REQUESTS.is_due() {
                warn!(fault = invalid.to_string(), "forward auth cannot read a request");
            }
            invalid.into()
        }
        GateError::Limiter(Error::Invalid(invalid)) => {
            if RULES.is_due() {
                error!(fault = invalid.to_string(), "forward auth cannot honour a rule");
            }
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "a rule cannot be honoured; the log says why")
        }
        GateError::Limiter(error) => error.into(),
    }
}
