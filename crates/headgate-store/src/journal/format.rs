//! The bytes of a journal file, version 1: a header, then frames of records.
//!
//! Numbers in the header and in a frame's prefix are little-endian. Records are in postcard's wire format, so the order
//! of the variants and fields of [`Record`], and of the core types in it, is part of this format.

use std::io::{self, Read};

use headgate_core::time::Micros;
use headgate_core::{Counter, Fingerprint, Member, Outcome, Secret, Tracker};
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

const MAGIC: &[u8; 16] = b"HEADGATE COUNTS\n";
const VERSION: u32 = 1;
/// The same in every version, with the checksum last, so that a newer file can be told from a damaged one. It lies
/// within one disk sector, so that it is rewritten whole or not at all.
pub(super) const HEADER_BYTES: usize = 256;
/// A frame starts with the length and the CRC-32 of its records.
const FRAME_PREFIX_BYTES: usize = 12;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub secret: Secret,
    /// The length of the file when it was last flushed. A fault before it is damage; one after it, a cut-off write.
    pub flushed: u64,
    /// How many entries the store had, so that a loader can size its table first.
    pub entries: u64,
    pub moment: Moment,
}

pub(super) enum BadHeader {
    Damaged,
    Newer(u32),
}

/// The state of one entry. A later record for the same key overrides an earlier one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    Removed {
        key: Fingerprint,
    },
    Counter {
        key: Fingerprint,
        marks: u8,
        counter: Counter,
    },
    /// Members and their expiries, which replace the set or are put into it.
    Set {
        key: Fingerprint,
        marks: u8,
        replaces: bool,
        members: Vec<(Member, Micros)>,
    },
    Tracker {
        key: Fingerprint,
        marks: u8,
        tracker: Tracker,
    },
    Receipt {
        key: Fingerprint,
        outcome: Outcome,
        expires: Micros,
    },
}

impl Header {
    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = [self.flushed, self.entries, self.moment.now, self.moment.unix_offset as u64];
        let mut bytes = [MAGIC.as_slice(), &VERSION.to_le_bytes(), &self.secret].concat();
        bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
        bytes.resize(HEADER_BYTES - 4, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, BadHeader> {
        let (body, checksum) = bytes.split_last_chunk().ok_or(BadHeader::Damaged)?;
        let is_intact = bytes.len() == HEADER_BYTES && crc32fast::hash(body) == u32::from_le_bytes(*checksum);
        let mut fields = body.strip_prefix(MAGIC).filter(|_| is_intact).ok_or(BadHeader::Damaged)?;
        match u32::from_le_bytes(take(&mut fields)) {
            VERSION => {}
            version => return Err(BadHeader::Newer(version)),
        }
        let secret = take(&mut fields);
        let [flushed, entries, now, unix_offset] = [(); 4].map(|()| u64::from_le_bytes(take(&mut fields)));
        Ok(Self { secret, flushed, entries, moment: Moment { now, unix_offset: unix_offset as i64 } })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (field, rest) = bytes.split_first_chunk().expect("the length was checked");
    *bytes = rest;
    *field
}

/// Records on their way to the file.
#[derive(Default)]
pub(super) struct Frame(Vec<u8>);

impl Frame {
    pub fn push(&mut self, record: &Record) {
        self.0.resize(self.0.len().max(FRAME_PREFIX_BYTES), 0);
        postcard::to_io(record, &mut self.0).expect("a record can always be written to a vector");
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The bytes to write, which are none if there is no record.
    pub fn sealed(&mut self) -> &[u8] {
        if let Some((prefix, records)) = self.0.split_at_mut_checked(FRAME_PREFIX_BYTES) {
            prefix[..8].copy_from_slice(&(records.len() as u64).to_le_bytes());
            prefix[8..].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        }
        &self.0
    }
}

/// Hands `restore` the records of each sound frame, up to the end or the first fault. Gives the bytes of those frames.
pub(super) fn read_frames(mut file: impl Read, mut restore: impl FnMut(Record)) -> io::Result<u64> {
    let mut sound_bytes = 0;
    let mut bytes = Vec::new();
    let mut read = |bytes: &mut Vec<u8>, length: u64| {
        bytes.clear();
        file.by_ref().take(length).read_to_end(bytes).map(|read| read as u64 == length)
    };
    while read(&mut bytes, FRAME_PREFIX_BYTES as u64)? {
        let mut prefix = bytes.as_slice();
        let (length, checksum) = (u64::from_le_bytes(take(&mut prefix)), u32::from_le_bytes(take(&mut prefix)));
        // No frame is empty, and zeros would otherwise pass for a run of empty ones.
        if length == 0 || !read(&mut bytes, length)? || crc32fast::hash(&bytes) != checksum {
            break;
        }
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let Ok((record, after)) = postcard::take_from_bytes(rest) else { return Ok(sound_bytes) };
            restore(record);
            rest = after;
        }
        sound_bytes += FRAME_PREFIX_BYTES as u64 + length;
    }
    Ok(sound_bytes)
}
