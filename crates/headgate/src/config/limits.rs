//! The `[limits]` section, and how the file and the environment combine in one limit.

use headgate_core::{Invalid, KindName, Limit, LimitSettings};

use super::fault::{Fault, Origin};
use super::tree::{Fields, Node, Value};
use crate::Limits;

/// The options that suit every kind, and so outlive a change of kind.
const OF_ANY_KIND: [&str; 2] = ["shadow", "on_store_error"];

pub fn read(section: Option<&Node>) -> Result<Limits, Fault> {
    let built_ins = Limits::default();
    let mut limits = built_ins.clone();
    for node in section.map_or(Ok(&[][..]), Node::members)? {
        let built_in = built_ins.iter().find(|(name, _)| name.eq_ignore_ascii_case(node.name.trim()));
        if let Some((name, _)) = built_in.filter(|(name, _)| *name != node.name) {
            let problem = format!("would not replace the built-in {name:?}; write it that way, or choose another name");
            return Err(node.fault(problem));
        }
        let limit = read_limit(node, built_in.map(|(_, limit)| limit))?;
        limits.insert(&node.name, limit).map_err(|invalid| node.fault(invalid.to_string()))?;
    }
    Ok(limits)
}

/// Reads one limit. If it names no kind, its options adjust `inherited`.
pub(super) fn read_limit(node: &Node, inherited: Option<&Limit>) -> Result<Limit, Fault> {
    let members = match &node.value {
        Value::Text(_) => return node.parse(str::parse),
        Value::List(_) => return Err(node.fault("must be a limit, such as { rate = \"100/s\" } or \"unlimited\"")),
        Value::Table(members) => members,
    };
    let mut settings = match &node.shorthand {
        Some(shorthand) => Setting::all_of(&read_limit(shorthand, None)?, shorthand),
        None => Vec::new(),
    };
    let (from_environment, from_file): (Vec<_>, Vec<_>) =
        Setting::written(members)?.into_iter().partition(|setting| matches!(setting.node.origin, Origin::Variable(_)));
    settings.extend(from_file);
    if from_environment.iter().any(|setting| setting.changes_kind_of(&settings)) {
        settings.retain(|setting| OF_ANY_KIND.contains(&setting.name));
    }
    settings = overlay(settings, from_environment);
    if let Some(inherited) = inherited.filter(|_| !settings.iter().any(Setting::is_kind)) {
        settings = overlay(Setting::all_of(inherited, node), settings);
    }
    combine(node, &settings)
}

/// One setting of a limit, and the node to blame for it.
struct Setting<'a> {
    name: &'static str,
    text: String,
    node: &'a Node,
}

impl<'a> Setting<'a> {
    fn written(members: &'a [Node]) -> Result<Vec<Self>, Fault> {
        let mut fields = Fields::new(members);
        let mut settings = Vec::new();
        for name in LimitSettings::KINDS.into_iter().chain(LimitSettings::OPTIONS) {
            if let Some(node) = fields.take(name)? {
                settings.push(Self { name, text: node.parse(|text| Ok(text.to_owned()))?, node });
            }
        }
        fields.finish().map(|()| settings)
    }

    fn all_of(limit: &Limit, node: &'a Node) -> Vec<Self> {
        let settings = match limit.kind().name() {
            KindName::Unlimited => vec![("rate", limit.to_string())],
            _ => limit.settings(),
        };
        settings.into_iter().map(|(name, text)| Self { name, text, node }).collect()
    }

    fn is_kind(&self) -> bool {
        LimitSettings::KINDS.contains(&self.name)
    }

    fn changes_kind_of(&self, older: &[Self]) -> bool {
        let lifts_limit = self.text.parse() == Ok(Limit::UNLIMITED);
        self.is_kind() && (lifts_limit || older.iter().any(|old| old.is_kind() && old.name != self.name))
    }
}

fn overlay<'a>(mut older: Vec<Setting<'a>>, newer: Vec<Setting<'a>>) -> Vec<Setting<'a>> {
    older.retain(|old| newer.iter().all(|new| new.name != old.name));
    older.extend(newer);
    older
}

fn combine(limit: &Node, settings: &[Setting<'_>]) -> Result<Limit, Fault> {
    let blame = |invalid: Invalid| match settings.iter().find(|setting| setting.name == invalid.field()) {
        Some(setting) => {
            Fault { key: format!("{}.{}", limit.path, setting.name), ..setting.node.fault(invalid.problem()) }
        }
        None => limit.fault(invalid.to_string()),
    };
    let mut combined = LimitSettings::default();
    settings.iter().try_for_each(|setting| combined.set(setting.name, &setting.text)).map_err(blame)?;
    combined.finish().map_err(blame)
}
