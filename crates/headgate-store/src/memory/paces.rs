//! The rates that handles check, numbered so that a slot can say which one its backlog is counted in.

use std::sync::OnceLock;

use headgate_core::{Meter, Pace};

/// Handles for more different rates than this still work, through the shard's lock.
const MAX_PACES: usize = 1_024;

/// Numbers are never reused, so reading takes no lock.
pub(crate) struct Paces(Box<[OnceLock<Pace>; MAX_PACES]>);

/// A counter's numbers, made ready for many checks on one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreparedMeter {
    pub(super) meter: Meter,
    pub(super) pace: Option<NumberedPace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NumberedPace {
    pub pace: Pace,
    pub number: u32,
}

impl Paces {
    pub fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; MAX_PACES]))
    }

    pub fn prepare(&self, meter: Meter) -> PreparedMeter {
        let pace = Pace::of(&meter).and_then(|pace| {
            let number = self.0.iter().position(|known| *known.get_or_init(|| pace) == pace)?;
            Some(NumberedPace { pace, number: number as u32 })
        });
        PreparedMeter { meter, pace }
    }

    /// Whether no slot can be paced.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0[0].get().is_none()
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&Pace> {
        self.0.get(number as usize)?.get()
    }
}
