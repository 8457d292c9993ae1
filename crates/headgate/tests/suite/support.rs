//! A limiter on a clock that the test moves, and short ways to write checks.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use headgate::{Builder, Catalog, Check, Clock, Decision, Entry, Limit, Limiter, Plan};

/// 2027-01-01T00:00:00Z.
pub const START: Duration = Duration::from_secs(1_798_761_600);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn limit(text: &str) -> Limit {
    Limit::parse(text).unwrap()
}

pub fn inline<'a>(text: &str) -> Entry<'a> {
    Entry::inline(limit(text))
}

pub fn all<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Check<'a> {
    entries.into_iter().fold(Check::default(), Check::and)
}

#[derive(Clone)]
pub struct TestClock(Arc<AtomicU64>);

impl TestClock {
    pub fn new() -> Self {
        Self(Arc::new(AtomicU64::new(START.as_micros() as u64)))
    }

    pub fn micros(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_micros() as u64, Ordering::SeqCst);
    }

    pub fn step_back(&self, by: Duration) {
        self.0.fetch_sub(by.as_micros() as u64, Ordering::SeqCst);
    }

    pub fn builder(&self) -> Builder {
        let clock = self.clone();
        Limiter::builder().clock(Clock::from_fn(move || Duration::from_micros(clock.micros())))
    }
}

/// A limiter and its clock.
pub struct Rig {
    pub limiter: Limiter,
    pub clock: TestClock,
    url: String,
}

impl Deref for Rig {
    type Target = Limiter;

    fn deref(&self) -> &Limiter {
        &self.limiter
    }
}

impl Rig {
    pub async fn open(url: &str) -> Self {
        let clock = TestClock::new();
        Self { limiter: connect(clock.builder(), url).await, clock, url: url.into() }
    }

    /// A limiter with this one's clock and store: another process, as far as a shared store can tell.
    pub async fn replica(&self) -> Limiter {
        if self.url == "memory" { self.limiter.clone() } else { connect(self.clock.builder(), &self.url).await }
    }

    pub fn define(&self, name: &str, text: &str) {
        let mut limits = self.limits();
        limits.insert(name, limit(text)).unwrap();
        self.set_limits(limits);
    }

    pub async fn ask(&self, entry: &Entry<'_>) -> Decision {
        self.check(&Check::new(entry.clone())).await.unwrap()
    }

    pub async fn used(&self, entry: &Entry<'_>) -> u64 {
        self.peek(&Check::new(entry.clone())).await.unwrap().limits()[0].used()
    }

    /// How many of `tries` checks pass.
    pub async fn admitted(&self, entry: &Entry<'_>, tries: usize) -> usize {
        admitted(self, &Check::new(entry.clone()), tries).await
    }
}

/// With a deadline that a loaded machine does not reach.
pub async fn connect(builder: Builder, url: &str) -> Limiter {
    let limiter = builder.store(url).store_timeout(secs(30)).build().unwrap();
    limiter.ready().await.unwrap();
    limiter
}

pub async fn admitted(limiter: &Limiter, check: &Check<'_>, tries: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..tries {
        admitted += usize::from(limiter.check(check).await.unwrap().allowed());
    }
    admitted
}

/// Makes all the checks at once, spread over `limiters`.
pub async fn at_once(limiters: &[Limiter], checks: impl IntoIterator<Item = Check<'static>>) -> Vec<Decision> {
    let calls = checks.into_iter().zip(limiters.iter().cycle().cloned());
    let tasks: Vec<_> =
        calls.map(|(check, limiter)| tokio::spawn(async move { limiter.check(&check).await })).collect();
    let mut decisions = Vec::new();
    for task in tasks {
        decisions.push(task.await.unwrap().unwrap());
    }
    decisions
}

pub fn count_allowed(decisions: &[Decision]) -> usize {
    decisions.iter().filter(|decision| decision.allowed()).count()
}

/// Polls, in real time, for something that happens in the background.
pub async fn eventually(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let started = std::time::Instant::now();
    while !has_happened().await {
        assert!(started.elapsed() < secs(60), "gave up waiting until {what}");
        tokio::time::sleep(ms(5)).await;
    }
}

/// The built-in limits and `monthly`, and a plan `pro` that raises some.
pub fn catalog() -> Catalog {
    let (mut catalog, mut pro) = (Catalog::default(), Plan::default());
    catalog.limits.insert("monthly", limit("window=3/month")).unwrap();
    pro.retention = Some(DAY * 90);
    let limits = [("ingest", "1000/s burst=2000"), ("series", "unlimited"), ("monthly", "window=5/month")];
    pro.limits.extend(limits.map(|(name, text)| (name.to_owned(), limit(text))));
    catalog.plans.insert("pro".into(), pro);
    catalog
}

/// Makes a test of each named function in `$module`, which is called with `$argument`.
macro_rules! tests_of {
    ($module:path, $argument:expr; $($name:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            use $module as cases;
            cases::$name($argument).await;
        }
    )*};
}
