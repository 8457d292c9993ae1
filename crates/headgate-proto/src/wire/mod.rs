//! The bytes of the protocol, from the outside in: the envelope, its frames, and their bodies.

pub(crate) mod answer;
pub(crate) mod bytes;
pub(crate) mod check;
pub(crate) mod envelope;
pub(crate) mod frame;
mod limit;
#[cfg(test)]
mod tests;

pub use answer::Answer;
pub use envelope::{Datagram, MAX_DATAGRAM, key_id};
