//! Chooses a backend by the scheme of its URL.

use super::backend::Backend;
use crate::StoreError;

/// The backend for `url`. It does not connect yet.
pub fn backend_for(url: &str) -> Result<Box<dyn Backend>, StoreError> {
    let url = url.trim();
    // Only the scheme is ever quoted, since the rest may hold a password.
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    let is_redis = ["redis", "rediss", "valkey", "valkeys"].contains(&scheme.trim_end_matches("+cluster"));
    let feature = match scheme.as_str() {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => return Ok(Box::new(crate::postgres::PostgresBackend::from_url(url)?)),
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => "postgres",
        _ if is_redis => "redis",
        _ => {
            return Err(StoreError::Url(
                "must be \"memory\", or start with postgres://, redis://, rediss:// or redis+cluster://".into(),
            ));
        }
    };
    Err(StoreError::Url(format!("starts with {scheme}://, which needs the cargo feature \"{feature}\"")))
}
