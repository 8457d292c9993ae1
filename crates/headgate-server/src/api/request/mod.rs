//! From JSON to checks, which borrow their text from the body.

mod objects;
mod values;

use std::marker::PhantomData;

use headgate::{Check, Invalid};
use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::error::Category;

use self::objects::{BatchReader, CheckReader};

const CHECK_EXAMPLE: &str = r#"{"limits": [{"name": "requests", "key": "alice"}]}"#;
const BATCH_EXAMPLE: &str = r#"{"checks": [{"limits": [{"name": "requests", "key": "alice"}]}]}"#;

/// Fills in `check`, which is too large to be worth returning. It keeps its tenant if the body names none.
#[inline]
pub fn read_check<'a>(body: &'a [u8], check: &mut Check<'a>) -> Result<(), Invalid> {
    let text = text_of(body)?;
    parse(text, CheckReader(check)).map_err(|_| explain(text, CheckReader(&mut Check::default()), CHECK_EXAMPLE))
}

/// Checks that name no tenant get `tenant`.
pub fn read_batch<'a>(body: &'a [u8], tenant: &'a str) -> Result<Vec<Check<'a>>, Invalid> {
    /// About the length of a check with one limit and a key.
    const USUAL_CHECK: usize = 40;
    let text = text_of(body)?;
    let mut checks = Vec::with_capacity((text.len() / USUAL_CHECK).min(headgate::MAX_BATCH));
    match parse(text, BatchReader(&mut checks, tenant)) {
        Ok(()) => Ok(checks),
        Err(_) => Err(explain(text, BatchReader(&mut Vec::new(), tenant), BATCH_EXAMPLE)),
    }
}

/// Reads any other body.
pub fn read_value<T: DeserializeOwned>(body: &[u8], example: &str) -> Result<T, Invalid> {
    let text = text_of(body)?;
    serde_json::from_str(text).map_err(|_| explain(text, PhantomData::<T>, example))
}

#[inline]
fn text_of(body: &[u8]) -> Result<&str, Invalid> {
    let text = str::from_utf8(body).map_err(|error| Invalid::new(format!("the body is not UTF-8: {error}")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

#[inline]
fn parse<'a>(text: &'a str, reader: impl DeserializeSeed<'a, Value = ()>) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_str(text);
    reader.deserialize(&mut json)?;
    json.end()
}

/// Reads a wrong body a second time, keeping track of the path, which good bodies then need not pay for.
#[cold]
fn explain<'a>(text: &'a str, reader: impl DeserializeSeed<'a>, example: &str) -> Invalid {
    let mut json = serde_json::Deserializer::from_str(text);
    let mut track = serde_path_to_error::Track::new();
    let result = reader.deserialize(serde_path_to_error::Deserializer::new(&mut json, &mut track));
    let error = result.and_then(|_| json.end()).expect_err("the same text has just failed");
    if error.classify() != Category::Data {
        return Invalid::new(format!("the body is not valid JSON ({error}); send one such as {example}"));
    }
    let position = format!(" at line {} column {}", error.line(), error.column());
    let problem = Invalid::new(error.to_string().trim_end_matches(&position));
    match track.path() {
        path if path.iter().next().is_some() => problem.within(path),
        _ => problem.within("the body"),
    }
}
