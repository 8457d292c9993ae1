//! What is left to do for an admitted request, until its response has ended.

use std::sync::Arc;

use bytes::Bytes;
use headgate_core::time::{MAX_PERIOD, Micros};
use headgate_core::{Check, Group, KindName, Operation, Shape};
use http::HeaderMap;
use http::response::{Parts, Response};

use super::answer::{GRPC_STATUS, Protocol, grpc_content_type};
use super::body::Allowance;
use super::layer::Settings;
use crate::Hold;
use crate::http::{QuotaHeaders, Refusal};
use crate::wait::Turn;

/// Dropping it frees the slots, reports nothing and refunds nothing, which is right for a client that has left.
pub(super) struct Duties {
    settings: Arc<Settings>,
    protocol: Protocol,
    /// How many bytes the request's body may have.
    pub allowance: Option<Arc<Allowance>>,
    /// The report to the latency guards, and when the request was admitted.
    report: Option<(Group, Micros)>,
    /// What to give back if the response is no failure.
    refund: Option<Group>,
    hold: Option<Hold>,
}

impl Duties {
    /// `rules` has the position of the rule behind each entry of the check.
    pub fn of(
        settings: &Arc<Settings>,
        check: &Check<'_>,
        turn: Turn,
        rules: &[usize],
        protocol: Protocol,
    ) -> Option<Box<Self>> {
        let (gate, Turn { decision, translation, outcome }) = (&settings.gate, &turn);
        let sizes = decision.limits().iter().filter(|limit| limit.kind() == KindName::Size && !limit.is_shadow());
        let allowance = sizes.filter_map(|limit| limit.limit()).min().map(|bytes| Arc::new(Allowance::new(bytes)));
        let report = translation.has(KindName::Latency).then(|| {
            let guards = translation.group.steps.iter().filter(|step| matches!(step.shape, Shape::Tracker(_)));
            (Group::new(Operation::Report, guards.cloned()), gate.limiter.0.store.now())
        });
        let failures = || (0..rules.len()).filter(|entry| gate.rule_counts_failures(rules[*entry]));
        let refund = failures().next().map(|_| {
            let mut refund = translation.undoing(check, outcome);
            refund.steps.retain(|step| failures().any(|entry| translation.step_of(entry).key == step.key));
            refund
        });
        let hold = translation.has(KindName::Concurrent).then(|| Hold::of(&gate.limiter, turn));
        let has_any = allowance.is_some() || report.is_some() || refund.is_some() || hold.is_some();
        has_any.then(|| Box::new(Self { settings: settings.clone(), protocol, allowance, report, refund, hold }))
    }

    /// The refusal, once the request's body has passed its size limit.
    pub fn overflow(&self, quota: &mut Option<QuotaHeaders>) -> Option<Box<Response<Bytes>>> {
        let is_exceeded = self.allowance.as_ref()?.is_exceeded();
        is_exceeded.then(|| self.settings.refusal(Refusal::TOO_LARGE, quota.take(), &self.protocol))
    }

    /// Does what is due when the service answers, with `head` or with an error. It gives what must wait for the body.
    pub fn answered(mut self: Box<Self>, head: Option<&Parts>) -> Option<Box<Self>> {
        let limiter = &self.settings.gate.limiter.0;
        if let Some((mut report, admitted)) = self.report.take() {
            let latency = limiter.store.now().saturating_sub(admitted).min(MAX_PERIOD);
            report.steps.iter_mut().for_each(|step| step.cost = latency);
            limiter.give_back(report);
        }
        let head = head?;
        if self.refund.is_some() {
            match self.settings.is_failure.as_ref().map(|is_failure| is_failure(head)) {
                Some(is_failure) => self.conclude(is_failure),
                None if head.status.as_u16() >= 400 => self.conclude(true),
                None if grpc_content_type(&head.headers).is_some() => self.read_grpc_status(&head.headers),
                None => self.conclude(false),
            }
        }
        (self.refund.is_some() || self.hold.is_some()).then_some(self)
    }

    /// A gRPC call has its status in its head if it fails at once, and otherwise in its trailers.
    pub fn read_grpc_status(&mut self, headers: &HeaderMap) {
        if let Some(status) = headers.get(GRPC_STATUS) {
            self.conclude(status != "0");
        }
    }

    fn conclude(&mut self, is_failure: bool) {
        if let Some(refund) = self.refund.take().filter(|refund| !is_failure && !refund.steps.is_empty()) {
            self.settings.gate.limiter.0.give_back(refund);
        }
    }
}
