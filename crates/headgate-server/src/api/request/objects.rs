//! The objects and lists of a request. Each reader fills in a value where it lies, since checks are large to move.

use std::fmt;

use headgate::{Check, Entry, LimitRef, MAX_BATCH, MAX_ENTRIES};
use headgate_core::{LimitSettings, SettingValue, quoted};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::values::{Count, Millis, Text, misplaced_string};

/// These three also carry the tenant of a check that names none.
pub struct BatchReader<'r, 'a>(pub &'r mut Vec<Check<'a>>, pub &'a str);
struct ChecksReader<'r, 'a>(&'r mut Vec<Check<'a>>, &'a str);
struct NextCheckReader<'r, 'a>(&'r mut Vec<Check<'a>>, &'a str);
pub struct CheckReader<'r, 'a>(pub &'r mut Check<'a>);
struct EntriesReader<'r, 'a>(&'r mut Check<'a>);
struct NextEntryReader<'r, 'a>(&'r mut Check<'a>);

/// Makes a reader a seed and a visitor, given what it expects and the method that reads that.
macro_rules! reader {
    ($reader:ident, $expected:literal, $($method:tt)*) => {
        impl<'a> DeserializeSeed<'a> for $reader<'_, 'a> {
            type Value = ();

            #[inline]
            fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
                deserializer.deserialize_any(self)
            }
        }

        impl<'a> Visitor<'a> for $reader<'_, 'a> {
            type Value = ();

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($expected)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
                Err(misplaced_string(text, &self))
            }

            #[inline]
            $($method)*
        }
    };
}

reader! { BatchReader, r#"an object with "checks""#,
    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let mut seen = Seen::new(&["checks"]);
        while let Some(Text(Some(field))) = map.next_key()? {
            seen.field(&field)?.ok_or_else(|| seen.unknown(&field, &[]))?;
            map.next_value_seed(ChecksReader(self.0, self.1))?;
        }
        seen.require("checks")
    }
}

reader! { ChecksReader, "a list of checks",
    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<(), S::Error> {
        while list.next_element_seed(NextCheckReader(self.0, self.1))?.is_some() {}
        Ok(())
    }
}

reader! { NextCheckReader, r#"an object with "limits""#,
    fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<(), M::Error> {
        let position = self.0.len();
        if position == MAX_BATCH {
            return Err(Error::custom(format_args!("is one too many; a batch holds at most {MAX_BATCH} checks")));
        }
        // Unlike a push, this builds the check in place.
        self.0.resize_with(position + 1, Check::default);
        self.0[position].tenant = self.1.into();
        CheckReader(&mut self.0[position]).visit_map(map)
    }
}

reader! { CheckReader, r#"an object with "limits""#,
    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let check = self.0;
        let mut seen = Seen::new(&["limits", "tenant", "id", "label", "at_ms"]);
        while let Some(Text(Some(field))) = map.next_key()? {
            match seen.field(&field)? {
                Some("limits") => map.next_value_seed(EntriesReader(check))?,
                Some("tenant") => map.next_value::<Text>()?.0.into_iter().for_each(|tenant| check.tenant = tenant),
                Some("id") => check.id = map.next_value::<Text>()?.0,
                Some("label") => check.label = map.next_value::<Text>()?.0,
                Some("at_ms") => check.at_ms = map.next_value::<Count>()?.0,
                _ => return Err(seen.unknown(&field, &[])),
            }
        }
        seen.require("limits")
    }
}

reader! { EntriesReader, r#"a list, such as [{"name": "requests"}]"#,
    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<(), S::Error> {
        while list.next_element_seed(NextEntryReader(self.0))?.is_some() {}
        Ok(())
    }
}

reader! { NextEntryReader, r#"an object, such as {"name": "requests"}"#,
    fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<(), M::Error> {
        let entries = &mut self.0.entries;
        let position = entries.len();
        if position == MAX_ENTRIES {
            return Err(Error::custom(format_args!("is one too many; a check names at most {MAX_ENTRIES} limits")));
        }
        entries.push(Entry::named(""));
        read_entry(map, &mut entries[position])
    }
}

#[inline]
fn read_entry<'a, M: MapAccess<'a>>(mut map: M, entry: &mut Entry<'a>) -> Result<(), M::Error> {
    let mut seen = Seen::new(&["name", "key", "cost", "member", "actual", "latency_ms"]);
    let (mut name, mut inline) = (None, None::<LimitSettings>);
    while let Some(Text(Some(field))) = map.next_key()? {
        match seen.field(&field)? {
            Some("name") => name = map.next_value::<Text>()?.0,
            Some("key") => entry.key = map.next_value::<Text>()?.0.unwrap_or_default().into(),
            Some("cost") => entry.cost = map.next_value::<Count>()?.0.unwrap_or(entry.cost),
            Some("member") => entry.member = map.next_value::<Text>()?.0.map(Into::into),
            Some("actual") => entry.actual = map.next_value::<Count>()?.0,
            Some("latency_ms") => entry.latency = map.next_value::<Millis>()?.0,
            _ if INLINE.iter().any(|names| names.contains(&&*field)) => {
                map.next_value_seed(SettingReader { settings: &mut inline, name: &field })?;
            }
            _ => return Err(seen.unknown(&field, &INLINE)),
        }
    }
    entry.limit = match (name, inline) {
        (Some(name), None) => LimitRef::Named(name),
        (None, Some(settings)) => LimitRef::Inline(settings.finish().map_err(Error::custom)?),
        (Some(_), Some(_)) => return Err(Error::custom("has a name and settings of its own; give one or the other")),
        (None, None) => return Err(Error::custom(r#"needs a "name", or a limit such as "rate": "100/s""#)),
    };
    Ok(())
}

/// The fields that write a limit out.
const INLINE: [&[&str]; 2] = [&LimitSettings::KINDS, &LimitSettings::OPTIONS];

struct SettingReader<'r> {
    settings: &'r mut Option<LimitSettings>,
    name: &'r str,
}

impl<'a> DeserializeSeed<'a> for SettingReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        let Some(SettingValue(value)) = serde::Deserialize::deserialize(deserializer)? else { return Ok(()) };
        self.settings.get_or_insert_default().set(self.name, &value).map_err(|invalid| Error::custom(invalid.problem()))
    }
}

/// The fields of an object, and which of them have come.
struct Seen {
    fields: &'static [&'static str],
    bits: u32,
}

impl Seen {
    #[inline]
    fn new(fields: &'static [&'static str]) -> Self {
        Self { fields, bits: 0 }
    }

    /// The field called `name`, if there is one. A repeat is refused, as readers differ on which of the two counts.
    #[inline(always)]
    fn field<E: Error>(&mut self, name: &str) -> Result<Option<&'static str>, E> {
        let Some(position) = self.fields.iter().position(|field| *field == name) else { return Ok(None) };
        if self.bits & (1 << position) != 0 {
            return Err(E::duplicate_field(self.fields[position]));
        }
        self.bits |= 1 << position;
        Ok(Some(self.fields[position]))
    }

    #[inline(always)]
    fn require<E: Error>(&self, name: &'static str) -> Result<(), E> {
        let position = self.fields.iter().position(|field| *field == name);
        position.filter(|position| self.bits & (1 << position) != 0).map(drop).ok_or_else(|| E::missing_field(name))
    }

    #[cold]
    fn unknown<E: Error>(&self, name: &str, others: &[&[&str]]) -> E {
        let fields = [self.fields, &others.concat()].concat().join(", ");
        E::custom(format_args!("unknown field {}; the fields are {fields}", quoted(name)))
    }
}
