//! The `[[descriptors]]` section, which gives Envoy's descriptors their limits.

use headgate::gate::Identity;
use headgate::{Catalog, Invalid};
use headgate_core::{KindName, amount, quoted};

use super::fault::Fault;
use super::tree::{Node, Value};
use crate::grpc::{Descriptors, Matcher, Pattern, Target};

pub fn read(section: Option<&Node>, catalog: &Catalog, identity: &Identity) -> Result<Descriptors, Fault> {
    let mut descriptors = Descriptors::new(identity.clone());
    let Some(section) = section else { return Ok(descriptors) };
    let Value::List(nodes) = &section.value else {
        return Err(section.fault("must be a list; head each of them [[descriptors]], with two brackets"));
    };
    for (position, node) in nodes.iter().enumerate() {
        let mut fields = node.fields()?;
        let domain = fields.value("domain", domain_name)?;
        let entries = fields.take("match")?.map(read_matchers).transpose()?;
        let limit = fields.value("limit", |limit| usable_limit(limit, catalog))?;
        let charge_refused = fields.value("charge_refused", amount::flag)?.unwrap_or(false);
        fields.finish()?;

        let lacks = |what| node.fault(format!("needs {what}"));
        let domain = domain.ok_or_else(|| lacks("a domain, the same as in Envoy's rate limit filter"))?;
        let entries = entries.ok_or_else(|| lacks("a match, such as match = [\"remote_address\"]"))?;
        let limit = limit.ok_or_else(|| lacks("a limit, by its name in [limits]"))?;
        descriptors.insert(Pattern { domain, entries }, Target { limit, charge_refused, position }).map_err(
            |twin| {
                let advice = "a descriptor has one limit, so have Envoy send another descriptor for a second";
                node.fault(format!("has the same domain and match as {}; {advice}", nodes[twin].path))
            },
        )?;
    }
    Ok(descriptors)
}

/// Values may hold commas and spaces, so a single text is not split.
fn read_matchers(list: &Node) -> Result<Vec<Matcher>, Fault> {
    match &list.value {
        Value::List(items) if !items.is_empty() => items.iter().map(|item| item.parse(str::parse)).collect(),
        _ => Err(list.fault("must list the entries in order, as in [\"path=/login\", \"remote_address\"]")),
    }
}

fn domain_name(text: &str) -> Result<String, Invalid> {
    match text.trim() {
        "" => Err(Invalid::new("is empty; write the domain of Envoy's rate limit filter")),
        name => Ok(name.into()),
    }
}

/// The name of a limit that Envoy can use, whatever the tenant.
fn usable_limit(text: &str, catalog: &Catalog) -> Result<String, Invalid> {
    let name = text.trim().to_owned();
    let default = catalog.limits.get(&name).ok_or_else(|| {
        let names: Vec<_> = catalog.limits.iter().map(|(name, _)| name).collect();
        Invalid::new(format!("{} is not in [limits], which has {}", quoted(&name), names.join(", ")))
    })?;
    let plans = catalog.plans.iter().map(|(plan, own)| (format!(" on the plan {}", quoted(plan)), &own.limits));
    let tenants = catalog.tenants.iter().map(|(id, own)| (format!(" for the tenant {}", quoted(id)), &own.limits));
    let overrides = plans.chain(tenants).filter_map(|(place, limits)| Some((place, limits.get(&name)?)));
    for (place, limit) in [(String::new(), default)].into_iter().chain(overrides) {
        let kind = limit.kind().name();
        let reason = match kind {
            KindName::Concurrent => "Envoy never says which slot to release",
            KindName::Distinct => "a descriptor has no member to count",
            KindName::Latency => "Envoy reports no latencies",
            KindName::Unlimited | KindName::Rate | KindName::Window | KindName::Sliding | KindName::Size => continue,
        };
        let advice = "use a rate, window, sliding or size limit";
        return Err(Invalid::new(format!("{} is a {kind} limit{place}, and {reason}; {advice}", quoted(&name))));
    }
    Ok(name)
}
