use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use arc_swap::ArcSwap;
use headgate_core::time::Micros;
use headgate_core::{
    Calendar, Check, Decision, Environment, Group, Invalid, Limit, MAX_BATCH, MAX_ENTRIES, Operation, Outcome,
    Translation, Translator,
};
use headgate_store::{MemoryStats, MemoryStore, StoreError};

use crate::wait::Waiters;
use crate::{Builder, Error, Limits};

/// Decides whether work may proceed. Clones are cheap, and share their counts.
///
/// ```
/// # use headgate::{Check, Entry, Limiter};
/// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
/// let limiter = Limiter::new();
/// let upload = Check::new(Entry::named("ingest")).and(Entry::named("payload").cost(52_000)).tenant("acme");
/// let decision = limiter.check(&upload).await?;
/// assert!(decision.allowed());
/// assert_eq!(decision.limits()[0].remaining(), Some(199));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: MemoryStore,
    limits: ArcSwap<Limits>,
    /// Goes up whenever a name may have come to stand for another limit.
    pub generation: AtomicU64,
    pub waiters: Waiters,
    dedup_ttl: Micros,
    pub shadow: bool,
    nonce_base: u128,
    nonces_used: AtomicU64,
}

/// The limits as they stand for one call.
pub(crate) struct Context<'a> {
    inner: &'a Inner,
    limits: arc_swap::Guard<Arc<Limits>>,
    pub translator: Translator<'a>,
}

impl Limiter {
    /// A limiter in this process's memory, with the built-in [`Limits`].
    ///
    /// # Panics
    ///
    /// If the system refuses it a thread or address space. [`Limiter::builder`] returns that as an error.
    pub fn new() -> Self {
        Self::builder().build().expect("the system refused the limiter what it needs")
    }

