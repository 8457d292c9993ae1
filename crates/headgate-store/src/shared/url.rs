//! Chooses a backend by the scheme of its URL.

use super::backend::Backend;
use crate::StoreError;

/// The backend for `url`. It does not connect yet.
pub fn backend_for(url: &str) -> Result<Box<dyn Backend>, StoreError> {
    let url = url.trim();
    // Only the scheme is ever quoted, since the rest may hold a password.
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    let is_postgres = ["postgres", "postgresql"].contains(&scheme.as_str());
    let is_redis = ["redis", "rediss", "valkey", "valkeys"].contains(&scheme.trim_end_matches("+cluster"));
    #[cfg(feature = "postgres")]
    if is_postgres {
        return Ok(Box::new(crate::postgres::PostgresBackend::from_url(url)?));
    }
    #[cfg(feature = "redis")]
    if is_redis {
        return Ok(Box::new(crate::redis::RedisBackend::new(&scheme, &url[scheme.len() + "://".len()..])?));
    }
    Err(StoreError::Url(if is_postgres || is_redis {
        let feature = if is_postgres { "postgres" } else { "redis" };
        format!("starts with {scheme}://, which needs the cargo feature \"{feature}\"")
    } else {
        "must be \"memory\", or start with postgres://, redis://, rediss:// or redis+cluster://".into()
    }))
}
