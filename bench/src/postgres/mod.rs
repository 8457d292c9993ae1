//! The PostgreSQL store against one upsert a check, with commits durable. The server shares the machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use headgate::postgres::deadpool_postgres::tokio_postgres::NoTls;
use headgate::postgres::deadpool_postgres::{Manager, Pool};
use headgate::{Check, Entry, Limit, Limiter};
use headgate_testbed::{Database, Postgres};
use tokio::task::JoinSet;

use crate::table::{Row, Samples, Table, Unit};

const CALLERS: usize = 256;
const KEYS: usize = 10_000;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);
/// The baseline gets whichever of these serves it best.
const POOL_SIZES: [usize; 6] = [1, 2, 4, 8, 16, 64];
/// Every check is admitted, and so writes, and no key is whole again before the run ends.
const BURST: u64 = 1_000_000_000;
const REFILL: Duration = Duration::from_secs(3_600);

#[derive(Clone)]
enum Contender {
    Rate(Limiter, Limit),
    /// Renews the members of one distinct limit, rather than checking keys.
    Set(Limiter, Limit),
    Upsert(Pool),
}

#[derive(Clone, Copy)]
struct Load {
    callers: usize,
    keys: usize,
}

#[tokio::main]
pub async fn measure(table: &mut Table) -> Result<()> {
    let postgres = Postgres::start();
    postgres.sql(include_str!("upsert_table.sql"));
    let limiter = Limiter::builder().store(&postgres.new_store()).store_timeout(Duration::from_secs(10)).build()?;
    limiter.ready().await?;
    let ours = Contender::Rate(limiter.clone(), Limit::rate(1, REFILL)?.burst(BURST)?);
    ours.fill(KEYS).await?;
    upsert(&postgres, 8)?.fill(KEYS).await?;

    for (what, load, target) in [
        ("256 callers, 10,000 keys", Load { callers: CALLERS, keys: KEYS }, 5.0),
        ("256 callers, one hot key", Load { callers: CALLERS, keys: 1 }, 50.0),
        ("one caller, 10,000 keys", Load { callers: 1, keys: KEYS }, 1.0 / 1.25),
    ] {
        let (size, theirs) = best_upsert(&postgres, load).await?;
        let baseline_name = format!("one prepared upsert a check, pool of {size}");
        compare(table, what, (&ours, load), (&baseline_name, &theirs, load), Some(target)).await?;
    }

    let [large, small] = [KEYS, 10].map(|keys| Load { callers: 1, keys });
    let set =
        |load: Load| anyhow::Ok(Contender::Set(limiter.clone(), Limit::parse(&format!("distinct={}", load.keys))?));
    let (large_set, small_set) = (set(large)?, set(small)?);
    large_set.fill(large.keys).await?;
    let what = "one caller, a set of 10,000 members";
    compare(table, what, (&large_set, large), ("a set of 10", &small_set, small), None).await
}

fn upsert(postgres: &Postgres, pool_size: usize) -> Result<Contender> {
    Ok(Contender::Upsert(Pool::builder(Manager::new(postgres.url().parse()?, NoTls)).max_size(pool_size).build()?))
}

async fn best_upsert(postgres: &Postgres, load: Load) -> Result<(usize, Contender)> {
    let mut best = (0.0, 0, upsert(postgres, 1)?);
    for size in POOL_SIZES.into_iter().filter(|size| *size <= load.callers) {
        let contender = upsert(postgres, size)?;
        // The first run opens the connections.
        contender.checks_per_second(load, ROUND / 4).await?;
        let speed = contender.checks_per_second(load, ROUND / 2).await?;
        if speed > best.0 {
            best = (speed, size, contender);
        }
    }
    Ok((best.1, best.2))
}

/// A lone caller is measured by its latency, and a crowd by its throughput.
async fn compare(
    table: &mut Table,
    what: &str,
    (ours, our_load): (&Contender, Load),
    (baseline_name, theirs, their_load): (&str, &Contender, Load),
    target: Option<f64>,
) -> Result<()> {
    let is_lone = our_load.callers == 1;
    let figure = |speed: f64| if is_lone { 1e6 / speed } else { speed };
    let (mut headgate, mut baseline) = (Samples::default(), Samples::default());
    // In turns, so that a slow spell of the machine hits both.
    for _ in 0..ROUNDS {
        headgate.0.push(figure(ours.checks_per_second(our_load, ROUND).await?));
        baseline.0.push(figure(theirs.checks_per_second(their_load, ROUND).await?));
    }
    let (what, unit) = (&format!("PostgreSQL, {what}"), if is_lone { Unit::Cost("µs") } else { Unit::PerSecond });
    table.add(Row { what, unit, headgate: &headgate, baseline_name, baseline: &baseline, target });
    Ok(())
}

impl Contender {
    async fn check(&self, key: &str) -> Result<()> {
        let is_admitted = match self {
            Self::Rate(limiter, limit) => limiter.check(&Check::new(Entry::inline(*limit).key(key))).await?.allowed(),
            Self::Set(limiter, limit) => limiter.check(&Check::new(Entry::inline(*limit).member(key))).await?.allowed(),
            Self::Upsert(pool) => {
                let client = pool.get().await?;
                let statement = client.prepare_cached(include_str!("upsert.sql")).await?;
                let (burst, per_second) = (BURST as f64, 1.0 / REFILL.as_secs_f64());
                client.query_opt(&statement, &[&key, &burst, &per_second]).await?.is_some()
            }
        };
        ensure!(is_admitted, "a check was refused");
        Ok(())
    }

    /// Checks each of so many keys once.
    async fn fill(&self, keys: usize) -> Result<()> {
        let checks = names(keys).to_vec().into_iter().map(|key| {
            let contender = self.clone();
            async move { contender.check(&key).await }
        });
        checks.collect::<JoinSet<_>>().join_all().await.into_iter().collect()
    }

    async fn checks_per_second(&self, load: Load, time: Duration) -> Result<f64> {
        let (keys, started) = (names(load.keys), Instant::now());
        let callers = (0..load.callers).map(|_| {
            let (contender, keys) = (self.clone(), keys.clone());
            async move {
                let mut checks = 0;
                while started.elapsed() < time {
                    contender.check(&keys[fastrand::usize(..keys.len())]).await?;
                    checks += 1;
                }
                anyhow::Ok(checks)
            }
        });
        let checks = callers.collect::<JoinSet<_>>().join_all().await.into_iter().sum::<Result<u64>>()?;
        Ok(checks as f64 / started.elapsed().as_secs_f64())
    }
}

fn names(count: usize) -> Arc<[String]> {
    (0..count).map(crate::library::key).collect()
}
