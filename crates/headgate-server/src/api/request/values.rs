//! The plain values of a request. For each, `null` is the same as leaving the field out.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use headgate_core::quoted;
use serde::de::{self, Deserialize, Deserializer, Expected, Unexpected, Visitor};

/// A string, borrowed unless it has escapes.
pub struct Text<'a>(pub Option<Cow<'a, str>>);

/// A whole number, which may be written `2.0` or `2e3`.
pub struct Count(pub Option<u64>);

/// A span in milliseconds, with or without decimals.
pub struct Millis(pub Option<Duration>);

/// serde's own message would repeat the whole string, which may be a megabyte long.
#[cold]
pub fn misplaced_string<E: de::Error>(text: &str, expected: &dyn Expected) -> E {
    E::invalid_type(Unexpected::Other(&format!("string {}", quoted(text))), expected)
}

impl<'de> Deserialize<'de> for Text<'de> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Self)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Option<Cow<'de, str>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    #[inline]
    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.to_owned().into()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

impl<'de> Deserialize<'de> for Count {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A double holds every count up to the ceiling exactly, and what is larger stays larger.
        let number = deserializer.deserialize_any(NumberVisitor { is_whole: true })?;
        Ok(Self(number.map(|number| number as u64)))
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let millis = deserializer.deserialize_any(NumberVisitor { is_whole: false })?;
        Ok(Self(millis.map(|millis| Duration::from_micros((millis * 1e3).round() as u64))))
    }
}

struct NumberVisitor {
    is_whole: bool,
}

impl Visitor<'_> for NumberVisitor {
    type Value = Option<f64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_whole { "a whole number, 0 or more" } else { "a number, 0 or more" })
    }

    #[inline]
    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(number as f64))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        if number < 0.0 || (self.is_whole && number.fract() != 0.0) {
            return Err(E::invalid_value(Unexpected::Float(number), &self));
        }
        Ok(Some(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Err(misplaced_string(text, &self))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}
