//! The two one-way steps from a key: to its verifier, which is kept, and from that to its id, which is public.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::Invalid;

/// The SHA-256 of a key's text. A key has 256 random bits, so no slow hash is needed.
///
/// It cannot be presented in place of the key. It is a secret all the same, since it is all that a key's holder and a
/// server have in common to derive encryption keys from. Comparing two takes constant time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Verifier([u8; 32]);

/// The public name of a key: the first 8 bytes of the SHA-256 of `headgate key id` and its [`Verifier`], written in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub [u8; 8]);

impl Verifier {
    /// The verifier of whatever was presented as a key.
    #[inline]
    pub fn of(presented: &[u8]) -> Self {
        Self(Sha256::digest(presented).into())
    }

    /// The id of the key.
    #[inline]
    pub fn id(&self) -> KeyId {
        let digest = Sha256::new_with_prefix("headgate key id").chain_update(self.0).finalize();
        KeyId(*digest.first_chunk().expect("a digest has 32 bytes"))
    }

    /// The material to derive encryption keys from.
    pub fn reveal(&self) -> &[u8; 32] {
        &self.0
    }
}

impl KeyId {
    /// Its text, with no allocation.
    #[inline]
    pub fn write<'a>(&self, buffer: &'a mut [u8; 16]) -> &'a str {
        HEXLOWER_PERMISSIVE.encode_mut_str(&self.0, buffer)
    }
}

impl PartialEq for Verifier {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // By words, since each comparison passes a barrier to the optimiser.
        let words = |verifier: &Self| [0, 1].map(|half| u128::from_ne_bytes(verifier.0.as_chunks().0[half]));
        words(self).ct_eq(&words(other)).into()
    }
}

impl Eq for Verifier {}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier(..)")
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.write(&mut [0; _]))
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The message of a mistake does not repeat the text, which may be the key itself.
impl FromStr for KeyId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Invalid::new("is not the id of a key, which is 16 hexadecimal digits"))
    }
}

impl Serialize for KeyId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for KeyId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
