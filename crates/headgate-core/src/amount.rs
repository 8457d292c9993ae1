//! Reads and writes amounts as people spell them: `100/s`, `10 per 15 minutes`, `1h30m`, `4 MiB`.

use std::time::Duration;

use num_integer::Integer;

use crate::Invalid;
use crate::invalid::quoted;
use crate::limit::{MAX_COUNT, Period};
use crate::time::{DAY, END_OF_TIME, HOUR, MILLISECOND, MINUTE, Micros, SECOND, WEEK};

/// Far longer than any real amount, and short enough that no sum of its parts overflows.
const MAX_TEXT: usize = 100;
const MAX_DIGITS: usize = 22;

const TIME_UNITS: [(Micros, &[&str]); 6] = [
    (WEEK, &["w", "wk", "wks", "week", "weeks", "weekly"]),
    (DAY, &["d", "day", "days", "daily"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours", "hourly"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLISECOND, &["ms", "msec", "msecs", "milli", "millis", "millisecond", "milliseconds"]),
];
const MONTH_UNITS: [(u64, &[&str]); 2] =
    [(1, &["mo", "mon", "month", "months", "monthly"]), (12, &["y", "yr", "year", "years", "yearly"])];
const BYTE_UNITS: [(u64, &[&str]); 9] = [
    (1 << 40, &["TiB", "Ti"]),
    (1_000_000_000_000, &["TB"]),
    (1 << 30, &["GiB", "Gi"]),
    (1_000_000_000, &["GB"]),
    (1 << 20, &["MiB", "Mi"]),
    (1_000_000, &["MB"]),
    (1 << 10, &["KiB", "Ki"]),
    (1_000, &["kB"]),
    (1, &["B", "byte", "bytes", ""]),
];
const COUNT_UNITS: [(u64, &[&str]); 2] = [(1, &["r", "req", "reqs", "request", "requests"]), (1_000, &["k"])];

/// A decimal number, held exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fraction {
    pub numerator: u128,
    pub denominator: u128,
}

impl Fraction {
    fn times(self, factor: u64) -> Self {
        let numerator = self.numerator * u128::from(factor);
        let common = numerator.gcd(&self.denominator);
        Self { numerator: numerator / common, denominator: self.denominator / common }
    }

    /// The number as a count: whole, and within the ceiling.
    pub fn count(self) -> Result<u64, Invalid> {
        if !self.numerator.is_multiple_of(self.denominator) {
            return Err(Invalid::new("must be a whole number"));
        }
        within_max_count(self.numerator / self.denominator)
    }
}

pub(crate) fn within_max_count(count: u128) -> Result<u64, Invalid> {
    if count > MAX_COUNT.into() {
        return Err(Invalid::new("is too large; the most is 10^15"));
    }
    Ok(count as u64)
}

/// Reads a span such as `30s`, `1.5 hours` or `1h30m`.
///
/// ```
/// assert_eq!(headgate_core::amount::duration("1h30m")?.as_secs(), 5400);
/// # Ok::<(), headgate_core::Invalid>(())
/// ```
pub fn duration(text: &str) -> Result<Duration, Invalid> {
    explained(text, |text| match period(text)? {
        _ if !starts_with_number(text) => Err(Invalid::new("needs a number, as in \"30s\"")),
        Period::Fixed(span) => Ok(Duration::from_micros(span)),
        Period::Months(_) => Err(months_vary()),
    })
}

/// Reads a number of bytes such as `4MiB` (powers of 1,024), `4 MB` (powers of 1,000) or `4096`.
///
/// ```
/// assert_eq!(headgate_core::amount::bytes("1.5 KiB")?, 1536);
/// # Ok::<(), headgate_core::Invalid>(())
/// ```
pub fn bytes(text: &str) -> Result<u64, Invalid> {
    explained(text, |text| {
        let (value, unit) = number(text)?;
        let factor = unit_value(&BYTE_UNITS, unit).ok_or_else(|| match unit.to_uppercase().as_str() {
            letter @ ("K" | "M" | "G" | "T") => Invalid::new(format!(
                "is ambiguous: write {letter}iB for powers of 1024, or {letter}B for powers of 1000"
            )),
            _ => Invalid::new("has an unknown unit; use B, kB, MB, GB, KiB, MiB or GiB"),
        })?;
        let Fraction { numerator, denominator } = value.times(factor);
        within_max_count(numerator / denominator)
    })
}

/// Reads a whole number such as `10_000` or `10k`.
pub fn count(text: &str) -> Result<u64, Invalid> {
    explained(text, |text| quantity(text)?.count())
}

/// Reads `true` or `false`, or their usual other spellings.
pub fn flag(text: &str) -> Result<bool, Invalid> {
    explained(text, |text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Invalid::new("must be true or false")),
    })
}

/// Reads a percentile such as `99`, `99.9`, `p99` or `99%`, in thousandths of a percent.
pub(crate) fn percentile(text: &str) -> Result<u32, Invalid> {
    explained(text, |text| {
        let wrong = || Invalid::new("must be from 1 to 100, with at most three decimals, as in 99.9");
        let (value, unit) = number(text.trim_start_matches(['p', 'P']))?;
        match value.times(1_000).count() {
            Ok(thousandths @ 1_000..=100_000) if matches!(unit, "" | "%") => Ok(thousandths as u32),
            _ => Err(wrong()),
        }
    })
}

