//! Answers for a request that the database did not answer.

use headgate_core::time::MAX_PERIOD;
use headgate_core::{Group, NO_CAP, OnStoreError, Operation, Outcome, Reading, Reason, Shape, Step};

use super::Shared;
use super::backend::Failure;
use super::plan::{Plan, is_shared};
use crate::{Answer, StoreError};

impl Shared {
    /// What a shared step does in an outage, or `None` if the caller gets the error.
    pub(super) fn choice(&self, step: &Step) -> Option<OnStoreError> {
        let choice = step.on_store_error.or(self.on_store_error);
        // A shadow refuses nobody, in an outage either.
        if step.shadow && choice == Some(OnStoreError::Deny) { Some(OnStoreError::Allow) } else { choice }
    }

    /// `known` has the readings of the steps that are not shared, if the rest has been on its way to the database.
    pub(super) fn fall_back(
        &self,
        group: &Group,
        known: Option<&[Reading]>,
        failure: Failure,
    ) -> Result<Answer, StoreError> {
        let mut shared = group.steps.iter().filter(|step| is_shared(step));
        let is_question = matches!(group.operation, Operation::Check | Operation::Peek);
        let refused = |reason, degraded| {
            let outcome = self.local.apply(Group { operation: Operation::Peek, receipt: None, ..group.clone() });
            Ok(Answer { outcome, refusal: Some(reason), degraded })
        };
        match failure {
            Failure::Busy if is_question && shared.clone().any(|step| !step.shadow) => refused(Reason::Busy, false),
            Failure::Busy if is_question => Ok(self.apply_locally(group, known, |_| false)),
            Failure::Unavailable(_) if shared.clone().all(|step| self.choice(step).is_some()) => {
                let is_local = |step: &Step| self.choice(step) == Some(OnStoreError::Local);
                match group.operation {
                    _ if is_question && shared.clone().any(|step| self.choice(step) == Some(OnStoreError::Deny)) => {
                        refused(Reason::Unavailable, true)
                    }
                    // Whoever resets a key needs to know that the other replicas have not heard of it.
                    Operation::Reset => Err(failure.into()),
                    _ if is_question || shared.all(is_local) => Ok(self.apply_locally(group, known, is_local)),
                    _ => Err(failure.into()),
                }
            }
            _ => Err(failure.into()),
        }
    }

    /// Applies the shared steps that are `counted` to the last counts seen, and admits the others.
    fn apply_locally(&self, group: &Group, known: Option<&[Reading]>, counted: impl Fn(&Step) -> bool) -> Answer {
        // A step that is not to be applied here is replaced by one that gives the same verdict.
        let (was_sent, known_readings) = (known.is_some(), known.unwrap_or_default());
        let mut known = known_readings.iter();
        let stand_ins: smallvec::SmallVec<[Option<Reading>; 2]> = (group.steps.iter())
            .map(|step| match step.shape {
                _ if !is_shared(step) => known.next().copied(),
                _ if counted(step) => None,
                Shape::Counter(meter) => Some(Reading::untouched(meter.capacity(), true)),
                Shape::Set(set) => Some(Reading::untouched(set.cap, true)),
                _ => None,
            })
            .collect();
        let mut local = group.clone();
        for (step, reading) in local.steps.iter_mut().zip(&stand_ins) {
            step.shape =
                reading.map_or(step.shape, |reading| if reading.fits { Shape::Ceiling(NO_CAP) } else { Shape::Closed });
        }

        // Held throughout, so that a request and its repeat cannot both be taken for the first.
        let mut debts = self.debts.lock();
        let is_repeat = group.receipt.is_some_and(|receipt| self.local.remembers(receipt));
        let mut outcome: Outcome = self.local.apply(local);
        let changes = match group.operation {
            Operation::Check => group.passes(&outcome.readings),
            operation => matches!(operation, Operation::Settle | Operation::Release | Operation::Renew),
        };
        // It may have reached the database, and only its own receipt can keep it from counting twice.
        let is_in_doubt =
            was_sent && group.receipt.is_some() && group.steps.iter().any(|step| is_shared(step) && counted(step));
        if changes && !is_repeat && is_in_doubt {
            debts.in_doubt.push(Plan::new(group, known_readings.iter().copied()).1);
        }
        for (position, step) in group.steps.iter().enumerate().filter(|_| changes && !is_repeat && !is_in_doubt) {
            let reading = outcome.readings.get(position);
            if is_shared(step) && counted(step) && reading.is_none_or(|reading| reading.fits) {
                let lapses = outcome.at + reading.map_or(MAX_PERIOD, |reading| reading.whole_in);
                debts.add(group.operation, step, outcome.at, lapses);
            }
        }
        drop(debts);

        for (reading, stand_in) in outcome.readings.iter_mut().zip(stand_ins) {
            *reading = stand_in.unwrap_or(*reading);
        }
        Answer { outcome, refusal: None, degraded: true }
    }
}
