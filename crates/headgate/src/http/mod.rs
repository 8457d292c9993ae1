//! Decisions in the terms of HTTP.

mod headers;
mod refusal;

#[cfg(feature = "tower")]
pub(crate) use headers::QuotaHeaders;
pub use headers::{retry_after_seconds, write_quota, write_retry_after};
pub use refusal::Refusal;
