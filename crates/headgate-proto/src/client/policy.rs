//! How often a request is sent, and how long it waits.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use headgate_core::time::micros;
use headgate_core::{Invalid, amount, quoted};

const LONGEST: Duration = Duration::from_secs(60);
const MAX_REPLAYS: u32 = 16;

/// How often a request is sent, and how long it waits. Each send opens a round, which lasts one gap.
///
/// ```
/// # use headgate_proto::Policy;
/// let policy: Policy = "custom unit=10ms replays=2 gap=exponential:2 final_wait=1".parse()?;
/// assert_eq!(policy.total().as_millis(), 20 + 40 + 80 + 10);
/// assert_eq!("standard".parse::<Policy>()?.total().as_millis(), 60);
/// # Ok::<(), headgate_core::Invalid>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// What the other settings count in: whole milliseconds, at least one.
    pub unit: Duration,
    /// How often the request is sent again, at most 16 times.
    pub replays: u32,
    /// The units in each round.
    pub gap: Gap,
    /// For how many units of a round a younger member's answer is held back in the hope of the oldest's.
    pub oldest_preference: u32,
    /// The units spent only listening after the last round.
    pub final_wait: u32,
}

/// The length of the first round in units, at least 1, and how later rounds grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// n, n, n, ...
    Fixed(u32),
    /// n, 2n, 3n, ...
    Linear(u32),
    /// n, 2n, 4n, ...
    Exponential(u32),
}

impl Policy {
    /// One replay and a final wait, 60 ms in all. It is the default.
    pub const STANDARD: Self = Self { replays: 1, final_wait: 1, ..Self::SINGLE_ROUND };
    /// One round of 20 ms.
    pub const SINGLE_ROUND: Self =
        Self { unit: Duration::from_millis(20), replays: 0, gap: Gap::Fixed(1), oldest_preference: 1, final_wait: 0 };

    /// How long a request that gets no answer lasts, if its timers fire on time.
    pub fn total(&self) -> Duration {
        (0..=MAX_REPLAYS + 1).map_while(|stage| self.wait(stage)).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Finds a setting that is out of range.
    pub fn validate(&self) -> Result<(), Invalid> {
        let (field, problem) = if self.unit.is_zero() || !self.unit.as_nanos().is_multiple_of(1_000_000) {
            ("unit", "must be whole milliseconds, at least one")
        } else if self.replays > MAX_REPLAYS {
            ("replays", "must be at most 16")
        } else if self.wait(0) == Some(Duration::ZERO) {
            ("gap", "must be at least 1")
        } else if self.total() > LONGEST {
            return Err(Invalid::new("lasts more than 60 s in all; shorten its unit, replays, gap or final_wait"));
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem).within(field))
    }

    /// Whether `stage` begins with a send. The final wait is the stage after the last round.
    pub(super) fn is_round(&self, stage: u32) -> bool {
        stage <= self.replays
    }

    /// The length of `stage`, if there is one.
    pub(super) fn wait(&self, stage: u32) -> Option<Duration> {
        let units = match self.gap {
            _ if !self.is_round(stage) => {
                Some(self.final_wait).filter(|wait| *wait > 0 && stage - 1 == self.replays)?
            }
            Gap::Fixed(units) => units,
            Gap::Linear(units) => units.saturating_mul(stage + 1),
            Gap::Exponential(units) => units.saturating_mul(1 << stage),
        };
        Some(self.unit.saturating_mul(units))
    }

    /// For how long from the start of `stage` an answer may be held back.
    pub(super) fn preference(&self, stage: u32) -> Duration {
        let round = self.wait(stage).filter(|_| self.is_round(stage)).unwrap_or_default();
        self.unit.saturating_mul(self.oldest_preference).min(round)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        match name {
            "unit" => self.unit = amount::duration(value)?,
            "replays" => self.replays = units(value)?,
            "gap" => self.gap = value.parse()?,
            "oldest_preference" => self.oldest_preference = units(value)?,
            "final_wait" => self.final_wait = units(value)?,
            _ => return Err(Invalid::new("is unknown; use unit, replays, gap, oldest_preference or final_wait")),
        }
        Ok(())
    }
}

fn units(text: &str) -> Result<u32, Invalid> {
    text.parse().map_err(|_| Invalid::new(format!("{} must be a whole number, with no unit", quoted(text))))
}

impl Default for Policy {
    fn default() -> Self {
        Self::STANDARD
    }
}

/// Reads `standard`, `single_round`, or `custom` and any of the settings as `name=value`. The others are `standard`'s.
impl FromStr for Policy {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let settings = match &text.split_whitespace().collect::<Vec<_>>()[..] {
            ["standard"] => return Ok(Self::STANDARD),
            ["single_round"] => return Ok(Self::SINGLE_ROUND),
            ["custom", settings @ ..] => settings.to_vec(),
            _ => {
                let right = "standard, single_round, or custom with settings, as in \"custom unit=20ms replays=2\"";
                return Err(Invalid::new(format!("{} must be {right}", quoted(text))));
            }
        };
        let (mut policy, mut seen) = (Self::STANDARD, Vec::new());
        for setting in settings {
            let unnamed = || Invalid::new(format!("{} must be written as name=value", quoted(setting)));
            let (name, value) = setting.split_once('=').ok_or_else(unnamed)?;
            let outcome =
                if seen.contains(&name) { Err(Invalid::new("is given twice")) } else { policy.set(name, value) };
            outcome.map_err(|fault| fault.within(name))?;
            seen.push(name);
        }
        policy.validate().map(|()| policy)
    }
}

/// Reads `fixed:2`, `linear:2` or `exponential:2`. A number alone is fixed, and a word alone starts from 1.
impl FromStr for Gap {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (growth, first) = text.split_once(':').unwrap_or((text, "1"));
        match growth {
            "fixed" => units(first).map(Self::Fixed),
            "linear" => units(first).map(Self::Linear),
            "exponential" => units(first).map(Self::Exponential),
            _ => text.parse().map(Self::Fixed).map_err(|_| {
                Invalid::new(format!("{} must be units, as in 2, fixed:2, linear:2 or exponential:2", quoted(text)))
            }),
        }
    }
}

/// Writes what [`FromStr`] reads.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, replays, gap, oldest_preference, final_wait } = match *self {
            Self::STANDARD => return f.write_str("standard"),
            Self::SINGLE_ROUND => return f.write_str("single_round"),
            custom => custom,
        };
        let (growth, first) = match gap {
            Gap::Fixed(first) => ("fixed", first),
            Gap::Linear(first) => ("linear", first),
            Gap::Exponential(first) => ("exponential", first),
        };
        write!(f, "custom unit={} replays={replays} gap={growth}:{first} ", amount::format_duration(micros(unit)))?;
        write!(f, "oldest_preference={oldest_preference} final_wait={final_wait}")
    }
}
