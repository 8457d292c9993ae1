//! What makes one client instance's ids and nonces differ from every other's.

use std::ops::Range;
use std::process;
use std::time::SystemTime;

use headgate_core::{KeyId, Verifier};

use crate::Error;
use crate::wire::envelope::{Datagram, Name, RequestHeader, Subkey, random_bytes};
use crate::wire::frame::{RequestId, unix_time};

pub(crate) struct Identity {
    process: u32,
    key: KeyId,
    instance: Name,
    subkey: Subkey,
    next_counter: u64,
    /// The sequence numbers that have been given out.
    sequences: Range<u64>,
    salt: u16,
}

impl Identity {
    pub fn random(verifier: &Verifier) -> Result<Self, Error> {
        // The top bit is left clear, so that the sequence never wraps.
        let first_sequence = (u64::from_be_bytes(random_bytes()?) >> 1).max(1);
        Ok(Self::new(verifier, random_bytes()?, first_sequence, u16::from_be_bytes(random_bytes()?)))
    }

    pub fn new(verifier: &Verifier, instance: Name, first_sequence: u64, salt: u16) -> Self {
        let subkey = Subkey::for_requests(verifier, &instance);
        let sequences = first_sequence..first_sequence;
        Self { process: process::id(), key: verifier.id(), instance, subkey, next_counter: 0, sequences, salt }
    }

    /// Whether this is a copy made by a fork, whose counters the parent goes on using.
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    #[cfg(test)]
    pub fn pretend_to_be_inherited(&mut self) {
        self.process = !self.process;
    }

    pub fn instance(&self) -> &Name {
        &self.instance
    }

    pub fn next_counter(&self) -> u64 {
        self.next_counter
    }

    pub fn next_id(&mut self, wall: SystemTime) -> RequestId {
        self.sequences.end += 1;
        RequestId::new(self.sequences.end - 1, self.salt, unix_time(wall))
    }

    pub fn made(&self, id: RequestId) -> bool {
        self.sequences.contains(&id.sequence())
    }

    /// Seals `datagram`, which has `filled` bytes of requests, and gives its length.
    pub fn seal(&mut self, member: u32, datagram: &mut Datagram, filled: usize) -> usize {
        let header = RequestHeader { key: self.key, instance: self.instance, counter: self.next_counter };
        self.next_counter += 1;
        header.seal(&self.subkey, member, datagram, filled)
    }
}
