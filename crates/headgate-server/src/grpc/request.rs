//! `envoy.service.ratelimit.v3.RateLimitRequest`, borrowed from its message and refused as soon as it passes a ceiling.

use headgate::{Invalid, Limit};
use headgate_core::MAX_ENTRIES;
use smallvec::SmallVec;

use super::wire::Value::{Bytes, Number};
use super::wire::{KEY, VALUE, fields};

pub const DOMAIN: u32 = 1;
pub const DESCRIPTORS: u32 = 2;
/// In a request and in a descriptor.
const HITS_ADDEND: u32 = 3;

pub const ENTRIES: u32 = 1;
const LIMIT: u32 = 2;
const IS_NEGATIVE_HITS: u32 = 4;

/// In an override, and in the limit of a status.
pub const REQUESTS_PER_UNIT: u32 = 1;
pub const UNIT: u32 = 2;
/// In the wrapper that tells an addend of 0 from none.
const WRAPPED: u32 = 1;

/// From the unit numbered 1: each as a limit spells it, and its length in seconds with months of 30 days.
pub const UNITS: [(&str, u64); 7] =
    [("s", 1), ("m", 60), ("h", 3_600), ("d", DAY), ("month", 30 * DAY), ("12months", 360 * DAY), ("w", 7 * DAY)];
const DAY: u64 = 86_400;

/// In all the descriptors of a request.
const MAX_PAIRS: usize = 1_024;

#[derive(Default)]
pub struct RateLimitRequest<'a> {
    pub domain: &'a [u8],
    pub descriptors: Vec<Descriptor<'a>>,
    pub hits_addend: u64,
}

#[derive(Default)]
pub struct Descriptor<'a> {
    pub entries: SmallVec<[Pair<'a>; 3]>,
    /// An override.
    pub limit: Option<Box<Limit>>,
    pub hits_addend: Option<u64>,
    pub is_negative_hits: bool,
}

#[derive(Default)]
pub struct Pair<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> RateLimitRequest<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self, Invalid> {
        let wrong_count = || Invalid::new(format!("a request has from 1 to {MAX_ENTRIES}")).within("descriptors");
        let (mut request, mut room_for_pairs) = (Self::default(), MAX_PAIRS);
        for field in fields(message) {
            match field? {
                (DOMAIN, Bytes(domain)) => request.domain = domain,
                (DESCRIPTORS, _) if request.descriptors.len() == MAX_ENTRIES => return Err(wrong_count()),
                (DESCRIPTORS, Bytes(message)) => {
                    request.descriptors.push_mut(Descriptor::default()).read(message, &mut room_for_pairs)?;
                }
                (HITS_ADDEND, Number(hits)) => request.hits_addend = hits,
                _ => {}
            }
        }
        if request.domain.is_empty() {
            return Err(Invalid::new("is empty; set it in Envoy's rate limit filter").within("domain"));
        }
        if request.descriptors.is_empty() { Err(wrong_count()) } else { Ok(request) }
    }
}

impl<'a> Descriptor<'a> {
    fn read(&mut self, message: &'a [u8], room_for_pairs: &mut usize) -> Result<(), Invalid> {
        let too_many = || Invalid::new(format!("have over {MAX_PAIRS} entries in all")).within("descriptors");
        for field in fields(message) {
            match field? {
                (ENTRIES, Bytes(message)) => {
                    *room_for_pairs = room_for_pairs.checked_sub(1).ok_or_else(too_many)?;
                    self.entries.push(pair(message)?);
                }
                (LIMIT, Bytes(message)) => self.limit = window(message)?.map(Box::new),
                (HITS_ADDEND, Bytes(wrapper)) => self.hits_addend = Some(number(wrapper, WRAPPED)?),
                (IS_NEGATIVE_HITS, Number(flag)) => self.is_negative_hits = flag != 0,
                _ => {}
            }
        }
        Ok(())
    }
}

fn pair(message: &[u8]) -> Result<Pair<'_>, Invalid> {
    let mut pair = Pair::default();
    for field in fields(message) {
        match field? {
            (KEY, Bytes(key)) => pair.key = key,
            (VALUE, Bytes(value)) => pair.value = value,
            _ => {}
        }
    }
    Ok(pair)
}

/// Envoy's own service counts an override in windows that follow the clock.
fn window(message: &[u8]) -> Result<Option<Limit>, Invalid> {
    let (count, unit) = (number(message, REQUESTS_PER_UNIT)?, number(message, UNIT)?);
    let unit = (1..).zip(UNITS).find_map(|(number, (spelling, _))| (number == unit).then_some(spelling));
    unit.map(|unit| Limit::parse(&format!("window={count}/{unit}"))?.calendar()).transpose()
}

/// A number that is left out is 0.
fn number(message: &[u8], wanted: u32) -> Result<u64, Invalid> {
    fields(message).try_fold(0, |so_far, field| match field? {
        (field, Number(number)) if field == wanted => Ok(number),
        _ => Ok(so_far),
    })
}
