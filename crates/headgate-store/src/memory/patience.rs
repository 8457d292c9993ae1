use std::time::Duration;

use crossbeam_utils::Backoff;

/// Waits for another thread, which usually needs nanoseconds but may be moving a shard or have lost its core.
#[derive(Default)]
pub(super) struct Patience(Backoff);

impl Patience {
    #[cold]
    pub fn wait(&mut self) {
        if self.0.is_completed() { std::thread::sleep(Duration::from_micros(20)) } else { self.0.snooze() }
    }
}
