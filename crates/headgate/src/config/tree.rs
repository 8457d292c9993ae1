//! Settings as a tree of text, and the reader that takes a table's fields from it.

use headgate_core::{Invalid, quoted};

use super::fault::{Fault, Origin};

/// A key and its value.
#[derive(Debug)]
pub struct Node {
    /// The key as it was written, or a position in a list.
    pub name: String,
    /// The keys from the root down to this one, for messages.
    pub path: String,
    pub origin: Origin,
    pub value: Value,
    /// The plain value that stood here before a variable set a field of it.
    pub shorthand: Option<Box<Node>>,
}

/// Numbers and booleans are text too, since a variable can be nothing else.
#[derive(Debug)]
pub enum Value {
    Text(String),
    List(Vec<Node>),
    Table(Vec<Node>),
}

impl Node {
    pub fn root() -> Self {
        let value = Value::Table(Vec::new());
        Self { name: String::new(), path: String::new(), origin: Origin::BuiltIn, value, shorthand: None }
    }

    /// An empty table that belongs under this node.
    pub fn child(&self, name: &str, origin: Origin) -> Self {
        let is_bare = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        let key = if is_bare { name.to_owned() } else { quoted(name) };
        let path = match self.value {
            Value::List(_) => format!("{}[{name}]", self.path),
            _ if self.path.is_empty() => key,
            _ => format!("{}.{key}", self.path),
        };
        Self { name: name.to_owned(), path, origin, ..Self::root() }
    }

    pub fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault { origin: self.origin.clone(), key: self.path.clone(), problem: problem.into() }
    }

    /// Reads a plain value with `parse`.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, Fault> {
        match &self.value {
            Value::Text(text) => parse(text).map_err(|invalid| self.fault(invalid.to_string())),
            Value::List(_) => Err(self.fault("must be a single value, not a list")),
            Value::Table(_) => Err(self.fault("must be a single value, not a table")),
        }
    }

    /// The members of a table whose keys the user chooses.
    pub fn members(&self) -> Result<&[Node], Fault> {
        match (&self.value, &self.shorthand) {
            (_, Some(shorthand)) => shorthand.members(),
            (Value::Table(members), None) => Ok(members),
            _ => Err(self.fault(format!("must be a table, as under the heading [{}]", self.path))),
        }
    }

    /// A reader for a table whose keys are fixed.
    pub fn fields(&self) -> Result<Fields<'_>, Fault> {
        self.members().map(Fields::new)
    }
}

/// Whether two keys are the same but for letter case and punctuation, which the name of a variable cannot carry.
pub fn same_key(first: &str, second: &str) -> bool {
    let plain = |c: char| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    first.chars().map(plain).eq(second.chars().map(plain))
}

/// Hands out the fields of a table by name. The names that were asked for are the ones that a message offers.
pub struct Fields<'a> {
    unread: Vec<&'a Node>,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn new(members: &'a [Node]) -> Self {
        Self { unread: members.iter().collect(), known: Vec::new() }
    }

    pub fn take(&mut self, name: &'static str) -> Result<Option<&'a Node>, Fault> {
        self.known.push(name);
        let mut matches = self.unread.extract_if(.., |node| same_key(&node.name, name));
        match (matches.next(), matches.next()) {
            (Some(first), Some(second)) => Err(second.fault(format!("repeats {}; keep one of them", first.path))),
            (node, _) => Ok(node),
        }
    }

    /// The plain value called `name`, if it is set.
    pub fn value<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Fault> {
        self.take(name)?.map(|node| node.parse(parse)).transpose()
    }

    /// The list called `name`, if it is set. A variable gives its items as one text, with commas or spaces between them.
    pub fn list<T>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<Option<Vec<T>>, Fault> {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']' | '"' | '\'');
        let items = |node: &Node| match &node.value {
            Value::List(items) => items.iter().map(|item| item.parse(&parse)).collect(),
            Value::Table(_) => Err(node.fault("must be a list, not a table")),
            Value::Text(_) => {
                node.parse(|text| text.split(is_separator).filter(|item| !item.is_empty()).map(&parse).collect())
            }
        };
        self.take(name)?.map(items).transpose()
    }

    /// The fields of the table called `name`, which has none if it is left out.
    pub fn table(&mut self, name: &'static str) -> Result<Self, Fault> {
        self.take(name)?.map_or_else(|| Ok(Self::new(&[])), Node::fields)
    }

    pub fn known(&self) -> &[&'static str] {
        &self.known
    }

    /// Refuses a field that nobody asked for.
    pub fn finish(self) -> Result<(), Fault> {
        match self.unread.first() {
            Some(node) => Err(node.fault(format!("unknown key; the keys here are {}", self.known.join(", ")))),
            None => Ok(()),
        }
    }
}
