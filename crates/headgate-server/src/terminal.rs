//! What the commands print. Text from a file or a server cannot steer the terminal, and a closed pipe is no error.

use std::io::{self, Write};

/// Writes one line to standard output.
pub fn say(line: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", printable(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes rows to standard output, in aligned columns.
pub fn say_table<const N: usize>(rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| printable(&row[column]).chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{:width$}  ", printable(cell)));
        say(cells.collect::<String>().trim_end())
    })
}

/// Writes one line to standard error, where a failure has nowhere left to be reported.
pub fn complain(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Escapes control characters as JSON does, so that a line of JSON stays one.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
