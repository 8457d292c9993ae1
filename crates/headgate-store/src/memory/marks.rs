//! What the store notes about an entry besides its state: whether to save it, and how much it would be missed.

use headgate_core::Fingerprint;
use headgate_core::time::Micros;

/// Five bits that travel with an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(pub u8);

impl Marks {
    /// The level is a window's count, rather than a rate's tokens.
    pub const WINDOW: u8 = 1;
    /// It has changed more than once since it was last whole, so it is no one-off key.
    pub const REUSED: u8 = 1 << 1;
    /// It has made a check wait since it was last whole.
    pub const REFUSED: u8 = 1 << 2;
    /// It has changed since it was saved.
    pub const DIRTY: u8 = 1 << 3;
    /// The journal has a copy, which would come back after a restart unless its removal is saved too.
    pub const SAVED: u8 = 1 << 4;

    /// The marks that the journal keeps.
    pub const LASTING: u8 = Self::WINDOW | Self::REUSED | Self::REFUSED;

    #[inline(always)]
    pub fn has(self, mark: u8) -> bool {
        self.0 & mark != 0
    }

    /// The marks after a change, which adds those in `added`. An entry that had expired starts over.
    #[inline(always)]
    pub fn changed(self, was_live: bool, added: u8) -> Self {
        Self(if was_live { self.0 | Self::REUSED } else { self.0 & Self::SAVED } | Self::DIRTY | added)
    }

    /// The marks once the journal has the entry as it stands.
    pub fn saved(self) -> Self {
        Self(self.0 & !Self::DIRTY | Self::SAVED)
    }

    /// Whether dropping the entry must be saved. A saved copy that has expired as it stands needs no help.
    pub fn outlives_removal(self, is_live: bool) -> bool {
        self.has(Self::SAVED) && (is_live || self.has(Self::DIRTY))
    }

    /// Ranks what is lost if the entry is evicted, which is 0 once it has expired. One-off keys come below all that were used again, and those below
    /// all that are being refused; within each class, it is what has been used times how long that still counts.
    pub fn loss(self, key: Fingerprint, used: u64, time_left: Micros) -> u64 {
        if time_left == 0 {
            return 0;
        }
        let class = if self.has(Self::REFUSED) { 2 } else { u64::from(self.has(Self::REUSED)) };
        // The bits of a positive float sort as it does. The key breaks ties evenly across the table.
        let worth = (used.max(1) as f32 * time_left as f32).to_bits();
        class << 62 | u64::from(worth) << 31 | key.high & 0x7fff_ffff
    }
}
