use std::time::Duration;

use headgate_core::{Check, Decision};

use crate::gate::Caller;
use crate::{Error, Hold, Limiter, Terms};

/// The caller of a request, and the limiter as that caller's tenant sees it. The layer puts one among the extensions of
/// each request that it admits.
///
/// Its calls are those of [`Limiter`], but count for the caller's tenant whichever a check names. Callers without a
/// tenant share one, so give [`Caller::key`] as the key to count for each of them.
///
/// ```
/// # use axum::{Extension, http::StatusCode};
/// # use headgate::{Check, Entry, tower::CallerLimiter};
/// async fn ingest(Extension(limiter): Extension<CallerLimiter>, lines: String) -> StatusCode {
///     let entry = Entry::named("ingest").key(limiter.caller().key()).cost(lines.lines().count() as u64);
///     match limiter.check(Check::new(entry)).await {
///         Ok(decision) if decision.allowed() => StatusCode::ACCEPTED,
///         Ok(_) => StatusCode::TOO_MANY_REQUESTS,
///         Err(_) => StatusCode::SERVICE_UNAVAILABLE,
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct CallerLimiter {
    limiter: Limiter,
    caller: Caller,
    degraded: bool,
}

impl CallerLimiter {
    #[inline]
    pub(super) fn new(limiter: Limiter, caller: Caller, degraded: bool) -> Self {
        Self { limiter, caller, degraded }
    }

    /// Who is calling.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Whether a fallback admitted the request, because the store was out of reach.
    pub fn degraded(&self) -> bool {
        self.degraded
    }

    /// See [`Limiter::check`].
    pub async fn check(&self, check: Check<'_>) -> Result<Decision, Error> {
        self.limiter.check(&self.scope(check)).await
    }

    /// See [`Limiter::check_batch`].
    pub async fn check_batch(&self, checks: Vec<Check<'_>>) -> Result<Vec<Decision>, Error> {
        let checks: Vec<_> = checks.into_iter().map(|check| self.scope(check)).collect();
        self.limiter.check_batch(&checks).await
    }

    /// See [`Limiter::peek`].
    pub async fn peek(&self, check: Check<'_>) -> Result<Decision, Error> {
        self.limiter.peek(&self.scope(check)).await
    }

    /// See [`Limiter::wait`].
    pub async fn wait(&self, check: Check<'_>, max_wait: Duration) -> Result<Decision, Error> {
        self.limiter.wait(&self.scope(check), max_wait).await
    }

    /// See [`Limiter::hold`].
    pub async fn hold(&self, check: Check<'_>, max_wait: Duration) -> Result<Hold, Error> {
        self.limiter.hold(&self.scope(check), max_wait).await
    }

    /// See [`Limiter::settle`].
    pub async fn settle(&self, check: Check<'_>) -> Result<(), Error> {
        self.limiter.settle(&self.scope(check)).await
    }

    /// See [`Limiter::release`].
    pub async fn release(&self, check: Check<'_>) -> Result<(), Error> {
        self.limiter.release(&self.scope(check)).await
    }

    /// See [`Limiter::reset`].
    pub async fn reset(&self, check: Check<'_>) -> Result<(), Error> {
        self.limiter.reset(&self.scope(check)).await
    }

    /// See [`Limiter::report`].
    pub async fn report(&self, check: Check<'_>) -> Result<(), Error> {
        self.limiter.report(&self.scope(check)).await
    }

    /// See [`Limiter::terms`].
    pub async fn terms(&self) -> Result<Terms, Error> {
        self.limiter.terms(self.caller.tenant()).await
    }

    fn scope<'a>(&self, check: Check<'a>) -> Check<'a> {
        check.tenant(self.caller.tenant().to_owned())
    }
}
