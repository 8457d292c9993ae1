//! The layer's own answers, in the protocol of the request.

use bytes::Bytes;
use headgate_store::Occasionally;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request, Response, StatusCode};

use super::layer::Settings;
use crate::gate::GateError;
use crate::http::{QuotaHeaders, Refusal};

pub(super) const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

#[derive(Clone)]
pub(super) enum Protocol {
    Http,
    /// With the request's content type, which tells gRPC from gRPC-Web.
    Grpc(HeaderValue),
}

pub(super) fn grpc_content_type(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(CONTENT_TYPE).filter(|value| value.as_bytes().starts_with(b"application/grpc"))
}

impl Protocol {
    pub fn of<B>(request: &Request<B>) -> Self {
        let is_post = request.method() == Method::POST;
        is_post.then(|| grpc_content_type(request.headers())).flatten().cloned().map_or(Self::Http, Self::Grpc)
    }

    /// `message` needs no escaping in JSON or in a header.
    pub fn error(&self, status: StatusCode, message: &'static str) -> Box<Response<Bytes>> {
        let mut response = Response::new(format!(r#"{{"error":"{message}"}}"#).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.finish(response, status, message)
    }

    /// A gRPC call fails with status 200 and no body.
    fn finish(&self, mut response: Response<Bytes>, status: StatusCode, message: &'static str) -> Box<Response<Bytes>> {
        let Self::Grpc(content_type) = self else {
            *response.status_mut() = status;
            return Box::new(response);
        };
        let code = match status {
            StatusCode::BAD_REQUEST => "3",                                       // INVALID_ARGUMENT
            StatusCode::FORBIDDEN => "7",                                         // PERMISSION_DENIED
            StatusCode::TOO_MANY_REQUESTS | StatusCode::PAYLOAD_TOO_LARGE => "8", // RESOURCE_EXHAUSTED
            StatusCode::SERVICE_UNAVAILABLE => "14",                              // UNAVAILABLE
            _ => "13",                                                            // INTERNAL
        };
        response.body_mut().clear();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type.clone());
        headers.insert(GRPC_STATUS, HeaderValue::from_static(code));
        headers.insert(GRPC_MESSAGE, HeaderValue::from_static(message));
        Box::new(response)
    }
}

impl Settings {
    pub(super) fn refusal(
        &self,
        refusal: Refusal,
        quota: Option<QuotaHeaders>,
        protocol: &Protocol,
    ) -> Box<Response<Bytes>> {
        let mut response = Response::new(refusal.body());
        let headers = response.headers_mut();
        quota.into_iter().for_each(|quota| quota.write(headers));
        refusal.write_headers(headers);
        if let (Protocol::Grpc(_), Some(seconds)) = (protocol, refusal.retry_after()) {
            headers.insert(GRPC_PUSHBACK, (seconds * 1_000).into());
        }
        let mut response = protocol.finish(response, refusal.status(), refusal.message());
        self.on_refusal.iter().for_each(|rewrite| rewrite(&refusal, &mut response));
        response
    }

    /// The cause is for the operator, and stays out of the answer.
    #[cold]
    pub(super) fn failure(&self, error: GateError, protocol: Protocol) -> Box<Response<Bytes>> {
        static FAILURES: Occasionally = Occasionally::new();
        let GateError::Limiter(error) = error else {
            return protocol.error(StatusCode::BAD_REQUEST, "the path or host can be read in too many ways");
        };
        if FAILURES.is_due() {
            tracing::error!(%error, "the rate limiter could not decide, so the request was turned away");
        }
        protocol.error(StatusCode::INTERNAL_SERVER_ERROR, "the rate limiter could not decide")
    }
}
