//! Random requests and changes of limit, answered by a store and by the plain model.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use headgate::{Check, Decision, Entry, Limit, LimitStatus, MAX_COUNT};

use crate::model::{Action, Answer, Item, Model, Spec, Status};
use crate::support::{Rig, limit};

const SECOND: u64 = 1_000_000;
const NAMES: [&str; 3] = ["first", "second", "third"];
const STEPS: usize = 100;

pub async fn every_answer_matches_the_model(rig: Rig) {
    run(&rig, 0..30).await;
}

/// Each seed is a run of its own, with its own tenants, so a failure can be repeated from the seed that it prints.
pub async fn run(rig: &Rig, seeds: std::ops::Range<u64>) {
    let (mut admitted, mut refused) = (0, 0);
    for seed in seeds {
        let mut run = Run { rig, seed, random: Rng::with_seed(seed), model: Model::default(), named: HashMap::new() };
        let kinds: [_; 3] = std::array::from_fn(|_| run.random.usize(..9));
        NAMES.into_iter().zip(kinds).for_each(|(name, kind)| run.redefine(name, kind));
        let inline = run.draw_spec(seed as usize % 9);
        let (mut history, mut past, mut at_ms) = (Vec::new(), Vec::<Request>::new(), rig.clock.micros() / 1_000);
        for step in 0..STEPS {
            run.pass_time();
            if run.random.u8(..12) == 0 {
                let which = run.random.usize(..3);
                let kind = if run.random.u8(..6) == 0 { run.random.usize(..9) } else { kinds[which] };
                run.redefine(NAMES[which], kind);
            }
            let request = match past.last() {
                Some(last) if run.random.u8(..6) == 0 => last.clone(),
                _ => run.draw_request(inline, step, at_ms),
            };
            let Some((check, items)) = run.spell_out(&request) else { continue };
            let now = rig.clock.micros();
            history.push(format!("{now} {:?} {:?} at_ms={} {items:?}", request.action, request.id, request.at_ms));
            let expected = run.model.apply(request.action, &items, request.id.as_deref(), request.at_ms, now);
            let answer = run.send(request.action, &check, &expected).await;
            assert_eq!(
                answer,
                expected,
                "seed {seed}, step {step}, after:\n{}",
                history[history.len().saturating_sub(6)..].join("\n")
            );
            if request.action == Action::Check {
                *if answer.allowed { &mut admitted } else { &mut refused } += 1;
                at_ms = if answer.allowed && run.random.bool() { answer.at_ms } else { at_ms };
            }
            past.push(request);
        }
    }
    assert!(admitted * 5 > refused && refused * 5 > admitted, "{admitted} admitted and {refused} refused");
}

struct Run<'a> {
    rig: &'a Rig,
    seed: u64,
    random: Rng,
    model: Model,
    named: HashMap<&'static str, (Spec, bool)>,
}

#[derive(Clone)]
struct Request {
    action: Action,
    tenant: String,
    id: Option<String>,
    at_ms: u64,
    entries: Vec<Drawn>,
}

#[derive(Clone)]
struct Drawn {
    limit: Result<&'static str, Spec>,
    key: &'static str,
    cost: u64,
    actual: u64,
    member: Option<&'static str>,
}