    /// Sets up a limiter with other limits or settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn assemble(store: MemoryStore, limits: Limits, dedup_ttl: Micros, shadow: bool) -> Result<Self, Error> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| StoreError::System {
            action: "get random bytes".into(),
            cause: std::io::Error::other(cause),
        })?;
        Ok(Self(Arc::new(Inner {
            store,
            limits: ArcSwap::from_pointee(limits),
            generation: AtomicU64::new(1),
            waiters: Waiters::default(),
            dedup_ttl,
            shadow,
            nonce_base: u128::from_le_bytes(random),
            nonces_used: AtomicU64::new(0),
        })))
    }

    /// Decides, and charges every limit if all of them admit. A refusal charges nothing.
    pub async fn check(&self, check: &Check<'_>) -> Result<Decision, Error> {
        self.0.decide_now(Operation::Check, check)
    }

    /// Says what [`check`](Self::check) would decide, with the counts as they stand. It changes nothing.
    pub async fn peek(&self, check: &Check<'_>) -> Result<Decision, Error> {
        self.0.decide_now(Operation::Peek, check)
    }

    /// Decides up to 1,000 checks, each on its own and in order. If one has a mistake, none is charged.
    ///
    /// ```
    /// # use headgate::{Check, Entry, Limit, Limiter};
    /// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
    /// let limiter = Limiter::builder().limit("series", Limit::parse("distinct=2")?).build()?;
    /// let checks = ["cpu", "disk", "net", "cpu"].map(|name| Check::new(Entry::named("series").member(name)));
    /// let decisions = limiter.check_batch(&checks).await?;
    /// assert!(decisions.iter().map(|decision| decision.allowed()).eq([true, true, false, true]));
    /// # Ok(()) }
    /// ```
    pub async fn check_batch(&self, checks: &[Check<'_>]) -> Result<Vec<Decision>, Error> {
        /// Far enough ahead to hide a cache miss.
        const PREFETCH_DISTANCE: usize = 16;
        let translations = self.0.translate_batch(checks)?;
        let store = &self.0.store;
        let mut upcoming = translations.iter().map(|translation| store.prefetch_group(&translation.group));
        upcoming.by_ref().take(PREFETCH_DISTANCE).for_each(drop);
        let now = store.now();
        let decisions = translations.iter().zip(checks).map(|(translation, check)| {
            upcoming.next();
            translation.decision(check, &store.apply(&translation.group, now))
        });
        Ok(decisions.collect())
    }

    /// Corrects the estimates of an admitted check to each entry's [`actual`](crate::Entry::actual) cost, and releases
    /// the concurrent members that it names.
    ///
    /// A refund never lifts a limit above full, and never credits a later window than the one that was charged. An
    /// overrun is charged now, even into debt.
    ///
    /// ```
    /// # use headgate::{Check, Entry, Limit, Limiter};
    /// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
    /// let limiter = Limiter::builder().limit("tokens", Limit::parse("window=10000/m")?).build()?;
    /// let estimate = Entry::named("tokens").cost(4_000);
    /// let decision = limiter.check(&Check::new(estimate.clone())).await?;
    /// limiter.settle(&Check::new(estimate.clone().actual(1_500)).at_ms(decision.at_ms())).await?;
    /// assert_eq!(limiter.peek(&Check::new(estimate)).await?.limits()[0].used(), 1_500);
    /// # Ok(()) }
    /// ```
    pub async fn settle(&self, check: &Check<'_>) -> Result<(), Error> {
        self.0.change(Operation::Settle, check)
    }

    /// Frees the [`member`](crate::Entry::member) of each concurrent or distinct limit in `check`.
    pub async fn release(&self, check: &Check<'_>) -> Result<(), Error> {
        self.0.change(Operation::Release, check)
    }

    /// Forgets the keys in `check`.
    pub async fn reset(&self, check: &Check<'_>) -> Result<(), Error> {
        self.0.change(Operation::Reset, check)
    }

    /// Adds each entry's [`latency`](crate::Entry::latency) to its latency limit.
    ///
    /// ```
    /// # use headgate::{Check, Entry, Limit, Limiter};
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
    /// let limiter = Limiter::new();
    /// let backend = Entry::inline(Limit::parse("latency=200ms min_samples=1")?).key("search");
    /// limiter.report(&Check::new(backend.clone().latency(Duration::from_secs(2)))).await?;
    /// assert!(!limiter.check(&Check::new(backend)).await?.allowed());
    /// # Ok(()) }
    /// ```
    pub async fn report(&self, check: &Check<'_>) -> Result<(), Error> {
        self.0.change(Operation::Report, check)
    }

    /// The named limits in force.
    pub fn limits(&self) -> Limits {
        Limits::clone(&self.0.limits.load())
    }

    /// Replaces the named limits, for every clone and [`Handle`](crate::Handle). Counts are kept, unless a limit
    /// changes its kind.
    pub fn set_limits(&self, limits: Limits) {
        self.0.limits.store(Arc::new(limits));
        self.0.generation.fetch_add(1, Release);
        self.0.waiters.wake_all();
    }

    /// How much this process's memory holds.
    pub fn memory_stats(&self) -> MemoryStats {
        self.0.store.stats()
    }

    /// Succeeds once the store answers.
    pub async fn ready(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Saves the counts to the [data directory](Builder::data_dir), if there is one, and lets go of it. Dropping the
    /// last clone does the same, but can only log a failure.
    pub async fn close(&self) -> Result<(), Error> {
        Ok(self.0.store.close()?)
    }
}

impl Inner {
    #[inline]
    pub fn context(&self) -> Context<'_> {
        let translator = Translator {
            fingerprints: self.store.fingerprints(),
            dedup_ttl: self.dedup_ttl,
            shadow: self.shadow,
            unix_offset: self.store.unix_offset(),
        };
        Context { inner: self, limits: self.limits.load(), translator }
    }

    #[inline]
    pub fn translate(&self, operation: Operation, check: &Check<'_>) -> Result<Translation, Invalid> {
        let context = self.context();
        context.translator.translate(operation, check, &context)
    }

    pub fn translate_batch(&self, checks: &[Check<'_>]) -> Result<Vec<Translation>, Invalid> {
        if checks.len() > MAX_BATCH {
            let problem = format!("has {} entries; a batch holds at most {MAX_BATCH} checks", checks.len());
            return Err(Invalid::new(problem).within("checks"));
        }
        let context = self.context();
        let mut translations = Vec::with_capacity(checks.len());
        for (position, check) in checks.iter().enumerate() {
            let translation = context.translator.translate(Operation::Check, check, &context);
            translations.push(translation.map_err(|fault| fault.within(format_args!("checks[{position}]")))?);
        }
        Ok(translations)
    }

    #[inline]
    pub fn decide_now(&self, operation: Operation, check: &Check<'_>) -> Result<Decision, Error> {
        let translation = self.translate(operation, check)?;
        Ok(translation.decision(check, &self.apply(&translation.group)))
    }

    fn change(&self, operation: Operation, check: &Check<'_>) -> Result<(), Error> {
        self.apply(&self.translate(operation, check)?.group);
        Ok(())
    }

    #[inline]
    pub fn apply(&self, group: &Group) -> Outcome {
        self.store.prefetch_group(group);
        let outcome = self.store.apply(group, self.store.now());
        if !group.operation.reads() {
            group.steps.iter().for_each(|step| self.waiters.wake(step.key));
        }
        outcome
    }
}

impl Environment for Context<'_> {
    #[inline]
    fn limit(&self, name: &str) -> Option<&Limit> {
        self.limits.get(name)
    }

    fn names(&self) -> Vec<&str> {
        self.limits.iter().map(|(name, _)| name).collect()
    }

    fn calendar(&self) -> &Calendar {
        static UTC: Calendar = Calendar::UTC;
        &UTC
    }

    fn now(&self) -> Micros {
        self.inner.store.now()
    }

    fn nonce(&self) -> u128 {
        self.inner.nonce_base.wrapping_add(self.inner.nonces_used.fetch_add(MAX_ENTRIES as u64, Relaxed).into())
    }
}

impl Default for Limiter {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("limits", &self.0.limits).finish_non_exhaustive()
    }
}
