use std::error::Error;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Tenant;
use crate::lookup::{Loading, Source};

/// More plans than anybody sells, so that a provider cannot fill memory with their names.
const MAX_SHARED_RECORDS: usize = 1_024;

/// Looks tenants up in the application's own tables.
///
/// The limiter caches each answer, for 30 s if there is a tenant and 5 s if there is none, and asks once per period
/// however many callers wait. A tenant that is in use is refreshed in the background. After an error, or no answer within
/// the store's timeout, the last answer stands; with none yet, the defaults apply.
///
/// ```
/// # use headgate::{Check, Entry, Limit, Limiter, Provider, Reason, Tenant};
/// struct Accounts;
///
/// impl Provider for Accounts {
///     type Error = std::io::Error;
///
///     async fn tenant(&self, name: &str) -> Result<Option<Tenant>, Self::Error> {
///         let mut tenant = Tenant::default(); // from a query, in a real application
///         tenant.suspended = name == "overdue";
///         Ok(Some(tenant))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), headgate::Error> {
/// let limiter = Limiter::builder().provider(Accounts).build()?;
/// let decision = limiter.check(&Check::new(Entry::named("requests")).tenant("overdue")).await?;
/// assert_eq!(decision.reason(), Some(Reason::Suspended));
/// # Ok(()) }
/// ```
pub trait Provider: Send + Sync + 'static {
    /// Why a look-up failed. It is logged.
    type Error: Into<Box<dyn Error + Send + Sync>>;

    /// The tenant called `name`, if there is one. It may name a plan of the [`Catalog`](crate::Catalog), or carry its
    /// limits itself. The name may be anything that a caller sent, of up to 256 bytes.
    fn tenant(&self, name: &str) -> impl Future<Output = Result<Option<Tenant>, Self::Error>> + Send;
}

pub(crate) struct ProviderSource<P> {
    provider: P,
    shared: SharedRecords,
}

impl<P> ProviderSource<P> {
    pub fn new(provider: P) -> Self {
        Self { provider, shared: SharedRecords::default() }
    }
}

impl<P: Provider> Source<Tenant> for ProviderSource<P> {
    fn load<'a>(&'a self, names: &'a [String]) -> Loading<'a, Tenant> {
        Box::pin(async move {
            let tenant = self.provider.tenant(&names[0]).await.map_err(Into::into);
            vec![tenant.map(|tenant| tenant.map(|tenant| self.shared.share(tenant)))]
        })
    }

    fn batch_size(&self) -> usize {
        1
    }

    fn is_pinned(&self, tenant: &Tenant) -> bool {
        tenant.suspended
    }
}

/// The last record seen for each plan. Most tenants on a plan have the same one, and one copy stays in the processor's
/// cache.
#[derive(Default)]
pub(super) struct SharedRecords(Mutex<HashMap<Option<String>, Arc<Tenant>>>);

impl SharedRecords {
    pub fn share(&self, tenant: Tenant) -> Arc<Tenant> {
        let mut by_plan = self.0.lock();
        if let Some(same) = by_plan.get(&tenant.plan).filter(|last| ***last == tenant) {
            return same.clone();
        }
        let tenant = Arc::new(tenant);
        if by_plan.len() < MAX_SHARED_RECORDS {
            by_plan.insert(tenant.plan.clone(), tenant.clone());
        }
        tenant
    }
}
