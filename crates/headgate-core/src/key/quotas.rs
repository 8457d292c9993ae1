//! How much the holder of a key may make a server keep.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::time::{DAY, MAX_PERIOD, MILLISECOND, Micros, SECOND, micros};
use crate::{Check, Invalid, Kind, LimitRef, Period, SettingValue, amount, quoted};

const UNLIMITED: u32 = u32::MAX;

/// One of the [`Quotas`].
// The values are positions in a key, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    /// Keys of limits whose counts have not yet expired.
    LiveKeys = 0,
    /// Latency trackers whose samples have not yet expired.
    LatencyTrackers = 1,
    /// Different labels in use.
    Labels = 2,
    /// The `max_samples` of an inline latency limit.
    SamplesPerTracker = 3,
    /// The [lifetime](Kind::lifetime) of an inline limit, in seconds.
    LongestPeriod = 4,
    /// How long a request's id is remembered, in milliseconds.
    LongestDedup = 5,
}

/// How much the holder of a key may make a server keep. Each is a ceiling, or unlimited.
///
/// ```
/// # use headgate_core::{Quota, Quotas};
/// let quotas = Quotas::TENANT.with(Quota::LiveKeys, "50k")?.with(Quota::LongestPeriod, "unlimited")?;
/// assert_eq!((quotas.get(Quota::LiveKeys), quotas.get(Quota::LongestPeriod)), (Some(50_000), None));
/// # Ok::<(), headgate_core::Invalid>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotas([u32; 6]);

/// A request that asks for more than its key's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("oversteps the key's quota {quota}, which is {}", quota.format(*ceiling))]
pub struct Overstep {
    /// Which quota.
    pub quota: Quota,
    ceiling: u32,
}

impl Quota {
    /// Every quota.
    pub const ALL: [Self; 6] = [
        Self::LiveKeys,
        Self::LatencyTrackers,
        Self::Labels,
        Self::SamplesPerTracker,
        Self::LongestPeriod,
        Self::LongestDedup,
    ];

    /// The name that users see.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::LiveKeys => "live_keys",
            Self::LatencyTrackers => "latency_trackers",
            Self::Labels => "labels",
            Self::SamplesPerTracker => "samples_per_tracker",
            Self::LongestPeriod => "longest_period",
            Self::LongestDedup => "longest_dedup",
        }
    }

    /// For a quota of time, its unit and its largest value.
    fn time_scale(self) -> Option<(Micros, Micros)> {
        match self {
            Self::LongestPeriod => Some((SECOND, MAX_PERIOD)),
            Self::LongestDedup => Some((MILLISECOND, DAY)),
            _ => None,
        }
    }

    fn parse(self, text: &str) -> Result<u32, Invalid> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(UNLIMITED);
        }
        let (value, right) = match self.time_scale() {
            None => (Some(amount::count(text)?).filter(|count| *count <= 1_000_000_000), "at most 10^9".into()),
            Some((unit, most)) => {
                let span = Some(micros(amount::duration(text)?)).filter(|span| span % unit == 0 && *span <= most);
                let right = [unit, most].map(amount::format_duration).join(", up to ");
                (span.map(|span| span / unit), format!("a multiple of {right}"))
            }
        };
        let wrong = || Invalid::new(format!("{} must be {right}, or \"unlimited\"", quoted(text)));
        value.map(|value| value as u32).ok_or_else(wrong)
    }

    fn format(self, value: u32) -> String {
        match (value, self.time_scale()) {
            (UNLIMITED, _) => "unlimited".into(),
            (_, None) => value.to_string(),
            (0, Some(_)) => "0s".into(),
            (_, Some((unit, _))) => amount::format_duration(Micros::from(value) * unit),
        }
    }
}

impl Quotas {
    /// What a service key has unless it is given others.
    pub const UNLIMITED: Self = Self([UNLIMITED; 6]);
    /// What a tenant's key has unless it is given others: 10,000 live keys, 100 trackers of 256 samples, 32 labels,
    /// periods of up to 31 days, and ids remembered for up to 10 s.
    pub const TENANT: Self = Self([10_000, 100, 32, 256, 31 * 86_400, 10_000]);

