//! Where Headgate keeps its counts.
//!
//! A store applies [`Group`](headgate_core::Group)s of steps, each all or nothing, and answers each with an
//! [`Outcome`](headgate_core::Outcome). Applications use the `headgate` crate, which chooses and wraps a store.

mod clock;
mod data_dir;
mod error;
mod journal;
mod memory;
pub mod shared;
mod ticker;

pub use clock::Clock;
pub use data_dir::DataDir;
pub use error::StoreError;
pub use memory::{MIN_MEMORY, MemoryOptions, MemoryStats, MemoryStore, PreparedMeter};
