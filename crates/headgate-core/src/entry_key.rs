//! The key or the member of an entry.

use std::borrow::Cow;
use std::fmt;

use sha2::{Digest, Sha256};

/// Longer keys and members are named by their SHA-256. This lets a datagram carry a digest in place of one.
pub const LONGEST_PLAIN_KEY: usize = 128;

/// The key or the member of an [`Entry`](crate::Entry): any bytes, or the digest of some long ones.
///
/// Text and its UTF-8 bytes are the same key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct EntryKey<'a> {
    bytes: Cow<'a, [u8]>,
    is_digest: bool,
}

impl<'a> EntryKey<'a> {
    /// Stands for the key of more than [`LONGEST_PLAIN_KEY`] bytes whose SHA-256 is `digest`.
    #[inline]
    pub fn from_digest(digest: &'a [u8; 32]) -> Self {
        Self { bytes: Cow::Borrowed(digest), is_digest: true }
    }

    /// The key's own bytes, unless only their digest is known.
    #[inline]
    pub fn plain(&self) -> Option<&[u8]> {
        (!self.is_digest).then_some(&self.bytes)
    }

    /// The key as text, if it is UTF-8 and not a digest.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.plain()?).ok()
    }

    /// The SHA-256 that names the key, if it is a long one.
    #[inline]
    pub fn digest(&self) -> Option<[u8; 32]> {
        match self.plain() {
            Some(plain) => digest_if_long(plain),
            None => self.bytes.first_chunk().copied(),
        }
    }

    /// The same key, borrowing nothing.
    pub fn into_owned(self) -> EntryKey<'static> {
        EntryKey { bytes: Cow::Owned(self.bytes.into_owned()), is_digest: self.is_digest }
    }

    #[inline]
    pub(crate) fn stored(&self) -> &[u8] {
        &self.bytes
    }
}

#[inline]
pub(crate) fn digest_if_long(key: &[u8]) -> Option<[u8; 32]> {
    (key.len() > LONGEST_PLAIN_KEY).then(|| Sha256::digest(key).into())
}

macro_rules! from_bytes {
    ($($source:ty => |$key:ident| $bytes:expr,)*) => {$(
        impl<'a> From<$source> for EntryKey<'a> {
            #[inline]
            fn from($key: $source) -> Self {
                Self { bytes: $bytes, is_digest: false }
            }
        }
    )*};
}

from_bytes! {
    &'a [u8] => |key| Cow::Borrowed(key),
    Vec<u8> => |key| Cow::Owned(key),
    &'a str => |key| Cow::Borrowed(key.as_bytes()),
    &'a String => |key| Cow::Borrowed(key.as_bytes()),
    String => |key| Cow::Owned(key.into_bytes()),
    Cow<'a, str> => |key| match key {
        Cow::Borrowed(key) => Cow::Borrowed(key.as_bytes()),
        Cow::Owned(key) => Cow::Owned(key.into_bytes()),
    },
}

impl<'a> From<&'a EntryKey<'_>> for EntryKey<'a> {
    #[inline]
    fn from(key: &'a EntryKey<'_>) -> Self {
        Self { bytes: Cow::Borrowed(&key.bytes), is_digest: key.is_digest }
    }
}

impl PartialEq<&str> for EntryKey<'_> {
    fn eq(&self, text: &&str) -> bool {
        self.plain() == Some(text.as_bytes())
    }
}

impl fmt::Debug for EntryKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\"{}\"", if self.is_digest { "sha256:" } else { "" }, self.bytes.escape_ascii())
    }
}
