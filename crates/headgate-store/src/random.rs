use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use headgate_core::MAX_ENTRIES;

use crate::StoreError;

/// Bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other).map_err(StoreError::system("get random bytes"))?;
    Ok(bytes)
}

/// Numbers that no other source gives, here or on another node. Each leaves room for one per entry of a check.
#[derive(Debug)]
pub struct Nonces {
    base: u128,
    used: AtomicU64,
}

impl Nonces {
    /// A source that starts at random.
    pub fn new() -> Result<Self, StoreError> {
        Ok(Self { base: u128::from_le_bytes(random_bytes()?), used: AtomicU64::new(0) })
    }

    /// The next number.
    pub fn next(&self) -> u128 {
        self.base.wrapping_add(self.used.fetch_add(MAX_ENTRIES as u64, Relaxed).into())
    }
}
