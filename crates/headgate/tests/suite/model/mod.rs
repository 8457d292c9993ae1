//! A plain model of the limiter: maps of strings, lists of events and wide integers, with no thought for speed.

mod books;

use std::collections::HashMap;

use books::Book;
pub use books::{Spec, Status};

const DEDUP_TTL: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Check,
    Peek,
    Settle,
    Release,
    Reset,
    Report,
}

/// One entry of a request, with its limit looked up.
#[derive(Clone, Debug)]
pub struct Item {
    /// Tenant, limit and key.
    pub identity: String,
    pub spec: Spec,
    pub shadow: bool,
    pub cost: u64,
    /// The actual cost of a settle, or the microseconds of a report.
    pub actual: u64,
    pub member: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub allowed: bool,
    pub retry_after: Option<u64>,
    pub at_ms: u64,
    pub limits: Vec<Status>,
}

#[derive(Default)]
pub struct Model {
    books: HashMap<String, Book>,
    receipts: HashMap<String, (u64, Answer)>,
    generated_members: u64,
}

impl Model {
    pub fn apply(&mut self, action: Action, items: &[Item], id: Option<&str>, at_ms: u64, now: u64) -> Answer {
        let identities: Vec<_> = items.iter().map(|item| &item.identity).collect();
        let receipt = id.filter(|_| action != Action::Peek).map(|id| format!("{id} {action:?} {identities:?}"));
        if let Some((_, first)) =
            receipt.as_ref().and_then(|key| self.receipts.get(key)).filter(|(until, _)| now < *until)
        {
            return first.clone();
        }
        let answer = match action {
            Action::Check | Action::Peek => self.decide(items, action == Action::Check, now),
            _ => {
                self.change(action, items, at_ms * 1_000, now);
                Answer::default()
            }
        };
        self.receipts.extend(receipt.map(|key| (key, (now + DEDUP_TTL, answer.clone()))));
        answer
    }

    fn decide(&mut self, items: &[Item], is_check: bool, now: u64) -> Answer {
        let mut items = items.to_vec();
        for item in items.iter_mut().filter(|item| item.member.is_none()) {
            self.generated_members += 1;
            item.member = Some(format!("generated {}", self.generated_members));
        }
        let look = |item: &Item| self.book(item).look(&item.spec, &twins(&items, item), now);
        let before: Vec<Status> = items.iter().map(look).collect();
        let enforced = || items.iter().zip(&before).filter(|(item, _)| !item.shadow).map(|(_, standing)| standing);
        let allowed = enforced().all(|standing| standing.wait == Some(0));
        let retry_after = enforced().try_fold(0, |longest, standing| Some(standing.wait?.max(longest)));

        let mut limits: Vec<Status> = Vec::new();
        for (position, (item, standing)) in items.iter().zip(&before).enumerate() {
            let is_charged = is_check && allowed && standing.wait == Some(0);
            let is_first = !items[..position].iter().any(|earlier| earlier.identity == item.identity);
            if is_check && is_first {
                let book = self.books.entry(item.identity.clone()).or_default();
                book.record_check(&item.spec, &twins(&items, item), is_charged, now);
            }
            let after = if is_charged { self.book(item).look(&item.spec, &[], now) } else { *standing };
            limits.push(Status { wait: standing.wait, ..after });
        }
        Answer { allowed, retry_after, at_ms: now / 1_000, limits }
    }

    fn change(&mut self, action: Action, items: &[Item], charged_at: u64, now: u64) {
        for (position, item) in items.iter().enumerate() {
            let is_first = !items[..position].iter().any(|earlier| earlier.identity == item.identity);
            let book = self.books.entry(item.identity.clone()).or_default();
            match action {
                Action::Reset => *book = Book::default(),
                Action::Report => book.report(&item.spec, item.actual, now),
                Action::Settle if is_first => book.settle(&item.spec, &twins(items, item), charged_at, now),
                Action::Release => book.release(item),
                _ => {}
            }
        }
    }

    fn book(&self, item: &Item) -> Book {
        self.books.get(&item.identity).cloned().unwrap_or_default()
    }
}

/// The entries that name the same limit and key as `item`.
fn twins(items: &[Item], item: &Item) -> Vec<Item> {
    items.iter().filter(|other| other.identity == item.identity).cloned().collect()
}
