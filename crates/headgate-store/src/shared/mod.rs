//! Stores that several processes share.

pub mod backend;
