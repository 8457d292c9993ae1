//! The sections that say who is calling and what they are charged: `[identity]` and `[[rules]]`.

use headgate_core::amount;

use super::catalog::{blame, small_number};
use super::fault::Fault;
use super::tree::{Fields, Node, Value};
use crate::gate::{Identity, Rule, Rules, Sight};
use crate::{Catalog, Invalid};

pub fn read(sections: &mut Fields<'_>, catalog: &Catalog, sight: Sight) -> Result<Rules, Fault> {
    let identity = sections.take("identity")?;
    let nodes = match sections.take("rules")? {
        None => &[],
        Some(Node { value: Value::List(nodes), .. }) => nodes.as_slice(),
        Some(other) => return Err(other.fault("must be a list, with each rule under a heading [[rules]]")),
    };
    let list = nodes.iter().map(read_rule).collect::<Result<Vec<_>, _>>()?;
    let rules = Rules::new(identity.map(read_identity).transpose()?.unwrap_or_default(), list);
    rules.and_then(|rules| rules.verify(catalog, sight).map(|()| rules)).map_err(|invalid| {
        let (place, field) = invalid.field().split_once('.').unwrap_or((invalid.field(), ""));
        let position = place.strip_prefix("rules[").and_then(|rest| rest.trim_end_matches(']').parse::<usize>().ok());
        match position.map_or(identity, |position| nodes.get(position)) {
            Some(node) => blame(node)(Invalid::new(invalid.problem()).within(field)),
            None => Node::root().fault(format!("the built-in rule: {}; add a rule for all paths", invalid.problem())),
        }
    })
}

fn read_identity(node: &Node) -> Result<Identity, Fault> {
    let (mut identity, mut fields) = (Identity::default(), node.fields()?);
    for (name, add) in [("trusted_proxies", Identity::trust_proxy as fn(_, &_) -> _), ("exempt", Identity::exempt)] {
        let networks = texts(&mut fields, name)?.unwrap_or_default();
        let added = networks.iter().try_fold(identity, |identity, network| add(identity, network));
        identity = added.map_err(|fault| blame(node)(fault.within(name)))?;
    }
    identity = apply(identity, fields.take("tenant_header")?, Identity::tenant_header)?;
    identity = apply(identity, fields.take("tokens_per_address")?, |identity, text| {
        let is_capped = !text.trim().eq_ignore_ascii_case("unlimited");
        Ok(identity.tokens_per_address(is_capped.then(|| amount::count(text)).transpose()?))
    })?;
    identity =
        apply(identity, fields.take("ipv6_prefix")?, |identity, text| identity.ipv6_prefix(small_number(text)?))?;
    fields.finish().map(|()| identity)
}

fn read_rule(node: &Node) -> Result<Rule, Fault> {
    let mut fields = node.fields()?;
    let (limit, path, host) = (fields.take("limit")?, fields.take("path")?, fields.take("host")?);
    let (methods, key) = (texts(&mut fields, "methods")?, texts(&mut fields, "key")?);
    let failures_only = fields.value("failures_only", amount::flag)?.unwrap_or(false);
    fields.finish()?;
    let mut rule = match limit {
        Some(Node { value: Value::Text(name), .. }) => Rule::new(name).map_err(blame(node))?,
        Some(other) => return Err(other.fault("must be the name of a limit; write the limit itself under [limits]")),
        None => return Err(node.fault("needs a limit, as in limit = \"requests\"")),
    };
    rule = apply(apply(rule, path, Rule::path)?, host, Rule::host)?;
    if let Some(methods) = methods {
        rule = rule.methods(methods).map_err(blame(node))?;
    }
    if let Some(key) = key {
        rule = rule.key(key.iter().map(String::as_str)).map_err(blame(node))?;
    }
    Ok(if failures_only { rule.failures_only() } else { rule })
}

fn texts(fields: &mut Fields<'_>, name: &'static str) -> Result<Option<Vec<String>>, Fault> {
    fields.list(name, |text| Ok(text.to_owned()))
}

/// Has `set` take a value, if it is there.
fn apply<T>(settings: T, node: Option<&Node>, set: impl FnOnce(T, &str) -> Result<T, Invalid>) -> Result<T, Fault> {
    match node {
        Some(node) => node.parse(|text| set(settings, text).map_err(|invalid| Invalid::new(invalid.problem()))),
        None => Ok(settings),
    }
}
