//! The kind and numbers of a limit, which both an inline entry and a status carry.

use headgate_core::{Kind, LatencyGuard, Period, Rate};

use super::bytes::{Reader, Writer};

/// The bits of a leading byte that hold the kind. The other four are its owner's.
pub(super) const KIND: u8 = 0x0f;
pub(super) const SHADOW: u8 = 0x10;

const UNLIMITED: u8 = 0;
const RATE: u8 = 1;
const WINDOW: u8 = 2;
const SLIDING: u8 = 3;
pub(super) const CONCURRENT: u8 = 4;
const DISTINCT: u8 = 5;
const SIZE: u8 = 6;
const LATENCY: u8 = 7;
const CALENDAR_WINDOW: u8 = 8;
const MONTHS_WINDOW: u8 = 9;

/// Writes the code of `kind` with `flags` in one byte, and then its numbers.
#[inline]
pub(super) fn write_kind(out: &mut impl Writer, kind: &Kind, flags: u8) {
    let (code, numbers): (u8, &[u64]) = match *kind {
        Kind::Unlimited => (UNLIMITED, &[]),
        Kind::Rate(Rate { count, period, burst }) => (RATE, &[count, period, burst]),
        Kind::Window { count, period: Period::Fixed(period), calendar: false } => (WINDOW, &[count, period]),
        Kind::Window { count, period: Period::Fixed(period), calendar: true } => (CALENDAR_WINDOW, &[count, period]),
        Kind::Window { count, period: Period::Months(months), .. } => (MONTHS_WINDOW, &[count, months.into()]),
        Kind::Sliding { count, period } => (SLIDING, &[count, period]),
        Kind::Concurrent { count, ttl } => (CONCURRENT, &[count, ttl]),
        Kind::Distinct { cap, ttl } => (DISTINCT, &[cap, ttl]),
        Kind::Size(bytes) => (SIZE, &[bytes]),
        Kind::Latency(LatencyGuard { threshold, ttl, percentile, min_samples, max_samples }) => {
            (LATENCY, &[threshold, ttl, percentile.into(), min_samples.into(), max_samples.into()])
        }
    };
    out.byte(code | flags);
    numbers.iter().for_each(|number| out.number(*number));
}

/// Reads the numbers that follow the byte `leading`. They may be out of range.
#[inline]
pub(super) fn read_kind(reader: &mut Reader<'_>, leading: u8) -> Option<Kind> {
    Some(match leading & KIND {
        UNLIMITED => Kind::Unlimited,
        RATE => Kind::Rate(Rate { count: reader.number()?, period: reader.number()?, burst: reader.number()? }),
        code @ (WINDOW | CALENDAR_WINDOW) => {
            Kind::Window { count: reader.number()?, period: Period::Fixed(reader.number()?), calendar: code != WINDOW }
        }
        MONTHS_WINDOW => {
            Kind::Window { count: reader.number()?, period: Period::Months(reader.narrow()?), calendar: true }
        }
        SLIDING => Kind::Sliding { count: reader.number()?, period: reader.number()? },
        CONCURRENT => Kind::Concurrent { count: reader.number()?, ttl: reader.number()? },
        DISTINCT => Kind::Distinct { cap: reader.number()?, ttl: reader.number()? },
        SIZE => Kind::Size(reader.number()?),
        LATENCY => Kind::Latency(LatencyGuard {
            threshold: reader.number()?,
            ttl: reader.number()?,
            percentile: reader.narrow()?,
            min_samples: reader.narrow()?,
            max_samples: reader.narrow()?,
        }),
        _ => return None,
    })
}
