//! The admin listener's lists, fetched page by page and printed.

use clap::Args;
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::{Server, parse_answer};
use crate::terminal::{say, say_table};

#[derive(Args)]
pub struct Format {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints all of `/admin/NAME`. JSON goes out as it comes, and a table when its widths are known.
    pub fn print_list<T: DeserializeOwned, const N: usize>(
        &self,
        server: &Server,
        name: &str,
        heading: [&str; N],
        row: impl Fn(T) -> [String; N],
    ) -> anyhow::Result<()> {
        let (mut rows, mut after) = (vec![heading.map(String::from)], Some(String::new()));
        while let Some(last) = after {
            let path = format!("/admin/{name}?limit=500&after={}", encode(&last));
            let page: Value = parse_answer(&server.call(Method::GET, &path, None)?)?;
            for item in Vec::<Value>::deserialize(&page[name])? {
                if self.json { say(&item.to_string())? } else { rows.push(row(T::deserialize(item)?)) }
            }
            after = page["next"].as_str().map(String::from);
        }
        Ok(if self.json { Ok(()) } else { say_table(&rows) }?)
    }
}

/// For a path or a query. Even dots are escaped, since a proxy may resolve them.
pub fn encode(id: &str) -> String {
    utf8_percent_encode(id, NON_ALPHANUMERIC).to_string()
}

/// The cell of a table for a value that may not be set.
pub fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}
