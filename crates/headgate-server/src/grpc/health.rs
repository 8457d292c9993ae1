//! `grpc.health.v1.Health/Check`.

use headgate_core::quoted;
use hyper::StatusCode;

use super::framing;
use super::wire::{self, Value};
use crate::api::Problem;

/// The empty name stands for the server as a whole.
const SERVICES: [&str; 3] = ["", "envoy.service.ratelimit.v3.RateLimitService", "grpc.health.v1.Health"];
/// The one field of the request, and that of the response.
const SERVICE: u32 = 1;
const STATUS: u32 = 1;
const SERVING: u64 = 1;

/// Nothing is served until the store has answered once. In an outage after that, the fallback answers.
pub fn answer(request: &[u8]) -> Result<Vec<u8>, Problem> {
    for field in wire::fields(request) {
        if let (SERVICE, Value::Bytes(name)) = field?
            && !SERVICES.map(str::as_bytes).contains(&name)
        {
            let message = format!("unknown service {}", quoted(&String::from_utf8_lossy(name)));
            return Err(Problem::new(StatusCode::NOT_FOUND, message));
        }
    }
    Ok(framing::frame(|response| response.number(STATUS, SERVING)))
}
