//! The client and the responder together, on a simulated network and clock.

mod bad_datagrams;
mod client;
mod discovery;
mod operations;
mod server;
mod storms;
mod world;
