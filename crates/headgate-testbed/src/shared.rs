//! A server for many tests.

use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Starts a server when a test first asks for it, and stops it when no test is using it.
#[derive(Debug)]
pub struct Shared<Server> {
    start: fn() -> Server,
    running: Mutex<Weak<Server>>,
}

impl<Server> Shared<Server> {
    /// For a `static`.
    pub const fn new(start: fn() -> Server) -> Self {
        Self { start, running: Mutex::new(Weak::new()) }
    }

    /// The server, which runs for as long as this is kept.
    pub fn get(&self) -> Arc<Server> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        let server = running.upgrade().unwrap_or_else(|| Arc::new((self.start)()));
        *running = Arc::downgrade(&server);
        server
    }
}