    /// The defaults for the key of `tenant`, or for a service key if there is none.
    pub fn default_for(tenant: Option<&str>) -> Self {
        if tenant.is_some() { Self::TENANT } else { Self::UNLIMITED }
    }

    /// Sets one quota to a count, a time or `unlimited`.
    pub fn with(mut self, quota: Quota, value: &str) -> Result<Self, Invalid> {
        self.0[quota as usize] = quota.parse(value).map_err(|invalid| invalid.within(quota))?;
        Ok(self)
    }

    /// The ceiling of `quota`, unless it is unlimited.
    #[inline]
    pub fn get(&self, quota: Quota) -> Option<u32> {
        Some(self.0[quota as usize]).filter(|ceiling| *ceiling != UNLIMITED)
    }

    /// The longest that a server remembers the id of a request, unless that is left to the server.
    #[inline]
    pub fn longest_dedup(&self) -> Option<Duration> {
        self.get(Quota::LongestDedup).map(|millis| Duration::from_millis(millis.into()))
    }

    /// Whether `amount` is within `quota`.
    #[inline]
    pub fn allow(&self, quota: Quota, amount: u64) -> Result<(), Overstep> {
        match self.get(quota) {
            Some(ceiling) if amount > ceiling.into() => Err(Overstep { quota, ceiling }),
            _ => Ok(()),
        }
    }

    /// Checks what the request alone decides, as a client can before it sends. Only a server knows what is live.
    pub fn allow_request(&self, check: &Check<'_>) -> Result<(), Overstep> {
        self.allow(Quota::LongestDedup, check.id.is_some().into())?;
        for entry in &check.entries {
            let LimitRef::Inline(limit) = &entry.limit else { continue };
            self.allow(Quota::LongestPeriod, limit.kind.lifetime(0).div_ceil(SECOND))?;
            if let Kind::Latency(guard) = limit.kind {
                self.allow(Quota::SamplesPerTracker, guard.max_samples.into())?;
            }
        }
        Ok(())
    }

    pub(super) fn to_bytes(self) -> [u8; 24] {
        from_fn(|at| self.0[at / 4].to_le_bytes()[at % 4])
    }

    pub(super) fn from_bytes(bytes: &[u8; 24]) -> Self {
        Self(from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at])))
    }
}

impl Kind {
    /// How long a key's state can outlast its last charge: a period, a `ttl`, or the time for a bucket to fill again
    /// from `debt` tokens below empty. A month counts as 31 days.
    pub fn lifetime(&self, debt: u64) -> Micros {
        match *self {
            Self::Rate(rate) if rate.count > 0 => rate.time_to_gain(rate.burst.saturating_add(debt), 0),
            Self::Window { period: Period::Fixed(period), .. } | Self::Sliding { period, .. } => period,
            Self::Window { period: Period::Months(months), .. } => Micros::from(months) * 31 * DAY,
            Self::Concurrent { ttl, .. } | Self::Distinct { ttl, .. } => ttl,
            Self::Latency(guard) => guard.ttl,
            Self::Rate(_) | Self::Size(_) | Self::Unlimited => 0,
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Quota {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|quota| quota.as_str() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::as_str).join(", ");
            Invalid::new(format!("unknown quota {}; the quotas are {known}", quoted(name)))
        })
    }
}

/// A map from each name to a number, or to text that [`Quotas::with`] reads.
impl Serialize for Quotas {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(Quota::ALL.len()))?;
        for quota in Quota::ALL {
            match self.get(quota).filter(|_| quota.time_scale().is_none()) {
                Some(count) => map.serialize_entry(quota.as_str(), &count)?,
                None => map.serialize_entry(quota.as_str(), &quota.format(self.0[quota as usize]))?,
            }
        }
        map.end()
    }
}

/// Reads what is serialized. Every quota must be there, so that none is lifted by being left out.
impl<'de> Deserialize<'de> for Quotas {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = BTreeMap::<String, SettingValue<'de>>::deserialize(deserializer)?;
        Quota::ALL.into_iter().try_fold(Self::UNLIMITED, |quotas, quota| {
            let SettingValue(value) = values.get(quota.as_str()).ok_or_else(|| Error::missing_field(quota.as_str()))?;
            quotas.with(quota, value).map_err(Error::custom)
        })
    }
}
