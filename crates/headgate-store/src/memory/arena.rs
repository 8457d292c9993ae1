//! The address space of the counter table. All of the store's `unsafe` code is here, and in the one call that hands a
//! shard its region.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use super::slot::Slot;

/// A table smaller than this stays on ordinary pages, so that a small store costs little.
const HUGE_PAGE: usize = 2 << 20;

/// Room for the largest table that the store may grow to. Only the pages in use take memory.
///
/// The shards lie end to end in it, which is what lets them share huge pages.
pub(super) struct Arena(MmapRaw);

/// A shard's slots.
pub(super) struct Region {
    start: NonNull<Slot>,
    len: u32,
}

// SAFETY: a region is the only way to its slots, like a `Box<[Slot]>`.
unsafe impl Send for Region {}

impl Arena {
    pub fn reserve(slots: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(slots * size_of::<Slot>()).no_reserve_swap().map_anon()?);
        #[cfg(target_os = "linux")]
        if map.len() > HUGE_PAGE {
            // It is only advice, and a kernel without huge pages refuses it.
            _ = map.advise_range(memmap2::Advice::HugePage, HUGE_PAGE, map.len() - HUGE_PAGE);
        }
        Ok(Self(map))
    }

    /// The `index`th run of `len` slots. Any bits are a valid slot, but they are whatever was there before.
    ///
    /// # Safety
    ///
    /// No other region that overlaps this one may be used while it is, and it must not be used after the arena is
    /// dropped.
    pub unsafe fn region(&self, index: usize, len: u32) -> Region {
        assert!((index + 1) * len as usize * size_of::<Slot>() <= self.0.len(), "the table outgrew its arena");
        let start = NonNull::new(self.slot(index * len as usize)).expect("a mapping is never at address zero");
        Region { start, len }
    }

    /// Gives the memory of the slots from `first` on back to the system.
    ///
    /// # Safety
    ///
    /// No region in use may reach `first`.
    pub unsafe fn release_from(&self, first: usize) {
        // Whole huge pages only: the range must start on a page, whatever size those are here.
        let start = (first * size_of::<Slot>()).next_multiple_of(HUGE_PAGE);
        #[cfg(unix)]
        if let Some(len) = self.0.len().checked_sub(start) {
            // SAFETY: this zeroes the range, which nobody is using. If it fails, the memory is merely kept.
            _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
        }
    }

    /// Asks the processor to fetch the line of a slot, for writing. Any position is harmless.
    #[inline(always)]
    pub fn prefetch(&self, position: usize) {
        let address = self.slot(position);
        // SAFETY: a prefetch is a hint that changes nothing and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    fn slot(&self, position: usize) -> *mut Slot {
        self.0.as_mut_ptr().cast::<Slot>().wrapping_add(position)
    }
}

impl Deref for Region {
    type Target = [Slot];

    #[inline(always)]
    fn deref(&self) -> &[Slot] {
        // SAFETY: the slots are mapped, aligned and ours alone, as the caller of `Arena::region` promised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl DerefMut for Region {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Slot] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
    }
}
