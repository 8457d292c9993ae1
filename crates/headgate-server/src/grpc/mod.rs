//! The gRPC listener: Envoy's rate limit service, and the health service.

mod descriptors;
pub mod framing;
mod health;
mod question;
mod rate_limit;
pub mod request;
pub mod response;
pub mod wire;

use h2::RecvStream;
use headgate_core::quoted;
use hyper::{Request, StatusCode};
use tracing::warn;

pub use self::descriptors::{Descriptors, Matcher, Pattern, TENANT_ENTRY, Target};
pub use self::rate_limit::{DescriptorsInForce, RateLimitService};
use self::request::RateLimitRequest;
use crate::api::{Problem, presented_key, refuse_web_pages};
use crate::listener::{StreamHandler, StreamReply, Ticket};
use crate::logging::Occasionally;

pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

impl StreamHandler for RateLimitService {
    async fn handle(&self, request: &mut Request<RecvStream>, ticket: &Ticket) -> StreamReply {
        if !framing::is_call(request) {
            return framing::not_a_call();
        }
        match call(self, request, ticket).await {
            Ok(frame) => framing::success(frame),
            Err(problem) => {
                if request.uri().path() == SHOULD_RATE_LIMIT {
                    report(problem.message());
                }
                framing::failure(&problem)
            }
        }
    }

    fn abandoned(&self, request: &Request<RecvStream>) {
        if request.uri().path() == SHOULD_RATE_LIMIT {
            report("the caller gave up first; Envoy's timeout may be too short for the store");
        }
    }
}

async fn call(
    service: &RateLimitService,
    request: &mut Request<RecvStream>,
    ticket: &Ticket,
) -> Result<Vec<u8>, Problem> {
    refuse_web_pages(request.headers())?;
    match request.uri().path() {
        SHOULD_RATE_LIMIT => {
            let credential = service.access.verify(presented_key(request.headers())?).await?;
            let message = framing::read(request.body_mut(), ticket).await?;
            service.answer(&RateLimitRequest::decode(&message)?, &credential, ticket).await
        }
        HEALTH_CHECK => health::answer(&framing::read(request.body_mut(), ticket).await?),
        path => {
            let message =
                format!("unknown method {}; the methods are {SHOULD_RATE_LIMIT}, {HEALTH_CHECK}", quoted(path));
            Err(Problem::new(StatusCode::NOT_IMPLEMENTED, message))
        }
    }
}

/// Envoy only counts an error, and by default lets the request through, so this may be the only sign of one.
fn report(cause: &str) {
    static FAILURES: Occasionally = Occasionally::new();
    if FAILURES.is_due() {
        warn!(cause, "a rate limit call got no decision, so Envoy follows its failure mode");
    }
}