impl Run<'_> {
    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    fn pass_time(&mut self) {
        let longest = self.pick([0, 0, 0, 0, 900, 900, 40_000, 40_000, 40_000, 400_000, 400_000, 3 * SECOND]);
        let longest = if self.random.u16(..300) == 0 { 20 * 86_400 * SECOND } else { longest };
        self.rig.clock.advance(Duration::from_micros(self.random.u64(..=longest)));
    }

    fn draw_spec(&mut self, kind: usize) -> Spec {
        let count = self.pick([0, 1, 2, 3, 3, 4, 5, 5, 7, 9, 9, MAX_COUNT - 3]);
        let period = self.pick([7_000, 300_000, SECOND, 5 * SECOND, 5 * SECOND, 60 * SECOND, 400 * 86_400 * SECOND]);
        match kind {
            0..=2 => {
                let common = (1..=9)
                    .rev()
                    .find(|factor| count.is_multiple_of(*factor) && period.is_multiple_of(*factor))
                    .unwrap();
                Spec::Rate {
                    count: count / common,
                    period: period / common,
                    burst: self.pick([count, 2, 6, 6, MAX_COUNT]),
                }
            }
            3 if self.random.u8(..6) == 0 => Spec::Monthly { count: count.max(1) },
            3 => Spec::Window { count, period, calendar: self.random.u8(..3) == 0 },
            4 => Spec::Sliding { count, period },
            5 => Spec::Concurrent { count, ttl: period },
            6 => Spec::Distinct { cap: count.min(3), ttl: period },
            7 if self.random.bool() => Spec::Unlimited,
            7 => Spec::Size(count),
            _ => Spec::Latency {
                threshold: self.pick([2_000, 3_000]),
                percentile: self.pick([50, 90]),
                min_samples: self.pick([1, 2, 3]),
                max_samples: self.pick([3, 6]),
                ttl: self.pick([2 * SECOND, 30 * SECOND]),
            },
        }
    }

    fn redefine(&mut self, name: &'static str, kind: usize) {
        let (spec, shadow) = (self.draw_spec(kind), self.random.u8(..5) == 0);
        let mut limits = self.rig.limits();
        limits.insert(name, if shadow { limit_of(spec).shadow() } else { limit_of(spec) }).unwrap();
        self.rig.set_limits(limits);
        self.named.insert(name, (spec, shadow));
    }

    fn draw_request(&mut self, inline: Spec, step: usize, at_ms: u64) -> Request {
        use Action::*;
        let action =
            self.pick([Check, Check, Check, Check, Check, Check, Peek, Settle, Settle, Release, Report, Report]);
        let action = if self.random.u8(..40) == 0 { Reset } else { action };
        let count = self.pick([1, 1, 1, 2, 2, 3, 4]);
        let entries = (0..count).map(|_| Drawn {
            limit: self.pick([Ok(NAMES[0]), Ok(NAMES[1]), Ok(NAMES[2]), Err(inline)]),
            key: self.pick(["", "", "", "other"]),
            cost: self.pick([0, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, MAX_COUNT / 3]),
            actual: self.pick([0, 0, 1, 2, 4, 4, MAX_COUNT]),
            member: self.pick([None, Some("a"), Some("b"), Some("c"), Some("d")]),
        });
        let entries = entries.collect();
        let tenant = format!("{1} {0}", self.pick(["acme", "acme", "acme", "globex"]), self.seed);
        Request { action, tenant, id: (self.random.u8(..4) == 0).then(|| step.to_string()), at_ms, entries }
    }

    /// The request for the store and for the model, less the entries that do not suit their limit's present kind.
    fn spell_out(&self, request: &Request) -> Option<(Check<'static>, Vec<Item>)> {
        let (mut check, mut items) = (Check::default().tenant(request.tenant.clone()).at_ms(request.at_ms), Vec::new());
        check.id = request.id.clone().map(Into::into);
        for drawn in &request.entries {
            let (spec, shadow) = drawn.limit.map_or_else(|spec| (spec, false), |name| self.named[name]);
            let member = match spec {
                Spec::Distinct { .. } => drawn.member.or(Some("e")),
                Spec::Concurrent { .. } => drawn.member,
                _ => None,
            };
            let mut entry = drawn.limit.map_or_else(|spec| Entry::inline(limit_of(spec)), Entry::named).key(drawn.key);
            (entry.cost, entry.member) = (drawn.cost, member.map(Into::into));
            let actual = if request.action == Action::Report { drawn.actual.min(5) * 1_000 } else { drawn.actual };
            check.entries.push(match request.action {
                Action::Settle => entry.actual(actual),
                Action::Report if matches!(spec, Spec::Latency { .. }) => entry.latency(Duration::from_micros(actual)),
                Action::Report => continue,
                Action::Release if member.is_none() => continue,
                _ => entry,
            });
            let identity = format!("{:?}", (&request.tenant, drawn.limit, limit_of(spec).kind().name(), drawn.key));
            items.push(Item { identity, spec, shadow, cost: drawn.cost, actual, member: member.map(Into::into) });
        }
        (!items.is_empty()).then_some((check, items))
    }

    async fn send(&mut self, action: Action, check: &Check<'_>, expected: &Answer) -> Answer {
        let done = |result: Result<(), _>| result.map(|()| Answer::default());
        let result = match (action, &check.entries[..]) {
            (Action::Check, [entry]) if check.id.is_none() && self.random.bool() => {
                match self.by_handle(check, entry) {
                    // A verdict does not have everything that a decision has.
                    Some(verdict) => {
                        let Status { limit, used, reset, wait } = expected.limits[0];
                        let remaining = limit.map(|limit| limit.saturating_sub(used));
                        let seen = (verdict.limit(), verdict.remaining(), micros(verdict.reset()), verdict.fits());
                        assert_eq!(seen, (limit, remaining, reset, wait == Some(0)), "seed {}", self.seed);
                        let retry_after = verdict.retry_after().map(micros);
                        Ok(Answer { allowed: verdict.allowed(), retry_after, ..expected.clone() })
                    }
                    None => self.rig.check(check).await.map(answer_of),
                }
            }
            (Action::Check, _) => self.rig.check(check).await.map(answer_of),
            (Action::Peek, _) => self.rig.peek(check).await.map(answer_of),
            (Action::Settle, _) => done(self.rig.settle(check).await),
            (Action::Release, _) => done(self.rig.release(check).await),
            (Action::Reset, _) => done(self.rig.reset(check).await),
            (Action::Report, _) => done(self.rig.report(check).await),
        };
        result.unwrap_or_else(|error| panic!("seed {}: {error}", self.seed))
    }

    fn by_handle(&self, check: &Check<'_>, entry: &Entry<'_>) -> Option<headgate::Verdict> {
        let handle = self.rig.handle_for(&check.tenant, entry.limit.clone()).unwrap();
        // A handle refuses to take a concurrent slot that it could not name.
        entry.member.is_none().then(|| handle.check_cost(entry.key.as_str().unwrap(), entry.cost).ok()).flatten()
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

fn answer_of(decision: Decision) -> Answer {
    let status = |status: &LimitStatus| Status {
        limit: status.limit(),
        used: status.used(),
        reset: micros(status.reset()),
        wait: status.retry_after().map(micros),
    };
    let limits = decision.limits().iter().map(status).collect();
    Answer {
        allowed: decision.allowed(),
        retry_after: decision.retry_after().map(micros),
        at_ms: decision.at_ms(),
        limits,
    }
}

fn limit_of(spec: Spec) -> Limit {
    let ms = |time: u64| format!("{}ms", time / 1_000);
    limit(&match spec {
        Spec::Unlimited => "unlimited".into(),
        // Lowest terms may have left a period that is not whole milliseconds.
        Spec::Rate { count, period, burst } => {
            let factor = (1..=9).find(|factor| (period * factor).is_multiple_of(1_000)).unwrap();
            format!("{}/{} burst={burst}", count * factor, ms(period * factor))
        }
        Spec::Window { count, period, calendar } => {
            format!("window={count}/{} align={}", ms(period), if calendar { "calendar" } else { "first" })
        }
        Spec::Monthly { count } => format!("window={count}/month"),
        Spec::Sliding { count, period } => format!("sliding={count}/{}", ms(period)),
        Spec::Concurrent { count, ttl } => format!("concurrent={count} ttl={}", ms(ttl)),
        Spec::Distinct { cap, ttl } => format!("distinct={cap} ttl={}", ms(ttl)),
        Spec::Size(bytes) => format!("size={bytes}"),
        Spec::Latency { threshold, percentile, min_samples, max_samples, ttl } => format!(
            "latency={} percentile={percentile} min_samples={min_samples} max_samples={max_samples} ttl={}",
            ms(threshold),
            ms(ttl)
        ),
    })
}
