//! The body of a `PUT`, merged into a tenant. What it leaves out stays, and a null clears.

use headgate::{Catalog, Invalid, Limit, Tenant};
use headgate_core::amount;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::input::{Object, fields, read};

/// A mistake leaves `tenant` half changed, to be thrown away.
pub fn merge(patch: &Object, tenant: &mut Tenant, catalog: &Catalog) -> Result<(), Invalid> {
    let [plan, suspended, billing_day, timezone, retention, limits] =
        fields(patch, ["plan", "suspended", "billing_day", "timezone", "retention", "limits"])?;
    replace(&mut tenant.plan, "plan", plan)?;
    replace(&mut tenant.timezone, "timezone", timezone)?;
    if let Some(suspended) = suspended {
        tenant.suspended = read("suspended", suspended)?.unwrap_or_default();
    }
    if let Some(day) = billing_day {
        let wrong = |_| Invalid::new("must be a number from 1 to 31").within("billing_day");
        tenant.billing_day = read("billing_day", day).map_err(wrong)?;
    }
    if let Some(retention) = retention {
        let span = read::<String>("retention", retention)?.as_deref().map(amount::duration);
        tenant.retention = span.transpose().map_err(|fault| fault.within("retention"))?;
    }
    match limits.map(|limits| read::<Object>("limits", limits)).transpose()? {
        None => {}
        Some(None) => tenant.limits.clear(),
        Some(Some(limits)) => limits.iter().try_for_each(|(name, limit)| merge_limit(name, limit, tenant, catalog))?,
    }
    Ok(())
}

fn replace<T: DeserializeOwned>(field: &mut Option<T>, name: &str, value: Option<&Value>) -> Result<(), Invalid> {
    value.map_or(Ok(()), |value| read(name, value).map(|new| *field = new))
}

/// A limit is replaced whole.
fn merge_limit(name: &str, value: &Value, tenant: &mut Tenant, catalog: &Catalog) -> Result<(), Invalid> {
    let field = format!("limits.{}", name.escape_debug());
    match read::<Limit>(&field, value)? {
        Some(limit) => _ = tenant.limits.insert(name.to_owned(), limit),
        None if tenant.limits.remove(name).is_some() || catalog.limits.get(name).is_some() => {}
        None => return Err(Invalid::new("is not one of the limits, so there is nothing to clear").within(field)),
    }
    Ok(())
}
