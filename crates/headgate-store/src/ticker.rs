use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::StoreError;

/// A thread that works on a value at a steady interval, until it is stopped or dropped.
#[derive(Debug)]
pub(crate) struct Ticker<T> {
    /// Dropping it wakes the thread.
    running: Sender<()>,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> Ticker<T> {
    pub fn start(name: &str, interval: Duration, mut value: T, tick: fn(&mut T)) -> Result<Self, StoreError> {
        let (running, stopped) = channel();
        let work = move || {
            let mut pause = interval;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                tick(&mut value);
                pause = interval.saturating_sub(started.elapsed()).max(interval / 10);
            }
            value
        };
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        Ok(Self { running, thread: thread.map_err(StoreError::system("start a thread"))? })
    }

    /// Waits for the current tick to end, and hands the value back unless a tick has panicked.
    pub fn stop(self) -> Option<T> {
        drop(self.running);
        self.thread.join().ok()
    }
}
