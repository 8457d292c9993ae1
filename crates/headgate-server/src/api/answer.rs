//! From decisions to JSON. The shape is fixed, so the text between the values is written in whole pieces.

use std::time::Duration;

use bytes::Bytes;
use headgate::{Check, Decision, Entry, LimitStatus};

/// Room for a decision apart from its limits, and for one limit with a short name.
const USUAL_DECISION: usize = 96;
const USUAL_LIMIT: usize = 128;

pub fn single(check: &Check<'_>, decision: &Decision) -> Bytes {
    let mut json = Json(Vec::with_capacity(usual_length(check)));
    json.decision(check, decision);
    json.finish()
}

pub fn batch(checks: &[Check<'_>], decisions: &[Decision]) -> Bytes {
    let mut json = Json(Vec::with_capacity(checks.iter().map(usual_length).sum()));
    json.raw(r#"{"results":"#);
    json.list(checks.iter().zip(decisions), |json, (check, decision)| json.decision(check, decision));
    json.raw("}");
    json.finish()
}

fn usual_length(check: &Check<'_>) -> usize {
    USUAL_DECISION + USUAL_LIMIT * check.entries.len()
}

/// Rounded up, so that waiting this long is enough.
pub fn millis(span: Duration) -> u64 {
    span.as_secs() * 1_000 + u64::from(span.subsec_nanos().div_ceil(1_000_000))
}

struct Json(Vec<u8>);

impl Json {
    fn decision(&mut self, check: &Check<'_>, decision: &Decision) {
        match decision.reason() {
            None => self.raw(r#"{"allowed":true,"retry_after_ms":0"#),
            Some(reason) => {
                self.raw(r#"{"allowed":false,"reason":"#);
                self.string(reason.as_str());
                self.number(r#","retry_after_ms":"#, decision.retry_after().map(millis));
            }
        }
        if decision.degraded() {
            self.raw(r#","degraded":true"#);
        }
        self.number(r#","at_ms":"#, Some(decision.at_ms()));
        self.raw(r#","limits":"#);
        self.list(check.entries.iter().zip(decision.limits()), |json, (entry, status)| json.limit(entry, status));
        self.raw("}");
    }

    #[inline]
    fn limit(&mut self, entry: &Entry<'_>, status: &LimitStatus) {
        match entry.name() {
            Some(name) => {
                self.raw(r#"{"name":"#);
                self.string(name);
                self.raw(",");
            }
            None => self.raw("{"),
        }
        self.flag(r#""allowed":"#, status.allowed());
        self.number(r#","limit":"#, status.limit());
        self.number(r#","used":"#, Some(status.used()));
        self.number(r#","remaining":"#, status.remaining());
        self.number(r#","reset_ms":"#, Some(millis(status.reset())));
        if let Some(member) = status.member() {
            self.raw(r#","member":"#);
            self.string(member);
        }
        if let Some(frozen) = status.frozen() {
            self.flag(r#","frozen":"#, frozen);
        }
        if status.is_shadow() {
            self.raw(r#","shadow":true"#);
        }
        self.raw("}");
    }

    #[inline(always)]
    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    fn flag(&mut self, key: &str, flag: bool) {
        self.raw(key);
        if flag { self.raw("true") } else { self.raw("false") }
    }

    #[inline(always)]
    fn number(&mut self, key: &str, number: Option<u64>) {
        self.raw(key);
        match number {
            Some(number) => self.raw(itoa::Buffer::new().format(number)),
            None => self.raw("null"),
        }
    }

    #[inline]
    fn string(&mut self, text: &str) {
        serde_json::to_writer(&mut self.0, text).expect("a vector takes any write");
    }

    #[inline(always)]
    fn list<T>(&mut self, items: impl Iterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.raw("[");
        for (position, item) in items.enumerate() {
            if position > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]");
    }

    /// The newline keeps a shell's prompt off the answer.
    fn finish(mut self) -> Bytes {
        self.raw("\n");
        self.0.into()
    }
}
