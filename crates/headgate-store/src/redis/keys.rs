//! The names of keys, which are part of the stored format: `<prefix>:<version>:{<tag>}:<kind>:<fingerprint>`.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use headgate_core::Fingerprint;

use crate::records::Collection;

const FORMAT_VERSION: u32 = 1;
const SLOTS: usize = 16_384;

/// Keys are dealt among this many hash tags. A batch needs a script call for each, and a call costs as much as two
/// checks, so more would spend Redis's time on calls. With fewer, a large cluster would have idle nodes.
pub(super) const SHARDS: usize = 32;

/// Which hash tag a key has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shard(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Counter = b'c' as isize,
    Set = b's' as isize,
    Receipt = b'r' as isize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub shard: Shard,
    pub kind: Kind,
    pub fingerprint: Fingerprint,
}

/// The keys of one store.
pub(super) struct Keyspace {
    /// For each shard, all that comes before the kind.
    heads: Vec<String>,
}

/// Each shard's tag and slot. The tag is the lowest number that hashes into the shard's own 32nd of the slots, so any
/// even split of the slots is an even split of the keys.
static TAGS: LazyLock<[(u32, u16); SHARDS]> = LazyLock::new(|| {
    let mut tags = [None; SHARDS];
    let mut tag = 0u32;
    while tags.contains(&None) {
        let slot = crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes()) % SLOTS as u16;
        tags[usize::from(slot) / (SLOTS / SHARDS)].get_or_insert((tag, slot));
        tag += 1;
    }
    tags.map(Option::unwrap_or_default)
});

impl Shard {
    pub fn of(fingerprint: Fingerprint) -> Self {
        Self((fingerprint.low % SHARDS as u64) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..SHARDS as u8).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn slot(self) -> u16 {
        TAGS[self.index()].1
    }
}

impl Keyspace {
    pub fn new(prefix: &str) -> Self {
        // Redis would take a brace in the prefix for the start of the hash tag.
        let prefix = prefix.replace('%', "%25").replace('{', "%7B").replace('}', "%7D");
        Self { heads: TAGS.iter().map(|(tag, _)| format!("{prefix}:{FORMAT_VERSION}:{{{tag}}}:")).collect() }
    }

    /// The name of the key that holds a collection of the directory.
    pub fn records(&self, shard: Shard, collection: Collection) -> String {
        format!("{}d:{}", self.heads[shard.index()], collection.name())
    }

    /// Replaces the text of `name` with the name of `key`.
    pub fn write_name(&self, key: Key, name: &mut String) {
        name.clone_from(&self.heads[key.shard.index()]);
        name.extend([char::from(key.kind as u8), ':']);
        URL_SAFE_NO_PAD.encode_string(u128::from(key.fingerprint).to_be_bytes(), name);
    }
}
