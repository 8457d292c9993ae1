//! Guards an ingest path by each customer's plan. Run it with `cargo run -p headgate --example ingest_guard`.

use headgate::{Catalog, Check, Decision, Entry, Error, Limit, Limiter, MAX_BATCH, Plan, Reason, Tenant};

struct Sample {
    method: &'static str,
    route: &'static str,
    status: u16,
}

enum Outcome<'a> {
    /// The whole upload is turned away, and nothing is charged.
    Refused(Box<Decision>),
    /// These samples are stored. The others would have opened a series past the cap.
    Accepted(Vec<&'a Sample>),
}

async fn guard<'a>(limiter: &Limiter, tenant: &str, bytes: u64, samples: &'a [Sample]) -> Result<Outcome<'a>, Error> {
    let upload = Check::new(Entry::named("ingest")).and(Entry::named("payload").cost(bytes)).tenant(tenant);
    let decision = limiter.check(&upload).await?;
    if !decision.allowed() {
        return Ok(Outcome::Refused(decision.into()));
    }
    let mut accepted = Vec::new();
    for samples in samples.chunks(MAX_BATCH) {
        // A check for each, so that a refused series drops only itself.
        let series = |sample: &Sample| format!("{}|{}|{}xx", sample.method, sample.route, sample.status / 100);
        let check = |sample| Check::new(Entry::named("series").member(series(sample))).tenant(tenant);
        let decisions = limiter.check_batch(&samples.iter().map(check).collect::<Vec<_>>()).await?;
        accepted.extend(samples.iter().zip(decisions).filter(|(_, it)| it.allowed()).map(|(sample, _)| sample));
    }
    Ok(Outcome::Accepted(accepted))
}

async fn is_frozen(limiter: &Limiter, tenant: &str) -> Result<bool, Error> {
    let decision = limiter.peek(&Check::new(Entry::named("series")).tenant(tenant)).await?;
    Ok(decision.limits()[0].frozen() == Some(true))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let (mut catalog, mut pro) = (Catalog::default(), Plan::default());
    catalog.limits.insert("series", Limit::parse("distinct=2")?)?;
    pro.limits.insert("series".into(), Limit::parse("distinct=1000")?);
    catalog.plans.insert("pro".into(), pro);
    let limiter = Limiter::builder().catalog(catalog.clone()).build()?;

    let samples = [("GET", "/a", 200), ("GET", "/b", 200), ("POST", "/c", 500), ("GET", "/a", 204)]
        .map(|(method, route, status)| Sample { method, route, status });
    let upload = async |bytes| {
        let result = match guard(&limiter, "acme", bytes, &samples).await? {
            Outcome::Accepted(samples) => Ok(samples.len()),
            Outcome::Refused(decision) => Err(decision.reason()),
        };
        let is_frozen = is_frozen(&limiter, "acme").await?;
        println!("{bytes} bytes: {result:?}; frozen: {is_frozen}");
        Ok::<_, Error>((result, is_frozen))
    };

    // The third series freezes out, and the first keeps flowing.
    assert_eq!(upload(52_000).await?, (Ok(3), true));
    assert_eq!(upload(9_000_000).await?, (Err(Some(Reason::TooLarge)), true));

    catalog.tenants.insert("acme".into(), Tenant::on_plan("pro"));
    limiter.set_catalog(catalog)?;
    assert_eq!(upload(52_000).await?, (Ok(4), false));
    Ok(())
}

#[test]
fn it_runs_and_the_manual_quotes_it() {
    main().unwrap();
    let (_, quoted) = include_str!("../../../docs/ingest-guard.md").split_once("```rust,ignore\n").unwrap();
    assert!(include_str!("ingest_guard.rs").contains(quoted.strip_suffix("```\n").unwrap()));
}
