//! Reads the numbers that `apply_v1` answers with. Its file describes them.

use std::vec::IntoIter;

use headgate_core::time::Micros;
use headgate_core::{Counter, Reading};

use super::fault::Fault;
use crate::shared::backend::{Failure, Found, Reply};

const BUSY: i64 = -1;
const COUNTER: i64 = 0;
const SET: i64 = 1;

/// One result for each of a batch's `requests`.
pub(super) fn replies(
    requests: usize,
    answers: Vec<i64>,
    first_notes: Vec<Option<Vec<u8>>>,
) -> Result<Vec<Result<Reply, Failure>>, Fault> {
    let (mut numbers, mut first_notes) = (answers.into_iter(), first_notes.into_iter());
    let replies: Option<_> = (0..requests).map(|_| reply(&mut numbers, first_notes.next().flatten())).collect();
    replies.ok_or(Fault::Garbled)
}

fn reply(numbers: &mut IntoIter<i64>, first_note: Option<Vec<u8>>) -> Option<Result<Reply, Failure>> {
    let (at, findings) = (numbers.next()? as Micros, numbers.next()?);
    if findings == BUSY {
        return Some(Err(Failure::Busy));
    }
    let found = (0..findings).map(|_| found(numbers, at)).collect::<Option<_>>()?;
    Some(Ok(Reply { at, found, first_note }))
}

fn found(numbers: &mut IntoIter<i64>, now: Micros) -> Option<Found> {
    let kind = numbers.next()?;
    // This also turns a wait of -1 into `NEVER`.
    let mut next = || numbers.next().map(i64::cast_unsigned);
    match (kind, [next()?, next()?, next()?, next()?]) {
        (COUNTER, [level, remainder, at, expires]) => {
            let stored = (expires > 0).then_some(Counter { level: level as i64, remainder, at, expires });
            Some(Found::Counter { stored, now })
        }
        (SET, [capacity, used, whole_in, fits_in]) => {
            Some(Found::Set(Reading { fits: fits_in == 0, capacity, used, whole_in, fits_in }))
        }
        _ => None,
    }
}
