//! The requests that wait to be sent to one member.

use smallvec::SmallVec;

use crate::wire::bytes::Reader;
use crate::wire::frame::Head;

/// A host that drains the client every turn stays far below this.
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    frames: SmallVec<[u8; 0]>,
    taken: usize,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() - self.taken >= MAX_BYTES
    }

    /// A copy that finds no room is lost, as it might be on the network.
    pub fn push(&mut self, head: &Head, body: &[u8]) {
        if !self.is_full() {
            head.write(&mut self.frames, body);
        }
    }

    /// Moves the first requests that are still `wanted` into `room`, and gives the bytes that they fill.
    pub fn take(&mut self, room: &mut [u8], wanted: impl Fn(&Head) -> bool) -> usize {
        let mut filled = 0;
        while let Some((head, body)) = Head::read(&mut Reader(&self.frames[self.taken..])) {
            let length = Head::SIZE + body.len();
            if wanted(&head) {
                let Some(place) = room.get_mut(filled..filled + length) else { break };
                place.copy_from_slice(&self.frames[self.taken..][..length]);
                filled += length;
            }
            self.taken += length;
        }
        if self.taken * 2 >= self.frames.len() {
            self.frames.drain(..self.taken);
            self.taken = 0;
        }
        filled
    }
}
