use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Lets a warning that callers can provoke through once a minute, so that they cannot fill the disk.
#[derive(Debug, Default)]
pub struct Occasionally(Mutex<Option<Instant>>);

impl Occasionally {
    /// One that is due.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Whether to log now.
    pub fn is_due(&self) -> bool {
        let Ok(mut last) = self.0.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(60));
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
