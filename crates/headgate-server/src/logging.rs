//! Structured logs on standard error.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// A message and `name=value` pairs.
    Text,
    /// One object a line.
    Json,
}

pub fn start(format: LogFormat, level: LevelFilter) {
    // Reporting a failed write would panic when standard error is the thing that failed.
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    let logs = logs.with_max_level(level).with_target(false);
    match format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

/// Lets a warning that callers can provoke through once a minute, so that they cannot fill the disk.
pub struct Occasionally(Mutex<Option<Instant>>);

impl Occasionally {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn is_due(&self) -> bool {
        let Ok(mut last) = self.0.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(60));
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
