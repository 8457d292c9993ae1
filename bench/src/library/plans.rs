//! What a plan adds to a check.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use headgate::{Catalog, Check, Entry, Limit, Limiter, Plan, Provider, Tenant};

use crate::table::{Row, Samples, Table, Unit};

const TENANTS: usize = 100_000;
const PLANS: usize = 10;
const CHECKS_PER_ROUND: usize = 1 << 20;

struct Customers;

impl Provider for Customers {
    type Error = Infallible;

    async fn tenant(&self, name: &str) -> Result<Option<Tenant>, Infallible> {
        let number = name.strip_prefix("tenant").and_then(|number| number.parse::<usize>().ok());
        Ok(number.map(|number| Tenant::on_plan(format!("plan{}", number % PLANS))))
    }
}

#[tokio::main]
pub async fn measure(table: &mut Table) -> Result<()> {
    let mut catalog = Catalog::default();
    catalog.limits.insert("ingest", Limit::parse("1/h burst=1000")?)?;
    for number in 0..PLANS {
        let mut plan = Plan::default();
        plan.limits.insert("ingest".into(), Limit::parse(&format!("1/h burst={}", 2_000 + number))?);
        catalog.plans.insert(format!("plan{number}"), plan);
    }
    let plain = Limiter::builder().catalog(catalog.clone()).build()?;
    let planned = Limiter::builder().catalog(catalog).provider(Customers).build()?;

    let name = |number| format!("tenant{number:06}");
    let everybody: Vec<_> = (0..TENANTS).map(name).collect();
    let mut random = fastrand::Rng::with_seed(4);
    let traffic: Vec<_> = (0..CHECKS_PER_ROUND).map(|_| name(random.usize(..TENANTS))).collect();
    let contenders = [(&planned, 2_000), (&plain, 1_000)];
    let mut samples = [Samples::default(), Samples::default()];
    for (limiter, burst) in contenders {
        time_checks(limiter, &everybody, burst).await?;
    }
    for _ in 0..5 {
        for ((limiter, burst), samples) in contenders.into_iter().zip(&mut samples) {
            samples.0.push(time_checks(limiter, &traffic, burst).await?);
        }
    }
    table.add(Row {
        what: "`Limiter::check`, 100,000 tenants on 10 plans",
        unit: Unit::Cost("ns"),
        headgate: &samples[0],
        baseline_name: "the same with no plans or provider",
        baseline: &samples[1],
        target: Some(1.0 / 1.25),
    });
    Ok(())
}

/// Nanoseconds per check. Each must find a burst of about `burst`, which shows where its limit came from.
async fn time_checks(limiter: &Limiter, tenants: &[String], burst: u64) -> Result<f64> {
    let started = Instant::now();
    for tenant in tenants {
        let decision = limiter.check(&Check::new(Entry::named("ingest")).tenant(tenant)).await?;
        ensure!(decision.allowed() && decision.limits()[0].limit().map(|limit| limit / 1_000) == Some(burst / 1_000));
    }
    Ok(started.elapsed().as_nanos() as f64 / tenants.len() as f64)
}
