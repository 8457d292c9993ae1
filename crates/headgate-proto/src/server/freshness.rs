//! When a request may be carried out, judged by the time in its id.

use std::time::Duration;

use headgate_core::time::{Micros, micros};

use crate::Dropped;
use crate::wire::frame::Head;

/// The most that a client's clock may differ from a server's. A short dedup time on a shared store allows less.
pub const MAX_SKEW: Duration = Duration::from_secs(2);

/// The rules for the requests of one datagram.
pub(super) struct Freshness {
    pub now: Micros,
    pub not_before: Micros,
    /// The server's dedup time or the key's, whichever is shorter.
    pub dedup: Micros,
    pub is_store_shared: bool,
}

impl Freshness {
    /// Whether a copy could still be sent when the first has been forgotten. Such a request is not carried out.
    #[inline]
    pub fn outlasts_dedup(&self, head: &Head) -> bool {
        head.replay_time() > self.dedup
    }

    /// If the request is fresh, gives the last time at which any copy of it is.
    #[inline]
    pub fn judge(&self, head: &Head) -> Result<Micros, Dropped> {
        let mut skew = micros(MAX_SKEW);
        if self.is_store_shared && !self.outlasts_dedup(head) {
            // Only the receipt stops a copy at another member, so it must outlast the skew on both sides. The other
            // half of its spare time is for the members' own clocks to differ, and for the way to the store.
            skew = skew.min((self.dedup - head.replay_time()) / 4);
        }
        let made_at = head.id.made_at();
        let fresh_until = made_at + head.replay_time().min(self.dedup) + skew;
        if made_at > self.now + skew {
            Err(Dropped::Early)
        } else if made_at < self.not_before || self.now > fresh_until {
            Err(Dropped::Stale)
        } else {
            Ok(fresh_until)
        }
    }
}
