//! `/admin/tenants`: the directory's tenants, and beside them those of the configuration file.

use std::collections::BTreeMap;
use std::ops::Bound;

use headgate::{Source, Tenant};
use headgate_core::time::micros;
use headgate_core::{amount, quoted};
use hyper::StatusCode;
use serde_json::{Value, json};
use tracing::info;

use super::input::{Object, Paging};
use super::{Admin, log_if_unconfirmed, tenant_patch};
use crate::api::Problem;

/// What is set for a tenant, in each place.
#[derive(Default)]
struct Settings<'a> {
    directory: Option<&'a Tenant>,
    file: Option<&'a Tenant>,
}

impl Admin {
    pub(super) async fn list_tenants(&self, paging: &Paging) -> Result<Value, Problem> {
        let (stored, catalog) =
            (self.directory.tenants(&paging.after, paging.to_fetch()).await?, self.limiter.catalog());
        let listed = catalog.tenants.range::<str, _>((Bound::Excluded(&*paging.after), Bound::Unbounded));
        let mut tenants = BTreeMap::<&str, Settings<'_>>::new();
        stored.iter().for_each(|(id, tenant)| tenants.entry(id).or_default().directory = Some(tenant));
        listed.take(paging.to_fetch()).for_each(|(id, tenant)| tenants.entry(id).or_default().file = Some(tenant));
        Ok(paging.page("tenants", tenants.iter().map(|(id, settings)| settings.summary(id))))
    }

    pub(super) async fn show_tenant(&self, id: &str) -> Result<Value, Problem> {
        // Another replica may have changed it, and what is in force should agree with what is set.
        self.limiter.refresh_tenant(id);
        self.describe(id, self.directory.tenant(id).await?.as_ref()).await
    }

    pub(super) async fn change_tenant(&self, id: &str, patch: &Object) -> Result<Value, Problem> {
        let catalog = self.limiter.catalog();
        let changed = self.directory.update_tenant(id, |tenant| tenant_patch::merge(patch, tenant, &catalog)).await;
        let tenant = changed.inspect_err(|error| log_if_unconfirmed(error, "change tenant", id))?;
        info!(tenant = id, change = json!(patch).to_string(), "tenant changed");
        self.describe(id, Some(&tenant)).await
    }

    pub(super) async fn delete_tenant(&self, id: &str) -> Result<(), Problem> {
        if self.directory.delete_tenant(id).await.inspect_err(|error| log_if_unconfirmed(error, "delete tenant", id))? {
            info!(tenant = id, "tenant deleted");
            Ok(())
        } else if self.limiter.catalog().tenants.contains_key(id) {
            let message = format!("{} is only in the configuration file; remove it there", quoted(id));
            Err(Problem::new(StatusCode::CONFLICT, message))
        } else {
            Err(unknown(id))
        }
    }

    async fn describe(&self, id: &str, directory: Option<&Tenant>) -> Result<Value, Problem> {
        let catalog = self.limiter.catalog();
        let settings = Settings { directory, file: catalog.tenants.get(id) };
        settings.directory.or(settings.file).ok_or_else(|| unknown(id))?;
        let terms = self.limiter.terms(id).await?;
        let in_force = |value: Value, source| json!({ "value": value, "source": name_of(source) });
        let limits = terms.limits.into_iter().map(|(name, (limit, source))| (name, in_force(json!(limit), source)));
        let (retention, source) = terms.retention;

        let mut tenant = settings.summary(id);
        tenant["billing_day"] = terms.billing_day.into();
        tenant["timezone"] = terms.timezone.name().into();
        tenant["retention"] = in_force(amount::format_duration(micros(retention)).into(), source);
        tenant["limits"] = limits.collect();
        Ok(tenant)
    }
}

impl Settings<'_> {
    fn summary(&self, id: &str) -> Value {
        let places = || self.directory.into_iter().chain(self.file);
        json!({
            "id": id,
            "plan": places().find_map(|tenant| tenant.plan.as_deref()),
            "suspended": places().any(|tenant| tenant.suspended),
            "directory": self.directory,
            "file": self.file,
        })
    }
}

fn name_of(source: Source) -> &'static str {
    match source {
        Source::Provider => "directory",
        Source::Catalog => "file",
        Source::Plan => "plan",
        Source::Default => "default",
    }
}

fn unknown(id: &str) -> Problem {
    let message = format!("nothing is set for the tenant {}, so it has the default limits", quoted(id));
    Problem::new(StatusCode::NOT_FOUND, message)
}
