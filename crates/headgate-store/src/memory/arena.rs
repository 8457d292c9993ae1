//! The address space of the counter table. All of the store's `unsafe` code is here.

use std::io;

use memmap2::{MmapOptions, MmapRaw};

use super::cell::Cell;

/// A table smaller than this stays on ordinary pages, so that a small store costs little.
const HUGE_PAGE: usize = 2 << 20;

/// Room for the largest table that the store may grow to. Only the pages in use take memory.
///
/// The shards lie end to end in it, which is what lets them share huge pages.
pub(super) struct Arena(MmapRaw);

impl Arena {
    pub fn reserve(cells: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(cells * size_of::<Cell>()).no_reserve_swap().map_anon()?);
        #[cfg(target_os = "linux")]
        if map.len() > HUGE_PAGE {
            // It is only advice, and a kernel without huge pages refuses it.
            _ = map.advise_range(memmap2::Advice::HugePage, HUGE_PAGE, map.len() - HUGE_PAGE);
        }
        Ok(Self(map))
    }

    #[inline(always)]
    pub fn cells(&self) -> &[Cell] {
        // SAFETY: the mapping starts on a page and lives as long as `self`. A cell is only atomic integers, for which
        // any bits are valid and shared access is sound.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<Cell>()) }
    }

    /// Gives the memory of the cells from `first` on, which are empty, back to the system.
    pub fn release_from(&self, first: usize) {
        // Whole huge pages only: the range must start on a page, whatever size those are here.
        let start = (first * size_of::<Cell>()).next_multiple_of(HUGE_PAGE);
        #[cfg(unix)]
        if let Some(len) = self.0.len().checked_sub(start) {
            // SAFETY: the range stays mapped and reads as zeros, and it is only ever read through atomics, which may
            // change at any time. If the call fails, the memory is merely kept.
            _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
        }
    }

    /// Asks the processor to fetch the line of a cell. Any position is harmless.
    #[inline(always)]
    pub fn prefetch(&self, position: usize) {
        let address = self.0.as_ptr().cast::<Cell>().wrapping_add(position);
        // SAFETY: a prefetch is a hint that changes nothing and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}