/// Reads `COUNT/PERIOD` or `COUNT per PERIOD`, and hands both to `build`, whose errors also quote the text.
pub(crate) fn per_period<T>(
    text: &str,
    build: impl FnOnce(Fraction, Period) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    explained(text, |text| {
        let per = || text.as_bytes().windows(3).position(|word| word.eq_ignore_ascii_case(b"per"));
        let (count, span) = text
            .split_once('/')
            .or_else(|| per().map(|at| (&text[..at], &text[at + 3..])))
            .ok_or_else(|| Invalid::new("needs a count and a period, as in \"100/s\" or \"10/15m\""))?;
        build(quantity(count.trim())?, period(span.trim())?)
    })
}

pub(crate) fn months_vary() -> Invalid {
    Invalid::new("uses months, whose length varies; write days, as in \"30d\" (only a window can follow months)")
}

/// Runs `read` on the trimmed text, and puts that text in front of its complaint.
fn explained<T>(text: &str, read: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, Invalid> {
    let text = text.trim();
    let result = if text.len() > MAX_TEXT { Err(Invalid::new("is too long for an amount")) } else { read(text) };
    result.map_err(|fault| Invalid::new(format!("{} {}", quoted(text), fault.problem())))
}

fn starts_with_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '.' | '+' | '-'))
}

/// Splits a leading decimal number from the rest of `text`.
fn number(text: &str) -> Result<(Fraction, &str), Invalid> {
    if text.starts_with(['-', '\u{2212}']) {
        return Err(Invalid::new("cannot be negative"));
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && !matches!(c, '.' | '_' | ',')).unwrap_or(text.len());
    let (written, rest) = text.split_at(end);
    if written.contains(',') {
        return Err(Invalid::new(
            "is ambiguous: a comma may group thousands or mark decimals; write 1000, 1_000 or 1.5",
        ));
    }
    let (whole, decimals) = written.split_once('.').unwrap_or((written, ""));
    let digits = |part: &'_ str| part.bytes().filter(u8::is_ascii_digit).count();
    if digits(written) == 0 || decimals.contains('.') {
        return Err(Invalid::new("needs a number, such as 10 or 0.5"));
    }
    if digits(written) > MAX_DIGITS {
        return Err(Invalid::new("has too many digits"));
    }
    let all_digits = whole.bytes().chain(decimals.bytes()).filter(u8::is_ascii_digit);
    let numerator = all_digits.fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
    Ok((Fraction { numerator, denominator: 10u128.pow(digits(decimals) as u32) }, rest.trim_start()))
}

fn unit_value(units: &[(u64, &[&str])], unit: &str) -> Option<u64> {
    units.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit))).map(|(value, _)| *value)
}

/// A number of requests, tokens or bytes.
fn quantity(text: &str) -> Result<Fraction, Invalid> {
    let (value, unit) = number(text)?;
    if value.denominator == 1_000 && (1_000..1_000_000).contains(&value.numerator) {
        return Err(Invalid::new(
            "is ambiguous: a dot before three digits may group thousands; write 1500, 1.5 or 1.5000",
        ));
    }
    let factor = match unit {
        "M" => Some(1_000_000),
        _ => unit_value(&COUNT_UNITS, unit).or_else(|| unit_value(&BYTE_UNITS, unit)),
    };
    let factor = factor.ok_or_else(|| {
        Invalid::new(format!("has {} after its count; write a plain number, as in 1000 or 1_000", quoted(unit)))
    })?;
    Ok(value.times(factor))
}

fn period(text: &str) -> Result<Period, Invalid> {
    let mut rest = text;
    let mut total: u128 = 0;
    loop {
        let is_first = rest.len() == text.len();
        let (value, after) = match is_first && !starts_with_number(rest) {
            true => (Fraction { numerator: 1, denominator: 1 }, rest),
            false => number(rest)?,
        };
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        rest = after.trim_start();
        if unit == "M" {
            return Err(Invalid::new("is ambiguous: M may mean minutes or months; write min or month"));
        }
        if let Some(months) = unit_value(&MONTH_UNITS, unit) {
            return match value.times(months).count() {
                Ok(months @ 1..=12) if is_first && rest.is_empty() => Ok(Period::Months(months as u8)),
                _ => Err(Invalid::new("must be 1 to 12 whole months, with no other unit")),
            };
        }
        let length = unit_value(&TIME_UNITS, unit).ok_or_else(|| match unit {
            "" => Invalid::new("needs a unit of time: ms, s, m, h, d or w"),
            _ => Invalid::new(format!("has the unknown unit {}; use ms, s, m, h, d or w", quoted(unit))),
        })?;
        let part = value.times(length);
        if part.denominator != 1 {
            return Err(Invalid::new("is finer than a microsecond"));
        }
        total += part.numerator;
        if total > END_OF_TIME.into() {
            return Err(Invalid::new("is too long a time"));
        }
        if rest.is_empty() {
            return Ok(Period::Fixed(total as Micros));
        }
    }
}

/// Writes a span in the largest unit that holds it whole, so that [`duration`] reads it back.
pub fn format_duration(span: Micros) -> String {
    match TIME_UNITS[1..].iter().find(|(length, _)| span.is_multiple_of(*length)) {
        Some((length, names)) => format!("{}{}", span / length, names[0]),
        None => format!("{}.{:03}ms", span / MILLISECOND, span % MILLISECOND),
    }
}

/// Writes a size in the largest unit that holds it whole, so that [`bytes`] reads it back.
pub fn format_bytes(size: u64) -> String {
    let fitting = BYTE_UNITS.iter().find(|(factor, _)| size >= *factor && size.is_multiple_of(*factor));
    fitting.map_or_else(|| "0B".into(), |(factor, names)| format!("{}{}", size / factor, names[0]))
}
