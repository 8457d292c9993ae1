//! From a TOML file to the tree.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::fault::{Fault, Origin};
use super::tree::{Node, Value};

pub fn read(path: &Path) -> Result<Node, Fault> {
    let text = fs::read_to_string(path).map_err(|error| {
        let problem = match error.kind() {
            io::ErrorKind::InvalidData => "is not UTF-8 text; save it as UTF-8".to_owned(),
            _ => format!("cannot be read: {error}"),
        };
        Fault { origin: Origin::File(path.into()), key: String::new(), problem }
    })?;
    let file = File { path: path.into(), line_ends: text.match_indices('\n').map(|(end, _)| end).collect() };
    let table = DeTable::parse(&text).map_err(|error| file.syntax_fault(&text, &error))?;
    let mut root = Node::root();
    file.fill(&mut root, &DeValue::Table(table.into_inner()));
    Ok(root)
}

struct File {
    path: Arc<Path>,
    line_ends: Vec<usize>,
}

impl File {
    fn lines_before(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset)
    }

    fn origin(&self, offset: usize) -> Origin {
        Origin::Line(self.path.clone(), self.lines_before(offset) + 1)
    }

    fn fill(&self, node: &mut Node, value: &DeValue<'_>) {
        node.value = match value {
            DeValue::Table(table) => Value::Table(
                table.iter().map(|(key, value)| self.child(node, key.get_ref(), key.span().start, value)).collect(),
            ),
            DeValue::Array(items) => {
                // The paths of children depend on whether their parent is a list.
                node.value = Value::List(Vec::new());
                let item =
                    |(at, item): (usize, &Spanned<_>)| self.child(node, &at.to_string(), item.span().start, item);
                Value::List(items.iter().enumerate().map(item).collect())
            }
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Boolean(flag) => Value::Text(flag.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Integer(number) => {
                let decimal = i128::from_str_radix(number.as_str(), number.radix());
                Value::Text(decimal.map_or_else(|_| number.to_string(), |decimal| decimal.to_string()))
            }
            DeValue::Float(number) => Value::Text(match number.as_str().parse::<f64>() {
                Ok(expanded) if number.as_str().contains(['e', 'E']) => expanded.to_string(),
                // Left as written, so that the reader of amounts can question a 10.000.
                _ => number.as_str().to_owned(),
            }),
        };
    }

    fn child(&self, parent: &Node, name: &str, offset: usize, value: &Spanned<DeValue<'_>>) -> Node {
        let mut node = parent.child(name, self.origin(offset));
        self.fill(&mut node, value.get_ref());
        node
    }

    /// Names the line's key but never its value, which may be a secret.
    fn syntax_fault(&self, text: &str, error: &toml::de::Error) -> Fault {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(self.lines_before(offset)).unwrap_or_default();
        let key = line.split_once(['=', ':']).map(|(key, _)| key).filter(|key| !key.contains(['#', '\r']));
        let mut problem = format!("is not valid TOML: {}", error.message());
        // Word processors and web pages put these in, and they look right.
        let is_lookalike = |c: &char| (c.is_whitespace() && !c.is_ascii()) || ('\u{2018}'..='\u{201f}').contains(c);
        if let Some(lookalike) = line.chars().find(is_lookalike) {
            problem +=
                &format!("; the line has U+{:04X} where a plain space or quote may belong", u32::from(lookalike));
        }
        Fault { origin: self.origin(offset), key: key.unwrap_or_default().trim().to_owned(), problem }
    }
}
