//! Decisions in the terms of HTTP.

mod headers;
mod refusal;

pub use headers::{QuotaHeaders, retry_after_seconds, write_quota, write_retry_after};
pub use refusal::Refusal;
