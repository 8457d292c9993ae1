use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use num_integer::Integer;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::amount::{Fraction, within_max_count};
use crate::invalid::quoted;
use crate::settings::MAX_SAMPLES;
use crate::time::{DAY, MAX_PERIOD, MILLISECOND, Micros, SECOND, micros};

/// The largest count, burst, size or cost.
pub const MAX_COUNT: u64 = 1_000_000_000_000_000;

/// How much may happen: a kind of limit, with its numbers.
///
/// Build one with a constructor, or from text with [`Limit::parse`], which lists the kinds.
///
/// ```
/// # use headgate_core::Limit;
/// # use std::time::Duration;
/// let limit = Limit::rate(100, Duration::from_secs(1))?.burst(200)?;
/// assert_eq!(limit, "rate=100/s burst=200".parse()?);
/// assert_eq!("60/m".parse::<Limit>()?, "rate = 60 per minute".parse()?);
/// # Ok::<(), headgate_core::Invalid>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub(crate) kind: Kind,
    pub(crate) shadow: bool,
    pub(crate) on_store_error: Option<OnStoreError>,
}

/// The numbers of a limit. Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Admits everything.
    Unlimited,
    /// A token bucket.
    Rate(Rate),
    /// A count that starts over when its window ends.
    Window {
        /// The most in one window.
        count: u64,
        /// The length of a window.
        period: Period,
        /// Whether windows follow the calendar, rather than open with their first event.
        calendar: bool,
    },
    /// A count over any span of one period.
    Sliding {
        /// The most in any span.
        count: u64,
        /// The length of the span.
        period: Micros,
    },
    /// Slots that are held and released.
    Concurrent {
        /// The number of slots.
        count: u64,
        /// How long a hold lasts unless it is renewed.
        ttl: Micros,
    },
    /// A capped set of members.
    Distinct {
        /// The most members, or 0 for no cap.
        cap: u64,
        /// How long an unseen member is remembered.
        ttl: Micros,
    },
    /// A ceiling on the cost of one check, in bytes.
    Size(u64),
    /// Refuses while reported latencies are high.
    Latency(LatencyGuard),
}

/// Which kind a limit is, without its numbers.
// The values go into stored fingerprints, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindName {
    /// Admits everything.
    Unlimited = 0,
    /// A token bucket.
    Rate = 1,
    /// A fixed window.
    Window = 2,
    /// A sliding window.
    Sliding = 3,
    /// Held slots.
    Concurrent = 4,
    /// A capped set.
    Distinct = 5,
    /// A ceiling on one cost.
    Size = 6,
    /// A latency guard.
    Latency = 7,
}

/// A token bucket that gains `count` tokens every `period`, a fraction in lowest terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// Tokens gained in one period. It is 0 only for a rate that refuses everything.
    pub count: u64,
    /// The period.
    pub period: Micros,
    /// The most tokens that the bucket holds.
    pub burst: u64,
}

/// The length of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// A fixed span.
    Fixed(Micros),
    /// From 1 to 12 calendar months.
    Months(u8),
}

/// The settings of a latency limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LatencyGuard {
    /// A sample is good when it is below this.
    pub threshold: Micros,
    /// How long a sample is kept.
    pub ttl: Micros,
    /// The percentile that must be good, in thousandths of a percent.
    pub percentile: u32,
    /// With fewer samples the guard admits, and this many good ones in a row clear it.
    pub min_samples: u16,
    /// How many samples are kept.
    pub max_samples: u16,
}

/// What to answer while a shared store is out of reach, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnStoreError {
    /// Admit.
    Allow,
    /// Go on enforcing in this process, from the last counts that it saw.
    #[default]
    Local,
    /// Refuse.
    Deny,
}

impl Limit {
    /// Admits everything, and counts nothing.
    pub const UNLIMITED: Self = Self::of(Kind::Unlimited);

    pub(crate) const fn of(kind: Kind) -> Self {
        Self { kind, shadow: false, on_store_error: None }
    }

    /// A token bucket that starts full, holds `count` tokens and gains that many, evenly, every `period`.
    pub fn rate(count: u64, period: Duration) -> Result<Self, Invalid> {
        let count = Fraction { numerator: count.into(), denominator: 1 };
        Ok(Self::of(Kind::Rate(Rate::new(count, micros(period)).map_err(|fault| fault.within("rate"))?)))
    }

