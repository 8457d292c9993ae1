//! What the model remembers about one key, for each kind of limit. Times are microseconds.

use std::collections::BTreeMap;

use super::Item;

const SECOND: u64 = 1_000_000;
const END_OF_TIME: u64 = (1 << 53) - 1;
const MAX_COUNT: i128 = 1_000_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spec {
    Unlimited,
    /// The count and the period are in lowest terms.
    Rate {
        count: u64,
        period: u64,
        burst: u64,
    },
    Window {
        count: u64,
        period: u64,
        calendar: bool,
    },
    Monthly {
        count: u64,
    },
    Sliding {
        count: u64,
        period: u64,
    },
    Concurrent {
        count: u64,
        ttl: u64,
    },
    Distinct {
        cap: u64,
        ttl: u64,
    },
    Size(u64),
    Latency {
        threshold: u64,
        percentile: usize,
        min_samples: usize,
        max_samples: usize,
        ttl: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    pub limit: Option<u64>,
    pub used: u64,
    pub reset: u64,
    /// 0 if the cost fits, and `None` if it never will.
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Book {
    bucket: Option<Bucket>,
    window: Option<Window>,
    /// Weight and expiry, by member or slice.
    members: BTreeMap<String, (u64, u64)>,
    /// Latency and expiry, oldest first.
    samples: Vec<(u64, u64)>,
    /// The next probe, by threshold.
    probes: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    /// Tokens times `period`.
    parts: i128,
    period: i128,
    at: u64,
    full_at: u64,
}

#[derive(Clone, Copy, Debug)]
struct Window {
    used: u64,
    opened: u64,
    ends: u64,
}

fn total_cost(items: &[Item]) -> u64 {
    items.iter().map(|item| item.cost).sum()
}

fn time_to_gain(parts: i128, count: u64, now: u64) -> u64 {
    ((parts.max(0) as u128).div_ceil(count.into())).min((END_OF_TIME - now).into()) as u64
}

fn slice_name(period: u64, time: u64) -> String {
    let length = if period < 64_000 { period / 64 } else { period / 64_000 * 1_000 };
    format!("slice {}", time / length * length)
}

impl Spec {
    fn refuses_everything(&self) -> bool {
        matches!(
            self,
            Self::Rate { count: 0, .. }
                | Self::Window { count: 0, .. }
                | Self::Sliding { count: 0, .. }
                | Self::Concurrent { count: 0, .. }
        )
    }
}

impl Book {
    /// Where the key stands, and how long `items` would have to wait.
    pub fn look(&self, spec: &Spec, items: &[Item], now: u64) -> Status {
        let cost = total_cost(items);
        let untouched = |limit, fits: bool| Status { limit, used: 0, reset: 0, wait: fits.then_some(0) };
        match *spec {
            _ if spec.refuses_everything() => untouched(Some(0), false),
            Spec::Unlimited => untouched(None, true),
            Spec::Size(bytes) => untouched(Some(bytes), cost <= bytes),
            Spec::Rate { count, burst, .. } => {
                let Bucket { parts, period, full_at, .. } = self.bucket(spec, 0, now);
                let wait = (cost <= burst).then(|| time_to_gain(cost as i128 * period - parts, count, now));
                let used = (burst as i128 - parts.div_euclid(period)) as u64;
                Status { limit: Some(burst), used, reset: full_at - now, wait }
            }
            Spec::Window { count, .. } | Spec::Monthly { count } => {
                let Window { used, ends, .. } = self.window(spec, now);
                let wait = (cost <= count).then_some(if used + cost <= count { 0 } else { ends - now });
                Status { limit: Some(count), used, reset: if used == 0 { 0 } else { ends - now }, wait }
            }
            Spec::Sliding { count: cap, .. } | Spec::Concurrent { count: cap, .. } | Spec::Distinct { cap, .. } => {
                let limit = Some(cap).filter(|cap| *cap > 0);
                let fits_at = |time: &u64| {
                    let mut after = self.clone();
                    after.add_members(spec, items, *time);
                    let stays = !matches!(spec, Spec::Sliding { .. }) && after.weight(*time) <= self.weight(*time);
                    let asks_for_room =
                        items.iter().all(|item| item.cost == 0) && matches!(spec, Spec::Concurrent { .. });
                    limit.is_none_or(|cap| after.weight(*time) <= cap) || (stays && !asks_for_room)
                };
                let mut times: Vec<_> =
                    self.members.values().map(|(_, expires)| now.max(*expires)).chain([now]).collect();
                times.sort();
                let wait = times.iter().find(|time| fits_at(time)).map(|time| time - now);
                Status { limit, used: self.weight(now), reset: times[times.len() - 1] - now, wait }
            }
            Spec::Latency { threshold, .. } => {
                let (seen, is_tripped) = self.latency(spec, now);
                let next_probe = self.probes.get(&threshold).copied().unwrap_or(now + SECOND);
                let (reset, wait) = match is_tripped {
                    true => (self.samples[self.samples.len() - 1].1 - now, next_probe.saturating_sub(now)),
                    false => (0, 0),
                };
                Status { limit: Some(threshold / 1_000), used: seen / 1_000, reset, wait: Some(wait) }
            }
        }
    }

    pub fn record_check(&mut self, spec: &Spec, items: &[Item], is_charged: bool, now: u64) {
        let cost = if is_charged { total_cost(items) } else { 0 };
        match *spec {
            _ if spec.refuses_everything() => {}
            Spec::Rate { .. } => {
                // Even a refused check moves a key to new numbers.
                let bucket = self.bucket(spec, cost.into(), now);
                if cost > 0 || self.bucket.is_some_and(|old| now < old.full_at && old.full_at != bucket.full_at) {
                    self.bucket = Some(bucket);
                }
            }
            Spec::Window { .. } | Spec::Monthly { .. } if cost > 0 => {
                let window = self.window(spec, now);
                self.window = Some(Window { used: window.used + cost, ..window });
            }
            Spec::Latency { threshold, .. } => match self.latency(spec, now).1 {
                false => _ = self.probes.remove(&threshold),
                true if is_charged => _ = self.probes.insert(threshold, now + SECOND),
                true => _ = self.probes.entry(threshold).or_insert(now + SECOND),
            },
            _ if is_charged => self.add_members(spec, items, now),
            _ => {}
        }
    }

    pub fn settle(&mut self, spec: &Spec, items: &[Item], charged_at: u64, now: u64) {
        let at_most = |sum: u64| sum.min(MAX_COUNT as u64 + 1);
        let overrun = at_most(items.iter().map(|item| item.actual.saturating_sub(item.cost)).sum());
        let refund = at_most(items.iter().map(|item| item.cost.saturating_sub(item.actual)).sum());
        match *spec {
            Spec::Rate { count: 1.., .. } => {
                let Bucket { parts, period, .. } = self.bucket(spec, 0, now);
                let bearable = i128::from(overrun).min(parts.div_euclid(period) + MAX_COUNT);
                self.bucket = Some(self.bucket(spec, bearable - i128::from(refund), now));
            }
            Spec::Window { count: 1.., .. } | Spec::Monthly { .. } => {
                let is_open = self.window.is_some_and(|window| now < window.ends);
                let window = self.window(spec, now);
                let refund = if is_open && window.opened <= charged_at { refund } else { 0 };
                let used = (window.used + overrun).min(2 * MAX_COUNT as u64).saturating_sub(refund);
                self.window = (is_open || overrun > 0).then_some(Window { used, ..window });
            }
            Spec::Sliding { period, .. } => {
                let cost = overrun.min(2 * MAX_COUNT as u64 - self.weight(now));
                self.add_members(spec, &[Item { cost, ..items[0].clone() }], now);
                self.members.entry(slice_name(period, charged_at)).and_modify(|slice| slice.0 -= refund.min(slice.0));
                self.members.retain(|_, (weight, _)| *weight > 0);
            }
            Spec::Concurrent { .. } => items.iter().for_each(|item| self.release(item)),
            _ => {}
        }
    }

    pub fn release(&mut self, item: &Item) {
        self.members.retain(|name, _| Some(name) != item.member.as_ref());
    }

    pub fn report(&mut self, spec: &Spec, latency: u64, now: u64) {
        let Spec::Latency { max_samples, ttl, .. } = *spec else { return };
        self.samples.retain(|(_, expires)| now < *expires);
        if self.samples.is_empty() {
            self.probes.clear();
        }
        self.samples.push((latency, now + ttl));
        self.samples.drain(..self.samples.len().saturating_sub(max_samples));
        self.samples.iter_mut().for_each(|(_, expires)| *expires = (now + ttl).min(*expires));
    }

    /// The bucket at `now`, less `spent` tokens.
    fn bucket(&self, spec: &Spec, spent: i128, now: u64) -> Bucket {
        let Spec::Rate { count, period, burst } = *spec else { unreachable!() };
        let (period, full) = (i128::from(period), i128::from(burst) * i128::from(period));
        let refilled = self.bucket.filter(|old| now < old.full_at).map_or(full, |old| {
            // Whole tokens carry over to another rate, and so do the parts of the next one if they are not too many.
            let (tokens, rest) = (old.parts.div_euclid(old.period), old.parts.rem_euclid(old.period));
            tokens * period + if rest < period { rest } else { 0 } + i128::from(now - old.at) * i128::from(count)
        });
        let parts = (refilled.min(full) - spent * period).min(full);
        Bucket { parts, period, at: now, full_at: now + time_to_gain(full - parts, count, now) }
    }

    /// The open window, or the one that would open.
    fn window(&self, spec: &Spec, now: u64) -> Window {
        let opened = now / 1_000 * 1_000;
        let ends = match *spec {
            Spec::Window { period, calendar: false, .. } => opened + period,
            Spec::Window { period, .. } => (now / period + 1) * period,
            _ => {
                let utc = jiff::tz::Offset::UTC;
                let today = utc.to_datetime(jiff::Timestamp::from_microsecond(now as i64).unwrap()).date();
                let next_month = today.last_of_month().tomorrow().unwrap();
                utc.to_timestamp(next_month.into()).unwrap().as_microsecond() as u64
            }
        };
        self.window.filter(|window| now < window.ends).unwrap_or(Window { used: 0, opened, ends })
    }

    fn weight(&self, now: u64) -> u64 {
        self.members.values().filter(|(_, expires)| now < *expires).map(|(weight, _)| weight).sum()
    }

    fn add_members(&mut self, spec: &Spec, items: &[Item], now: u64) {
        self.members.retain(|_, (_, expires)| now < *expires);
        for item in items {
            let name = item.member.clone().unwrap_or_default();
            let (name, weight, ttl) = match *spec {
                Spec::Sliding { period, .. } if item.cost > 0 => {
                    let slice = slice_name(period, now);
                    (slice.clone(), self.members.get(&slice).map_or(0, |slice| slice.0) + item.cost, period)
                }
                Spec::Concurrent { ttl, .. } if item.cost > 0 => {
                    (name, items.iter().filter(|other| other.member == item.member).map(|other| other.cost).sum(), ttl)
                }
                Spec::Distinct { ttl, .. } => (name, 1, ttl),
                _ => continue,
            };
            self.members.insert(name, (weight, now + ttl));
        }
    }

    /// The percentile that the guard sees, and whether it refuses.
    fn latency(&self, spec: &Spec, now: u64) -> (u64, bool) {
        let Spec::Latency { threshold, percentile, min_samples, max_samples, .. } = *spec else { unreachable!() };
        let judge = |latencies: &[u64]| {
            let mut sorted = latencies.to_vec();
            sorted.sort();
            let seen = sorted.get((sorted.len() * percentile).div_ceil(100).wrapping_sub(1)).copied().unwrap_or(0);
            (seen, sorted.len() >= min_samples && seen >= threshold)
        };
        let mut counted = Vec::new();
        let newest = &self.samples[self.samples.len().saturating_sub(max_samples)..];
        for (latency, _) in newest.iter().filter(|(_, expires)| now < *expires) {
            let was_refusing = judge(&counted).1;
            counted.push(*latency);
            let good_run = counted.iter().rev().take_while(|latency| **latency < threshold).count();
            if was_refusing && good_run >= min_samples {
                counted.drain(..counted.len() - good_run);
            }
        }
        judge(&counted)
    }
}
