//! Numbers and strings. A number of fixed width is big-endian, and any other is LEB128.

use smallvec::{Array, SmallVec};

/// Takes values off the front of some bytes. Each call gives `None` if what is there is not such a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        self.take(N)?.first_chunk()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().copied().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().copied().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().copied().map(u64::from_be_bytes)
    }

    /// A byte of flags, none of them outside `known`.
    #[inline]
    pub fn flags(&mut self, known: u8) -> Option<u8> {
        self.u8().filter(|flags| flags & !known == 0)
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (shift < 63 || byte < 2).then_some(number);
            }
        }
        None
    }

    #[inline]
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number()?.try_into().ok()
    }

    #[inline]
    pub fn text(&mut self) -> Option<&'a str> {
        let length = self.narrow()?;
        str::from_utf8(self.take(length)?).ok()
    }

    /// A field that is there only if `flag` is not 0.
    #[inline]
    pub fn optional<T>(&mut self, flag: u8, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if flag == 0 { Some(None) } else { read(self).map(Some) }
    }
}

/// Adds values to the end of some bytes.
pub(crate) trait Writer: AsMut<[u8]> {
    fn byte(&mut self, byte: u8);

    fn bytes(&mut self, bytes: &[u8]);

    #[inline]
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    #[inline]
    fn text(&mut self, text: &str) {
        self.number(text.len() as u64);
        self.bytes(text.as_bytes());
    }

    /// Writes `body` behind its length in 16 bits. One that overflows them fits no datagram, and is never sent.
    #[inline]
    fn sized(&mut self, body: impl FnOnce(&mut Self)) {
        let at = self.as_mut().len();
        self.bytes(&[0; 2]);
        body(self);
        let (length, body) = self.as_mut()[at..].split_at_mut(2);
        length.copy_from_slice(&(body.len() as u16).to_be_bytes());
    }
}

impl<A: Array<Item = u8>> Writer for SmallVec<A> {
    #[inline]
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// `flag` if `is_set`, and otherwise 0.
#[inline]
pub(crate) fn flag(is_set: bool, flag: u8) -> u8 {
    if is_set { flag } else { 0 }
}
