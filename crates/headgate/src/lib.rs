//! An exact, fast rate limiter for services with many customers.
//!
//! ```
//! # fn main() -> Result<(), headgate::Error> {
//! let logins = headgate::Limiter::new().handle(headgate::Limit::parse("window=10/15m")?)?;
//! let verdict = logins.check("alice")?;
//! assert!(verdict.allowed());
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | check one limit, as fast as possible | [`Limiter::handle`] |
//! | check several limits, all or nothing | [`Limiter::check`] |
//! | wait for a turn rather than be refused | [`Limiter::wait`] |
//! | hold a concurrent slot while some work runs | [`Limiter::hold`] |
//! | correct an estimated cost afterwards | [`Limiter::settle`] |
//! | name limits, keep counts on disk, or control time | [`Limiter::builder`] |
//!
//! [`Limit`] lists the kinds of limit.

mod builder;
mod error;
mod handle;
mod hold;
#[cfg(feature = "http")]
pub mod http;
mod limiter;
mod limits;
#[cfg(feature = "postgres")]
pub mod postgres;
mod verdict;
mod wait;

pub use builder::Builder;
pub use error::Error;
pub use handle::Handle;
pub use headgate_core::{
    Check, DEFAULT_TENANT, Decision, Entry, Invalid, KindName, Limit, LimitRef, LimitStatus, MAX_BATCH, MAX_COUNT,
    MAX_ENTRIES, MAX_KEY_BYTES, MAX_NAME_BYTES, OnStoreError, Reason,
};
pub use headgate_store::{Clock, MemoryStats, StoreError};
pub use hold::Hold;
pub use limiter::Limiter;
pub use limits::Limits;
pub use verdict::Verdict;

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
