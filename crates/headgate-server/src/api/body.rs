//! Reads the body of a request, within its ceiling.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

use super::problem::Problem;
use crate::listener::Connection;

const MAX_BODY: usize = 1 << 20;

/// Memory is taken as bytes arrive, and not on the word of `Content-Length`.
pub async fn read(body: &mut Incoming, connection: &Connection) -> Result<Bytes, Problem> {
    within_ceiling(body.size_hint().lower())?;
    let mut gathered = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body is cut short or badly chunked"))?;
        let Ok(piece) = frame.into_data() else { continue };
        // Nearly every body comes in one piece, which needs no copy.
        if gathered.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        within_ceiling((gathered.len() + piece.len()) as u64)?;
        gathered.extend_from_slice(&piece);
        connection.hold(gathered.capacity());
    }
    Ok(Bytes::from(gathered))
}

fn within_ceiling(length: u64) -> Result<(), Problem> {
    if length > MAX_BODY as u64 {
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is too large; the most is 1 MiB"));
    }
    Ok(())
}
