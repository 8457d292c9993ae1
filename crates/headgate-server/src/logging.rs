//! Structured logs on standard error.

pub use headgate_store::Occasionally;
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
