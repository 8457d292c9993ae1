//! The sections that say who may do how much: `[limits]`, `[plans]`, `[tenants]` and `[lockout]`.

use std::collections::BTreeMap;

use headgate_core::{amount, validate_name};

use super::fault::Fault;
use super::limits::{self, read_limit};
use super::tree::{Fields, Node, same_key};
use crate::{Catalog, Invalid, Limit, Lockout, Plan, Tenant};

pub fn read(sections: &mut Fields<'_>) -> Result<Catalog, Fault> {
    let mut catalog = Catalog { limits: limits::read(sections.take("limits")?)?, ..Catalog::default() };
    for node in named(sections.take("plans")?)? {
        let plan = read_plan(node, &catalog)?;
        catalog.validate_plan(&plan).map_err(blame(node))?;
        catalog.plans.insert(node.name.clone(), plan);
    }
    for node in named(sections.take("tenants")?)? {
        let tenant = read_tenant(node, &catalog)?;
        catalog.validate_tenant(&tenant).map_err(blame(node))?;
        catalog.tenants.insert(node.name.clone(), tenant);
    }
    if let Some(node) = sections.take("lockout")? {
        catalog.lockout = read_lockout(node.fields()?)?;
        catalog.lockout.validate().map_err(blame(node))?;
    }
    Ok(catalog)
}

/// The members of a section whose keys are names.
fn named(section: Option<&Node>) -> Result<&[Node], Fault> {
    let members = section.map_or(Ok(&[][..]), Node::members)?;
    members
        .iter()
        .try_for_each(|node| validate_name(&node.name, "its name").map_err(|fault| node.fault(fault.to_string())))?;
    Ok(members)
}

fn read_plan(node: &Node, catalog: &Catalog) -> Result<Plan, Fault> {
    let (mut plan, mut fields) = (Plan::default(), node.fields()?);
    plan.retention = fields.value("retention", amount::duration)?;
    plan.limits = read_overrides(fields.take("limits")?, |name| catalog.limits.get(name))?;
    fields.finish().map(|()| plan)
}

fn read_tenant(node: &Node, catalog: &Catalog) -> Result<Tenant, Fault> {
    let (mut tenant, mut fields) = (Tenant::default(), node.fields()?);
    tenant.plan = fields.value("plan", |plan| Ok(plan.to_owned()))?;
    tenant.suspended = fields.value("suspended", amount::flag)?.unwrap_or(false);
    tenant.billing_day = fields.value("billing_day", small_number)?;
    tenant.timezone = fields.value("timezone", str::parse)?;
    tenant.retention = fields.value("retention", amount::duration)?;
    let plan = tenant.plan.as_ref().and_then(|plan| catalog.plans.get(plan));
    let inherited = |name: &str| plan.and_then(|plan| plan.limits.get(name)).or(catalog.limits.get(name));
    tenant.limits = read_overrides(fields.take("limits")?, inherited)?;
    fields.finish().map(|()| tenant)
}

/// Options with no kind, such as `{ burst = 500 }`, adjust the limit that would apply otherwise.
fn read_overrides<'a>(
    table: Option<&Node>,
    inherited: impl Fn(&str) -> Option<&'a Limit>,
) -> Result<BTreeMap<String, Limit>, Fault> {
    named(table)?.iter().map(|node| Ok((node.name.clone(), read_limit(node, inherited(&node.name))?))).collect()
}

fn read_lockout(mut fields: Fields<'_>) -> Result<Lockout, Fault> {
    let usual = Lockout::default();
    let mut count = |name, usual| Ok::<_, Fault>(fields.value(name, amount::count)?.unwrap_or(usual));
    let lockout = Lockout {
        refuse_account_at_address: count("refuse_account_at_address", usual.refuse_account_at_address)?,
        refuse_account: count("refuse_account", usual.refuse_account)?,
        delay_account: count("delay_account", usual.delay_account)?,
        delay_address: count("delay_address", usual.delay_address)?,
        window: fields.value("window", amount::duration)?.unwrap_or(usual.window),
        delay: fields.value("delay", amount::duration)?.unwrap_or(usual.delay),
        ipv6_prefix: fields.value("ipv6_prefix", small_number)?.unwrap_or(usual.ipv6_prefix),
    };
    fields.finish().map(|()| lockout)
}

/// One that is too large stays too large, for the check that knows its range.
pub(super) fn small_number(text: &str) -> Result<u8, Invalid> {
    amount::count(text).map(|count| count.try_into().unwrap_or(u8::MAX))
}

/// For `map_err`: finds where, under `node`, the field of a mistake was written.
pub(super) fn blame(node: &Node) -> impl FnOnce(Invalid) -> Fault {
    move |invalid| {
        let place = invalid.field().splitn(2, '.').fold(node, |parent, name| {
            parent.members().unwrap_or_default().iter().find(|child| same_key(&child.name, name)).unwrap_or(parent)
        });
        place.fault(invalid.problem())
    }
}
