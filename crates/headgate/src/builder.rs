use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use headgate_core::time::{DAY, MILLISECOND, MINUTE, micros};
use headgate_core::{Invalid, Limit, OnStoreError};
use headgate_store::shared::backend::Backend;
use headgate_store::shared::{SharedOptions, SharedStore, backend_for_store};
use headgate_store::{Clock, DataDir, MIN_MEMORY, MemoryOptions, MemoryStore, Store, StoreError};

use crate::{Error, Limiter, Limits};

/// Sets up a [`Limiter`].
///
/// ```
/// # use headgate::{Limit, Limiter};
/// let limiter = Limiter::builder().limit("login", Limit::parse("window=10/15m")?).max_memory(64 << 20).build()?;
/// # Ok::<(), headgate::Error>(())
/// ```
#[must_use]
pub struct Builder {
    limits: Result<Limits, Invalid>,
    /// `None` for the memory store.
    pub(crate) backend: Result<Option<Box<dyn Backend>>, StoreError>,
    store_timeout: Duration,
    on_store_error: Option<OnStoreError>,
    memory: MemoryOptions,
    data_dir: Option<PathBuf>,
    dedup_ttl: Duration,
    shadow: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            limits: Ok(Limits::default()),
            backend: Ok(None),
            store_timeout: Duration::from_secs(1),
            on_store_error: None,
            memory: MemoryOptions::default(),
            data_dir: None,
            dedup_ttl: Duration::from_secs(10),
            shadow: false,
        }
    }
}

impl Builder {
    /// Adds a named limit, or replaces one.
    pub fn limit(mut self, name: impl Into<String>, limit: Limit) -> Self {
        self.limits = self.limits.and_then(|mut limits| limits.insert(name, limit).map(|()| limits));
        self
    }

    /// Replaces all the named limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Ok(limits), ..self }
    }

    /// Where the counts live: `memory`, which is the default, or the URL of a database that several processes share.
    ///
    /// | URL | cargo feature |
    /// |---|---|
    /// | `postgres://` | `postgres` |
    /// | `redis://`, `rediss://`, `redis+cluster://` | `redis` |
    ///
    /// The limiter connects when it is first used, or at [`Limiter::ready`]. Its connections run on the multi-threaded
    /// Tokio runtime that it is built in, or else on a thread of its own.
    pub fn store(self, url: &str) -> Self {
        Self { backend: backend_for_store(url), ..self }
    }

    /// The deadline of each call to a shared store: 1 s unless set, and from 1 ms to a minute.
    pub fn store_timeout(self, store_timeout: Duration) -> Self {
        Self { store_timeout, ..self }
    }

    /// Answers in this way while a shared store is out of reach, and marks those answers
    /// [`degraded`](crate::Decision::degraded). Unless this is set, or each limit of a check makes
    /// [its own choice](Limit::on_store_error), the caller gets the error.
    pub fn on_store_error(self, choice: OnStoreError) -> Self {
        Self { on_store_error: Some(choice), ..self }
    }

    /// The most bytes that counts may take in this process: 1 GiB unless set, and at least 1 MiB. It is taken only as
    /// keys arrive. At the ceiling, the keys with the least to lose are dropped.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.memory.max_memory = bytes;
        self
    }

    /// Keeps the counts in a directory, which only one limiter can have open. [`Limiter::close`], or dropping the last
    /// clone, loses nothing, and a kill about a second. Time spent down counts as elapsed. A shared store does not use it.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// How long a request with an id is remembered: 10 s unless set, and from 1 ms to a day.
    pub fn dedup_ttl(self, dedup_ttl: Duration) -> Self {
        Self { dedup_ttl, ..self }
    }

    /// Makes every limit a shadow, so that nobody is refused: for development and first roll-outs.
    pub fn shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// Takes the time from `clock`, even on a shared store.
    ///
    /// ```
    /// # use headgate::{Clock, Limit, Limiter};
    /// # use std::sync::{Arc, Mutex};
    /// # use std::time::Duration;
    /// let time = Arc::new(Mutex::new(Duration::ZERO));
    /// let shared = time.clone();
    /// let limiter = Limiter::builder().clock(Clock::from_fn(move || *shared.lock().unwrap())).build()?;
    /// let hourly = limiter.handle(Limit::parse("1/h")?)?;
    /// assert!(hourly.check("alice")?.allowed());
    /// assert!(!hourly.check("alice")?.allowed());
    /// *time.lock().unwrap() += Duration::from_secs(3600);
    /// assert!(hourly.check("alice")?.allowed());
    /// # Ok::<(), headgate::Error>(())
    /// ```
    pub fn clock(mut self, clock: Clock) -> Self {
        self.memory.clock = clock;
        self
    }

    /// Checks the settings and opens the store.
    pub fn build(mut self) -> Result<Limiter, Error> {
        let limits = self.limits?;
        let dedup_ttl = micros(self.dedup_ttl);
        if !(MILLISECOND..=DAY).contains(&dedup_ttl) {
            return Err(Invalid::new("must be from 1 ms to a day").within("dedup_ttl").into());
        }
        if self.memory.max_memory < MIN_MEMORY {
            return Err(Invalid::new("must be at least 1MiB").within("max_memory").into());
        }
        if !(MILLISECOND..=MINUTE).contains(&micros(self.store_timeout)) {
            return Err(Invalid::new("must be from 1 ms to a minute").within("store_timeout").into());
        }
        let store = match self.backend? {
            Some(backend) => {
                let options = SharedOptions {
                    timeout: self.store_timeout,
                    on_store_error: self.on_store_error,
                    memory: self.memory,
                };
                Store::Shared(Arc::new(SharedStore::open(backend, options)?))
            }
            None => {
                self.memory.data_dir = self.data_dir.map(DataDir::open).transpose()?.map(Arc::new);
                Store::Memory(Arc::new(MemoryStore::open(self.memory)?))
            }
        };
        Limiter::assemble(store, limits, dedup_ttl, self.shadow)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
