//! Protobuf, a field at a time.
//!
//! Generated types would not do. Envoy declares an entry's value as a string, and yet fills it with a header's bytes as they
//! came, so they fail on one that is not UTF-8, and Envoy admits on a failure. They also decode a whole message before
//! anything in it can be counted, and two bytes of it can take a hundred in memory.

use std::iter;

use headgate::Invalid;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};

pub enum Value<'a> {
    Number(u64),
    /// Also text, or a message.
    Bytes(&'a [u8]),
    Other,
}

/// The fields of `message`, each with its number.
#[inline]
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, Value<'_>), Invalid>> {
    iter::from_fn(move || {
        (!message.is_empty()).then(|| {
            take_field(&mut message).ok_or_else(|| {
                message = &[];
                Invalid::new("the message is not valid protobuf")
            })
        })
    })
}

#[inline]
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (number, kind) = decode_key(rest).ok()?;
    let value = match kind {
        WireType::Varint => Value::Number(decode_varint(rest).ok()?),
        WireType::LengthDelimited => {
            let length = decode_varint(rest).ok()?.try_into().ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        _ => skip_field(kind, number, rest, DecodeContext::default()).ok().map(|()| Value::Other)?,
    };
    Some((number, value))
}

pub struct Writer(pub Vec<u8>);

impl Writer {
    #[inline]
    pub fn number(&mut self, field: u32, number: u64) {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(number, &mut self.0);
    }

    #[inline]
    pub fn bytes(&mut self, field: u32, bytes: impl AsRef<[u8]>) {
        self.message(field, |writer| writer.0.extend_from_slice(bytes.as_ref()));
    }

    /// A message of a key and a value, as a header and a descriptor's entry are.
    #[inline]
    pub fn pair(&mut self, field: u32, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.message(field, |pair| {
            pair.bytes(KEY, key);
            pair.bytes(VALUE, value);
        });
    }

    /// The length comes first, and nearly always takes one byte.
    #[inline]
    pub fn message(&mut self, field: u32, write: impl FnOnce(&mut Self)) {
        self.0.extend_from_slice(&[short_key(field), 0]);
        let start = self.0.len();
        write(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            _ => self.insert_long_length(start),
        }
    }

    #[cold]
    fn insert_long_length(&mut self, start: usize) {
        let mut length = Vec::new();
        encode_varint((self.0.len() - start) as u64, &mut length);
        self.0.splice(start - 1..start, length);
    }
}

/// The fields of a [pair](Writer::pair), and of an entry in a map.
pub const KEY: u32 = 1;
pub const VALUE: u32 = 2;

#[inline]
fn short_key(field: u32) -> u8 {
    assert!(field < 16, "a higher number takes two bytes");
    (field << 3) as u8 | WireType::LengthDelimited as u8
}
