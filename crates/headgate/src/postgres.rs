//! Keeping the counts in PostgreSQL over the application's own connection pool.

use std::sync::{Arc, OnceLock};

pub use headgate_store::postgres::deadpool_postgres;
use headgate_store::postgres::{DEFAULT_SCHEMA, Pool, PostgresBackend};

use crate::Builder;

/// A [`deadpool_postgres::Pool`], or the place for one that the application makes later. Clones share that place.
///
/// ```no_run
/// # use headgate::{Limiter, postgres::{PostgresPool, deadpool_postgres::Pool}};
/// # async fn example(pool: Pool) -> Result<(), headgate::Error> {
/// let later = PostgresPool::empty().schema("limits");
/// let limiter = Limiter::builder().postgres_pool(later.clone()).build()?;
/// // Until now, every call has been `StoreError::NoPool`.
/// later.supply(pool);
/// limiter.ready().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct PostgresPool {
    pool: Arc<OnceLock<Pool>>,
    schema: String,
}

impl PostgresPool {
    /// The place for a pool.
    pub fn empty() -> Self {
        Self { pool: Arc::default(), schema: DEFAULT_SCHEMA.into() }
    }

    /// Keeps the counts in this schema, rather than in `headgate`.
    #[must_use]
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: schema.into(), ..self }
    }

    /// Hands over the pool. False if there is one already, which stays.
    pub fn supply(&self, pool: Pool) -> bool {
        self.pool.set(pool).is_ok()
    }
}

impl From<Pool> for PostgresPool {
    fn from(pool: Pool) -> Self {
        Self { pool: Arc::new(pool.into()), ..Self::empty() }
    }
}

impl Builder {
    /// Keeps the counts in PostgreSQL, in place of [`Builder::store`]. Each batch borrows a connection for one
    /// statement, so it is never part of the application's transactions.
    pub fn postgres_pool(mut self, pool: impl Into<PostgresPool>) -> Self {
        let PostgresPool { pool, schema } = pool.into();
        self.backend = PostgresBackend::from_pool(pool, &schema).map(|backend| Some(Box::new(backend) as _));
        self
    }
}
