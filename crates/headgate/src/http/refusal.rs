//! The answer that an end client gets in place of the one it asked for.

use bytes::Bytes;
use headgate_core::{Decision, KindName, Reason};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};

use super::retry_after_seconds;

/// The status, headers and body that tell an end client why it was refused.
///
/// | Cause | Status | `error` in the body |
/// |---|---|---|
/// | a limit is spent, or the store is busy | 429 | `rate limit exceeded` |
/// | a size limit | 413 | `request too large` |
/// | a suspended tenant | 403 | `account suspended` |
/// | latency guards alone, or a store out of reach | 503 | `service unavailable` |
///
/// ```
/// # use headgate::{Check, Entry, Limit, Limiter, http::Refusal};
/// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
/// let (limiter, check) = (Limiter::new(), Check::new(Entry::inline(Limit::parse("window=1/m")?)));
/// assert_eq!(Refusal::of(&limiter.check(&check).await?), None);
/// let refusal = Refusal::of(&limiter.check(&check).await?).unwrap();
/// assert_eq!(refusal.status(), 429);
/// assert_eq!(refusal.body(), r#"{"error":"rate limit exceeded","retry_after":60}"#);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    status: StatusCode,
    retry_after: Option<u64>,
}

impl Refusal {
    /// For a body that passes its size limit after it was admitted.
    #[cfg(feature = "tower")]
    pub(crate) const TOO_LARGE: Self = Self { status: StatusCode::PAYLOAD_TOO_LARGE, retry_after: None };

    /// The refusal for `decision`, or `None` if it allows.
    #[inline]
    pub fn of(decision: &Decision) -> Option<Self> {
        let reason = decision.reason()?;
        let refusing = || decision.limits().iter().filter(|limit| !limit.allowed() && !limit.is_shadow());
        let status = match reason {
            Reason::Suspended => StatusCode::FORBIDDEN,
            Reason::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Reason::TooLarge if refusing().any(|limit| limit.kind() == KindName::Size) => StatusCode::PAYLOAD_TOO_LARGE,
            Reason::Limit if refusing().all(|limit| limit.kind() == KindName::Latency) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Reason::Limit | Reason::TooLarge | Reason::Busy => StatusCode::TOO_MANY_REQUESTS,
        };
        Some(Self { status, retry_after: retry_after_seconds(decision) })
    }

    /// The status of the response.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The seconds to wait, or `None` if waiting cannot help.
    pub fn retry_after(&self) -> Option<u64> {
        self.retry_after
    }

    /// The cause, in words for the client.
    pub fn message(&self) -> &'static str {
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate limit exceeded",
            StatusCode::PAYLOAD_TOO_LARGE => "request too large",
            StatusCode::FORBIDDEN => "account suspended",
            _ => "service unavailable",
        }
    }

    /// The JSON body. It has no `retry_after` if waiting cannot help.
    pub fn body(&self) -> Bytes {
        let message = self.message();
        match self.retry_after {
            Some(seconds) => format!(r#"{{"error":"{message}","retry_after":{seconds}}}"#).into(),
            None => format!(r#"{{"error":"{message}"}}"#).into(),
        }
    }

    /// Sets `Retry-After`, and the `Content-Type` of the [`body`](Self::body). [`write_quota`](super::write_quota)
    /// sets the rest.
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        headers.extend(self.retry_after.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))));
    }
}
