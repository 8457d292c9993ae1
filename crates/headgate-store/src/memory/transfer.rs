//! Taking entries out of the table as the journal's records, and putting them back.

use headgate_core::{Counter, Effect, Fingerprint, State};

use super::marks::Marks;
use super::objects::Object;
use super::table::Table;
use crate::journal::Record;

impl Table {
    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Hands `save` what has changed in a shard since the last call or, with `all`, everything in it.
    pub fn take_records(&self, index: usize, all: bool, mut save: impl FnMut(Record)) {
        let mut shard = self.shards[index].lock(self.timeline.now());
        if !std::mem::take(&mut shard.dirty) && !all {
            return;
        }
        let removed = std::mem::take(&mut shard.heap.removed);
        let mut slots = Vec::new();
        for cell in shard.counters.iter() {
            // A slot that expires at 0 has been reset or has moved to the heap, and once that is saved it is nothing.
            let stamp = cell.stamp();
            if stamp.is_busy() || stamp.marks().has(Marks::DIRTY) || (all && stamp.time() > 0) {
                let slot = cell.claim();
                cell.write(slot.with_marks(slot.marks().saved()));
                slots.push(slot);
            }
        }
        let due = shard.heap.objects.iter_mut().filter(|object| all || object.marks.has(Marks::DIRTY));
        let objects: Vec<_> = due.map(|object| take_record(object, all)).collect();
        drop(shard);

        removed.into_iter().map(|key| Record::Removed { key }).for_each(&mut save);
        for slot in slots {
            save(Record::Counter {
                key: slot.key(),
                marks: slot.marks().0 & Marks::LASTING,
                counter: slot.counter(&self.ground.paces),
            });
        }
        objects.into_iter().for_each(save);
    }

    /// Applies a record that [`Table::take_records`] once gave.
    pub fn restore(&self, record: Record) {
        match record {
            Record::Removed { key } => {
                self.restore_counter(key, 0, Counter::default());
                self.restore_object(key, 0, |state| *state = State::Empty);
            }
            Record::Counter { key, marks, counter } => self.restore_counter(key, marks, counter),
            Record::Set { key, marks, replaces, members } => self.restore_object(key, marks, |state| {
                if replaces {
                    *state = State::Empty;
                }
                members.into_iter().for_each(|(member, expires)| state.set().put(member, expires));
            }),
            Record::Tracker { key, marks, tracker } => {
                self.restore_object(key, marks, |state| *state = State::Tracker(tracker));
            }
            Record::Receipt { key, outcome, expires } => {
                self.restore_object(key, 0, |state| *state = State::Receipt { outcome, expires });
            }
        }
    }

    fn restore_counter(&self, key: Fingerprint, marks: u8, counter: Counter) {
        self.with_shard(key, self.timeline.now(), |shard| {
            shard.change_counter(key, restored(marks), |_| ((), Some(counter), false));
        });
    }

    fn restore_object(&self, key: Fingerprint, marks: u8, change: impl FnOnce(&mut State)) {
        self.with_shard(key, self.timeline.now(), |shard| {
            shard.change_object(key, restored(marks), |state| (change(state), Effect::CHANGED));
        });
    }
}

fn restored(marks: u8) -> u8 {
    marks & Marks::LASTING | Marks::SAVED
}

fn take_record(object: &mut Object, all: bool) -> Record {
    object.marks = object.marks.saved();
    let (key, marks) = (object.key, object.marks.0 & Marks::LASTING);
    match &mut object.state {
        State::Empty => Record::Removed { key },
        State::Counter(counter) => Record::Counter { key, marks, counter: *counter },
        State::Set(set) => {
            let (members, replaces) = set.take_changes(all);
            Record::Set { key, marks, replaces, members }
        }
        State::Tracker(tracker) => Record::Tracker { key, marks, tracker: tracker.clone() },
        State::Receipt { outcome, expires } => Record::Receipt { key, outcome: outcome.clone(), expires: *expires },
    }
}
