use std::sync::Arc;

use headgate_core::{ApiKey, DEFAULT_TENANT, Invalid, KeyId, Overstep, Quotas, Verifier};
use serde::{Deserialize, Serialize};

/// All that can be said of a key without giving it away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyInfo {
    /// Its public name.
    pub id: KeyId,
    /// The only tenant that it speaks for, or `None` for a service key.
    pub tenant: Option<String>,
    /// What its holder may make a server keep.
    pub quotas: Quotas,
    /// What it is for.
    pub note: Option<String>,
    /// When it was made, since the Unix epoch, or `None` for an offline key.
    pub created_ms: Option<u64>,
}

/// What the directory holds for a key.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyRecord {
    #[serde(flatten)]
    pub info: KeyInfo,
    verifier: Verifier,
}

/// Who is calling: the holder of a key, or somebody whom the listener lets in without one.
#[derive(Clone, Debug)]
pub struct Credential(pub(super) Option<Arc<KeyRecord>>);

/// Why a caller gets no decision. Nothing was charged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Denied {
    /// The key is malformed, made up or revoked.
    #[error("the key is not one that this server knows; it may be mistyped or revoked")]
    UnknownKey,
    /// The directory could not be asked.
    #[error("the key cannot be verified now, because the directory is out of reach")]
    Unverifiable,
    /// A tenant's key may not do this.
    #[error("{0}")]
    Forbidden(Invalid),
    /// The request asks for more than a quota.
    #[error("the request {0}")]
    Overstep(#[from] Overstep),
    /// The request has a mistake.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl KeyRecord {
    pub fn of(key: &ApiKey, note: Option<&str>, created_ms: Option<u64>) -> Self {
        let (tenant, note) = (key.tenant().map(String::from), note.map(String::from));
        Self {
            info: KeyInfo { id: key.id(), tenant, quotas: *key.quotas(), note, created_ms },
            verifier: key.verifier(),
        }
    }
}

impl Credential {
    /// A caller on a listener that requires no key, who may do all that a service may.
    pub const KEYLESS: Self = Self(None);

    /// The caller's key, if it has one.
    #[inline]
    pub fn key(&self) -> Option<&KeyInfo> {
        self.0.as_ref().map(|record| &record.info)
    }

    /// The secret that the server shares with the key's holder.
    #[inline]
    pub fn verifier(&self) -> Option<&Verifier> {
        self.0.as_ref().map(|record| &record.verifier)
    }

    /// Whom this caller's checks count for when they name no tenant.
    #[inline]
    pub fn default_tenant(&self) -> &str {
        self.confined_to().unwrap_or(DEFAULT_TENANT)
    }

    /// Refuses a tenant's key, for a `feature` that is not made of checks and so cannot be confined to one tenant.
    pub fn require_service(&self, feature: &str) -> Result<(), Denied> {
        match self.confined_to() {
            None => Ok(()),
            Some(_) => Err(Denied::Forbidden(Invalid::new(format!("a tenant's key may not use {feature}")))),
        }
    }

    #[inline]
    fn confined_to(&self) -> Option<&str> {
        self.key()?.tenant.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tenants::decode;

    #[test]
    fn version_1_of_a_record_is_read_whole() {
        let key = ApiKey::new(Some("acme/é"), Quotas::TENANT, std::array::from_fn(|at| at as u8)).unwrap();
        let stored: KeyRecord = decode("", include_bytes!("../../tests/formats/key-record-v1")).unwrap();
        assert_eq!(stored, KeyRecord::of(&key, Some("edge"), Some(1_798_761_600_000)));
    }
}