    /// Up to `count` in a window of `period`, which the first admitted event opens.
    pub fn window(count: u64, period: Duration) -> Result<Self, Invalid> {
        let (count, period) = checked("window", count, period)?;
        Ok(Self::of(Kind::Window { count, period: Period::Fixed(period), calendar: false }))
    }

    /// Never more than `count` in any span of `period`.
    pub fn sliding(count: u64, period: Duration) -> Result<Self, Invalid> {
        checked("sliding", count, period).map(|(count, period)| Self::of(Kind::Sliding { count, period }))
    }

    /// At most `count` slots held at once. A hold that is not renewed for `ttl` is freed.
    pub fn concurrent(count: u64, ttl: Duration) -> Result<Self, Invalid> {
        checked("concurrent", count, ttl).map(|(count, ttl)| Self::of(Kind::Concurrent { count, ttl }))
    }

    /// At most `cap` different members, or any number if `cap` is 0. A member unseen for `ttl` is forgotten.
    pub fn distinct(cap: u64, ttl: Duration) -> Result<Self, Invalid> {
        checked("distinct", cap, ttl).map(|(cap, ttl)| Self::of(Kind::Distinct { cap, ttl }))
    }

    /// Admits a cost of at most `bytes`.
    pub fn size(bytes: u64) -> Result<Self, Invalid> {
        Ok(Self::of(Kind::Size(within_max_count(bytes.into()).map_err(|fault| fault.within("size"))?)))
    }

    /// Admits while the median of reported latencies is below `threshold`. Parse a limit to set the rest, as in
    /// `latency=200ms percentile=99`.
    pub fn latency(threshold: Duration) -> Result<Self, Invalid> {
        let threshold = micros(threshold);
        if !(1..=MAX_PERIOD).contains(&threshold) {
            return Err(Invalid::new("must be above zero and at most 400 days").within("latency"));
        }
        let guard = LatencyGuard { threshold, ttl: 30 * SECOND, percentile: 50_000, min_samples: 8, max_samples: 128 };
        Ok(Self::of(Kind::Latency(guard)))
    }

    /// Sets how many tokens the bucket of a rate holds.
    pub fn burst(mut self, burst: u64) -> Result<Self, Invalid> {
        let Kind::Rate(rate) = &mut self.kind else {
            return Err(Invalid::new("only a rate has a burst").within("burst"));
        };
        let burst = within_max_count(burst.into()).map_err(|fault| fault.within("burst"))?;
        if rate.count > 0 {
            rate.burst = burst;
        }
        Ok(self)
    }

    /// Makes a window follow the calendar: a day starts at midnight, an hour on the hour.
    pub fn calendar(mut self) -> Result<Self, Invalid> {
        let Kind::Window { calendar, .. } = &mut self.kind else {
            return Err(Invalid::new("only a window can follow the calendar").within("align"));
        };
        *calendar = true;
        Ok(self)
    }

    /// Makes the limit count and report as usual, but refuse nobody.
    pub fn shadow(self) -> Self {
        Self { shadow: true, ..self }
    }

    /// Overrides, for this limit, what happens while a shared store is out of reach.
    pub fn on_store_error(self, choice: OnStoreError) -> Self {
        Self { on_store_error: Some(choice), ..self }
    }

    /// The kind and its numbers.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Whether this is a shadow limit.
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// The choice made with [`Limit::on_store_error`], if any.
    pub fn store_error_choice(&self) -> Option<OnStoreError> {
        self.on_store_error
    }
}

/// Takes numbers from outside, if they are those of a limit that could be written. A rate is put in lowest terms.
impl TryFrom<Kind> for Limit {
    type Error = Invalid;

