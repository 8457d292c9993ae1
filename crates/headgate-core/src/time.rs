//! Time as whole microseconds, the finest unit that every store can hold exactly.

use std::time::Duration;

/// A span in microseconds, or an instant as microseconds since the Unix epoch.
pub type Micros = u64;

/// One millisecond.
pub const MILLISECOND: Micros = 1_000;
/// One second.
pub const SECOND: Micros = 1_000 * MILLISECOND;
/// One minute.
pub const MINUTE: Micros = 60 * SECOND;
/// One hour.
pub const HOUR: Micros = 60 * MINUTE;
/// Twenty-four hours.
pub const DAY: Micros = 24 * HOUR;
/// Seven days.
pub const WEEK: Micros = 7 * DAY;
/// The longest period or `ttl` of a limit.
pub const MAX_PERIOD: Micros = 400 * DAY;
/// The latest instant, in the year 2255: the largest integer that a Lua number holds. Later ones are cut to it.
pub const END_OF_TIME: Micros = (1 << 53) - 1;
/// The wait for something that will not happen.
pub const NEVER: Micros = Micros::MAX;

/// `duration` in microseconds, cut to [`END_OF_TIME`].
pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().min(END_OF_TIME.into()) as Micros
}

/// The start of the millisecond that holds `time`.
#[inline]
pub fn whole_millis(time: Micros) -> Micros {
    time - time % MILLISECOND
}
