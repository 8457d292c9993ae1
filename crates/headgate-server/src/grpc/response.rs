//! From a decision to `envoy.service.ratelimit.v3.RateLimitResponse`.

use std::time::Duration;

use headgate::http::{QuotaHeaders, Refusal};
use headgate::{Decision, Entry, LimitStatus, Reason};
use headgate_core::KindName;
use hyper::HeaderMap;

use super::framing;
use super::question::{Intent, Question};
use super::request::{REQUESTS_PER_UNIT, UNIT, UNITS};
use super::wire::{KEY, VALUE, Writer};

pub const OVERALL_CODE: u32 = 1;
pub const STATUSES: u32 = 2;
const RESPONSE_HEADERS_TO_ADD: u32 = 3;
const RAW_BODY: u32 = 5;
const DYNAMIC_METADATA: u32 = 6;

// In a status, its limit and its duration.
const CODE: u32 = 1;
const CURRENT_LIMIT: u32 = 2;
pub const LIMIT_REMAINING: u32 = 3;
const DURATION_UNTIL_RESET: u32 = 4;
const NAME: u32 = 3;
const SECONDS: u32 = 1;

// In `google.protobuf.Struct` and its values.
const FIELDS: u32 = 1;
const STRING_VALUE: u32 = 3;
const BOOL_VALUE: u32 = 4;

pub const OK: u64 = 1;
const OVER_LIMIT: u64 = 2;
const MAX_UINT32: u64 = u32::MAX as u64;

/// The verdicts are those of `decision`, and the numbers those of `standing`.
pub(super) fn frame(question: &Question<'_>, decision: &Decision, standing: &Decision) -> Vec<u8> {
    let is_refused_whole = !matches!(decision.reason(), None | Some(Reason::Limit | Reason::TooLarge));
    framing::frame(|response| {
        response.number(OVERALL_CODE, code(decision.allowed()));
        for (position, (verdict, intent)) in decision.limits().iter().zip(&question.intents).enumerate() {
            response.message(STATUSES, |status| {
                let is_blameless = !is_refused_whole && (verdict.allowed() || verdict.is_shadow());
                status.number(CODE, code(decision.allowed() || is_blameless));
                if *intent != Intent::Unmatched {
                    write_numbers(status, &question.check.entries[position], &standing.limits()[position]);
                }
            });
        }
        if let Some(headers) = QuotaHeaders::of(&question.check, standing) {
            headers.fields().for_each(|(name, value)| response.pair(RESPONSE_HEADERS_TO_ADD, name, value));
        }
        if let Some(refusal) = Refusal::of(decision) {
            write_refusal(response, Refusal::of(standing).unwrap_or(refusal));
        }
        if !decision.allowed() || decision.degraded() {
            response.message(DYNAMIC_METADATA, |metadata| write_metadata(metadata, decision));
        }
    })
}

fn code(is_allowed: bool) -> u64 {
    if is_allowed { OK } else { OVER_LIMIT }
}

/// Envoy can make headers of these, so what is no quota looks as an unlimited descriptor does in its own service.
fn write_numbers(writer: &mut Writer, entry: &Entry<'_>, status: &LimitStatus) {
    let is_quota = !status.is_shadow() && status.kind() != KindName::Size;
    let Some((limit, remaining)) = status.limit().zip(status.remaining()).filter(|_| is_quota) else {
        return writer.number(LIMIT_REMAINING, MAX_UINT32);
    };
    let period = status.period();
    let unit = UNITS.iter().position(|(_, seconds)| period == Some(Duration::from_secs(*seconds)));
    writer.message(CURRENT_LIMIT, |writer| {
        writer.number(REQUESTS_PER_UNIT, limit.min(MAX_UINT32));
        writer.number(UNIT, unit.map_or(0, |position| position as u64 + 1));
        writer.bytes(NAME, entry.name().unwrap_or_default());
    });
    writer.number(LIMIT_REMAINING, remaining.min(MAX_UINT32));
    // Envoy reads only the seconds, so they are rounded up.
    let seconds = (status.reset().as_micros() as u64).div_ceil(1_000_000);
    writer.message(DURATION_UNTIL_RESET, |duration| duration.number(SECONDS, seconds));
}

fn write_refusal(response: &mut Writer, refusal: Refusal) {
    let mut headers = HeaderMap::new();
    refusal.write_headers(&mut headers);
    headers.iter().for_each(|(name, value)| response.pair(RESPONSE_HEADERS_TO_ADD, name, value));
    response.bytes(RAW_BODY, refusal.body());
}

/// Envoy gives every refusal one status, so the reason goes where its access log can read it.
fn write_metadata(metadata: &mut Writer, decision: &Decision) {
    let mut field = |name: &str, write_value: &dyn Fn(&mut Writer)| {
        metadata.message(FIELDS, |entry| {
            entry.bytes(KEY, name);
            entry.message(VALUE, write_value);
        });
    };
    if let Some(reason) = decision.reason() {
        field("reason", &|value| value.bytes(STRING_VALUE, reason.as_str()));
    }
    if decision.degraded() {
        field("degraded", &|value| value.number(BOOL_VALUE, 1));
    }
}
