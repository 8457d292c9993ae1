//! A unary gRPC call in terms of HTTP/2: one length-prefixed message each way, and a status in the trailers.

use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::wire::Writer;
use crate::api::Problem;
use crate::listener::{StreamReply, Ticket};

pub const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
/// A flag for compression, and the length of the message.
pub const PREFIX: usize = 5;
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
/// As large as gRPC's own default, since 64 descriptors may each repeat a header of the 60 KiB that Envoy accepts. A
/// lower ceiling would let an end client provoke an error, on which Envoy admits.
const MAX_MESSAGE: usize = 4 << 20;
/// Room for one status and its headers.
const USUAL_FRAME: usize = 320;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub fn is_call<B>(request: &Request<B>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    request.method() == Method::POST && matches!(content_type, Some(b"application/grpc" | b"application/grpc+proto"))
}

/// The one message in `body`. Too long a one is refused by its prefix, before the rest has come.
pub async fn read(body: &mut RecvStream, ticket: &Ticket) -> Result<Bytes, Problem> {
    let mut frame = Bytes::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.map_err(|_| malformed("the request was cut short"))?;
        // This fails only for a stream that is gone, which the next read finds out.
        let _ = body.flow_control().release_capacity(chunk.len());
        ticket.received(chunk.len());
        // A chunk shares the connection's read buffer, all of which it would keep alive while the rest is awaited.
        let must_copy = frame.is_empty() && !body.is_end_stream();
        frame = if must_copy { Bytes::copy_from_slice(&chunk) } else { join(frame, chunk) };
        if frame_length(&frame)?.is_some_and(|length| frame.len() > length) {
            return Err(malformed("the request has more than one message"));
        }
    }
    if frame_length(&frame)? != Some(frame.len()) {
        return Err(malformed("the request has no whole message"));
    }
    ticket.working();
    frame.advance(PREFIX);
    Ok(frame)
}

/// Copies nothing for a message that comes in one piece, and grows in place for any other.
pub fn join(start: Bytes, rest: Bytes) -> Bytes {
    if start.is_empty() {
        return rest;
    }
    let mut joined = BytesMut::from(start);
    joined.extend_from_slice(&rest);
    joined.freeze()
}

/// With its prefix, once that has come.
fn frame_length(frame: &[u8]) -> Result<Option<usize>, Problem> {
    let Some(&[flag, ref length @ ..]) = frame.first_chunk::<PREFIX>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if flag != 0 {
        return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, "the message is compressed; send it as it is"));
    }
    if length > MAX_MESSAGE {
        let message = format!("the message is {length} bytes long; the most is {MAX_MESSAGE}");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(Some(PREFIX + length))
}

fn malformed(message: &str) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, message)
}

/// The message that `write` makes, behind its prefix.
#[inline]
pub fn frame(write: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut writer = Writer(Vec::with_capacity(USUAL_FRAME));
    writer.0.extend_from_slice(&[0; PREFIX]);
    write(&mut writer);
    let length = (writer.0.len() - PREFIX) as u32;
    writer.0[1..PREFIX].copy_from_slice(&length.to_be_bytes());
    writer.0
}

pub fn success(frame: Vec<u8>) -> StreamReply {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(STATUS, const { HeaderValue::from_static("0") });
    let mut reply = StreamReply::new(Some((frame, trailers)));
    reply.headers_mut().reserve(1);
    reply.headers_mut().insert(CONTENT_TYPE, GRPC);
    reply
}

#[cold]
pub fn failure(problem: &Problem) -> StreamReply {
    let message = utf8_percent_encode(problem.message(), ESCAPED).to_string();
    let mut reply = StreamReply::new(None);
    reply.headers_mut().extend([
        (CONTENT_TYPE, GRPC),
        (ACCEPT_ENCODING, HeaderValue::from_static("identity")),
        (STATUS, (Code::of(problem.status()) as u16).into()),
        (MESSAGE, message.try_into().expect("it is escaped")),
    ]);
    reply
}

/// A client that does not speak gRPC would take the 200 of a [`failure`] for success.
#[cold]
pub fn not_a_call() -> StreamReply {
    let mut reply = failure(&malformed("this listener takes a POST with the content type application/grpc"));
    *reply.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
    reply
}

enum Code {
    InvalidArgument = 3,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl Code {
    fn of(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED => Self::Unauthenticated,
            StatusCode::FORBIDDEN => Self::PermissionDenied,
            StatusCode::NOT_FOUND => Self::NotFound,
            StatusCode::PAYLOAD_TOO_LARGE => Self::ResourceExhausted,
            StatusCode::NOT_IMPLEMENTED => Self::Unimplemented,
            _ if status.is_client_error() => Self::InvalidArgument,
            _ => Self::Unavailable,
        }
    }
}