    #[inline]
    fn try_from(mut kind: Kind) -> Result<Self, Invalid> {
        let is_span = |span| (1..=MAX_PERIOD).contains(&span);
        let is_in_range = match &mut kind {
            Kind::Unlimited => true,
            Kind::Rate(Rate { period: 0, .. }) => false,
            Kind::Rate(rate) => {
                let common = rate.count.gcd(&rate.period);
                let burst = if rate.count == 0 { 0 } else { rate.burst };
                *rate = Rate { count: rate.count / common, period: rate.period / common, burst };
                let most = MAX_COUNT / MILLISECOND * rate.period.min(MILLISECOND);
                rate.count <= most && rate.burst <= MAX_COUNT && is_span(rate.period)
            }
            Kind::Window { count, period: Period::Months(months), calendar } => {
                *count <= MAX_COUNT && (1..=12).contains(months) && *calendar
            }
            Kind::Window { count, period: Period::Fixed(period), .. }
            | Kind::Sliding { count, period }
            | Kind::Concurrent { count, ttl: period }
            | Kind::Distinct { cap: count, ttl: period } => *count <= MAX_COUNT && checked_period(*period).is_ok(),
            Kind::Size(bytes) => *bytes <= MAX_COUNT,
            Kind::Latency(guard) => {
                is_span(guard.threshold)
                    && checked_period(guard.ttl).is_ok()
                    && (1_000..=100_000).contains(&guard.percentile)
                    && (1..=guard.max_samples).contains(&guard.min_samples)
                    && guard.max_samples <= MAX_SAMPLES
            }
        };
        if !is_in_range {
            return Err(Invalid::new("has a number out of range").within(kind.name()));
        }
        Ok(Self::of(kind))
    }
}

fn checked(kind: &str, count: u64, period: Duration) -> Result<(u64, Micros), Invalid> {
    let numbers = within_max_count(count.into()).and_then(|count| Ok((count, checked_period(micros(period))?)));
    numbers.map_err(|fault| fault.within(kind))
}

pub(crate) fn checked_period(period: Micros) -> Result<Micros, Invalid> {
    if (MILLISECOND..=MAX_PERIOD).contains(&period) && period.is_multiple_of(MILLISECOND) {
        return Ok(period);
    }
    Err(Invalid::new("needs a time from 1 ms to 400 days, in whole milliseconds"))
}

impl Rate {
    pub(crate) fn new(count: Fraction, period: Micros) -> Result<Self, Invalid> {
        let burst = within_max_count(count.numerator.div_ceil(count.denominator))?;
        let period = u128::from(checked_period(period)?) * count.denominator;
        let common = count.numerator.gcd(&period);
        let (count, period) = (count.numerator / common, period / common);
        if count > MAX_COUNT.into() || period > MAX_PERIOD.into() {
            return Err(Invalid::new("has too many decimals for its period; write a whole count, as in \"4/5s\""));
        }
        Ok(Self { count: count as u64, period: period as Micros, burst })
    }
}

impl Kind {
    /// Which kind this is.
    pub fn name(&self) -> KindName {
        match self {
            Self::Unlimited => KindName::Unlimited,
            Self::Rate(_) => KindName::Rate,
            Self::Window { .. } => KindName::Window,
            Self::Sliding { .. } => KindName::Sliding,
            Self::Concurrent { .. } => KindName::Concurrent,
            Self::Distinct { .. } => KindName::Distinct,
            Self::Size(_) => KindName::Size,
            Self::Latency(_) => KindName::Latency,
        }
    }

    /// The time over which a rate, window or sliding limit grants its whole capacity. A month counts as 30 days.
    pub fn period(&self) -> Option<Duration> {
        let period = match *self {
            Self::Rate(Rate { count: 0, .. }) => return None,
            Self::Rate(rate) => rate.time_to_gain(rate.burst, 0),
            Self::Window { period: Period::Fixed(period), .. } | Self::Sliding { period, .. } => period,
            Self::Window { period: Period::Months(months), .. } => u64::from(months) * 30 * DAY,
            _ => return None,
        };
        Some(Duration::from_micros(period))
    }
}

impl KindName {
    /// The word that introduces this kind in a configuration file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unlimited => "unlimited",
            Self::Rate => "rate",
            Self::Window => "window",
            Self::Sliding => "sliding",
            Self::Concurrent => "concurrent",
            Self::Distinct => "distinct",
            Self::Size => "size",
            Self::Latency => "latency",
        }
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for OnStoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Local => "local",
            Self::Deny => "deny",
        })
    }
}

impl FromStr for OnStoreError {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "allow" => Ok(Self::Allow),
            "local" => Ok(Self::Local),
            "deny" => Ok(Self::Deny),
            _ => Err(Invalid::new(format!("{} must be \"local\", \"allow\" or \"deny\"", quoted(text)))),
        }
    }
}
