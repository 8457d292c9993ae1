use std::fmt;

/// A mistake in a limit or a request: where it is, and what would be right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid(Box<Fault>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    field: String,
    problem: String,
}

impl Invalid {
    /// A mistake whose place is not known yet.
    #[cold]
    pub fn new(problem: impl Into<String>) -> Self {
        Self(Box::new(Fault { field: String::new(), problem: problem.into() }))
    }

    /// Places the mistake inside `parent`, so that `key` becomes `limits[0].key`.
    #[cold]
    pub fn within(mut self, parent: impl fmt::Display) -> Self {
        let field = &mut self.0.field;
        *field = if field.is_empty() { parent.to_string() } else { format!("{parent}.{field}") };
        self
    }

    /// The path of the field at fault, which may be empty.
    pub fn field(&self) -> &str {
        &self.0.field
    }

    /// What is wrong, and what would be right.
    pub fn problem(&self) -> &str {
        &self.0.problem
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            "" => f.write_str(self.problem()),
            field => write!(f, "{field}: {}", self.problem()),
        }
    }
}

/// A user's text for a message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
