//! Keeps a datagram that was charged to saved counts from being charged again after a restart.
//!
//! A server drops what is dated before its start, but a client whose clock is ahead dates its requests later than that.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use headgate_proto::{MAX_SKEW, Responder, ResponderConfig};
use tracing::{info, warn};

pub struct RestartGuard {
    /// Exists for as long as a request that was let in may be dated in the future.
    marker: PathBuf,
    not_before: SystemTime,
}

impl RestartGuard {
    pub fn start(data_dir: &Path, config: &mut ResponderConfig) -> anyhow::Result<Self> {
        let marker = data_dir.join("udp-running");
        if marker.exists() {
            info!(wait = ?MAX_SKEW, "the last run did not stop cleanly, so UDP requests are dropped at first");
            config.not_before += MAX_SKEW;
        }
        File::create(&marker).with_context(|| format!("server.udp: cannot create {}", marker.display()))?;
        Ok(Self { marker, not_before: config.not_before })
    }

    pub async fn finish(self, responder: &Responder) {
        let safe_at = responder.safe_to_restart_at().max(self.not_before);
        tokio::time::sleep(safe_at.duration_since(SystemTime::now()).unwrap_or_default()).await;
        if let Err(error) = fs::remove_file(&self.marker) {
            warn!(%error, file = %self.marker.display(), "cannot remove it, so the next start will take this for a crash");
        }
    }
}
