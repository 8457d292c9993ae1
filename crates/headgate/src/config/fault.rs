//! Where a setting was written, and what is wrong with it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Where a value was written.
#[derive(Clone, Debug)]
pub enum Origin {
    BuiltIn,
    /// A file as a whole.
    File(Arc<Path>),
    /// A line of a file, counted from 1.
    Line(Arc<Path>, usize),
    Variable(String),
}

/// A mistake in the configuration. It displays as the file and line or the variable, the key, and what would be right.
#[derive(Debug)]
pub struct Fault {
    #[doc(hidden)]
    pub origin: Origin,
    /// The dotted path of the key, which may be empty.
    pub key: String,
    /// What is wrong, and what would be right.
    pub problem: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::BuiltIn => {}
            Origin::File(path) => write!(f, "{}: ", path.display())?,
            Origin::Line(path, line) => write!(f, "{}:{line}: ", path.display())?,
            Origin::Variable(name) => write!(f, "{name}: ")?,
        }
        match self.key.as_str() {
            "" => f.write_str(&self.problem),
            key => write!(f, "{key}: {}", self.problem),
        }
    }
}

impl std::error::Error for Fault {}
