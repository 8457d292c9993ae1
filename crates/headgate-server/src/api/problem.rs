//! A request that gets no decision.

use headgate::{Error, Invalid};
use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use serde_json::json;
use tracing::error;

use super::Answer;
use crate::logging::Occasionally;

/// Boxed, to keep the results of the ordinary path small.
pub struct Problem(Box<Details>);

struct Details {
    status: StatusCode,
    message: String,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    #[cold]
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(Box::new(Details { status, message: message.into(), header: None }))
    }

    pub fn with_header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.0.header = Some((name, value));
        self
    }

    #[cold]
    pub fn into_answer(self, headers: &mut HeaderMap) -> Answer {
        let Details { status, message, header } = *self.0;
        headers.extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        (status, format!("{}\n", json!({ "error": message })).into())
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, invalid.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        static FAILURES: Occasionally = Occasionally::new();
        if let Error::Invalid(invalid) = error {
            return invalid.into();
        }
        // The cause may name hosts and paths, which are for the operator.
        if FAILURES.is_due() {
            error!(error = error.to_string(), "the store failed");
        }
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable").with_header(RETRY_AFTER, "1")
    }
}
