//! Evens the load out over the sockets. The kernel picks one by a client's port, so a client that moves may get another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::time::Duration;

/// At most one client is moved in this time, so that the effect shows before the next.
const PERIOD: Duration = Duration::from_secs(1);
/// Fewer requests on the busiest socket say nothing yet.
const LEAST_SAMPLE: u64 = 1_000;

/// What one socket has had since the last comparison. It is aligned so that two share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Load {
    requests: AtomicU64,
    last_port: AtomicU16,
    has_several_clients: AtomicBool,
    should_shed: AtomicBool,
}

impl Load {
    /// Notes an authentic datagram from `port`, and tells whether to ask its client to move.
    #[inline]
    pub fn note(&self, port: u16, requests: usize) -> bool {
        self.requests.fetch_add(requests as u64, Relaxed);
        let last_port = self.last_port.load(Relaxed);
        if last_port != port {
            self.last_port.store(port, Relaxed);
            self.has_several_clients.store(last_port != 0, Relaxed);
        }
        self.should_shed.load(Relaxed) && self.should_shed.swap(false, Relaxed)
    }

    pub async fn keep_even(loads: Vec<Arc<Self>>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            Self::compare(&loads);
        }
    }

    fn compare(loads: &[Arc<Self>]) {
        let requests = |load: &Arc<Self>| load.requests.load(Relaxed);
        if loads.iter().all(|load| requests(load) < LEAST_SAMPLE) {
            return;
        }
        let mean = loads.iter().map(requests).sum::<u64>() / loads.len() as u64;
        // Moving a socket's only client would just move the load.
        let crowded = loads.iter().filter(|load| load.has_several_clients.load(Relaxed));
        if let Some(busiest) = crowded.max_by_key(|load| requests(load)).filter(|load| 2 * requests(load) > 3 * mean) {
            busiest.should_shed.store(true, Relaxed);
        }
        for load in loads {
            load.requests.store(0, Relaxed);
            load.last_port.store(0, Relaxed);
            load.has_several_clients.store(false, Relaxed);
        }
    }
}
