//! What is in the tables: its format, what reading it costs, and how it leaves.

use headgate::{Check, Entry};

use super::*;

const TABLES: [&str; 3] = ["entries", "members", "receipts"];

async fn admit_all(rig: &Rig, checks: impl Iterator<Item = Check<'static>>) {
    for batch in checks.collect::<Vec<_>>().chunks(500) {
        assert_eq!(count_allowed(&rig.check_batch(batch).await.unwrap()), batch.len());
    }
}

fn member(limit: &str, number: usize) -> Entry<'static> {
    inline(limit).member(number.to_string())
}

/// A query for how many entries, members and receipts there are. Probes leave entries too, by the real clock.
fn row_counts(url: &str) -> String {
    let counts = TABLES.map(|table| format!("(SELECT count(*) FROM {}.{table} WHERE expires > 0)", schema_of(url)));
    format!("SELECT {}", counts.join(", "))
}

#[tokio::test]
async fn what_has_expired_is_purged_and_nothing_else() {
    let servers = servers();
    let (postgres, url) = (servers.postgres(), servers.new_store());
    let rig = Rig::open(&url).await;
    let one_off = |text, number: usize| inline(text).key(number.to_string());
    admit_all(&rig, (0..5_000).map(|number| Check::new(one_off("1/s", number)).id("once"))).await;
    admit_all(&rig, (0..1_500).map(|number| Check::new(one_off("sliding=1/s", number)))).await;
    let (series, monthly, rate) = ("distinct=5000 ttl=1h", inline("window=9/month"), inline("1/m burst=999").cost(999));
    admit_all(&rig, (0..2_500).map(|number| Check::new(member(series, number)))).await;
    admit_all(&rig, [all([monthly.clone(), rate.clone()])].into_iter()).await;
    assert_eq!(postgres.sql(&row_counts(&url)), "6503|4000|5000");

    rig.clock.advance(HOUR / 2);
    admit_all(&rig, (0..10).map(|number| Check::new(member(series, number)))).await;
    eventually(postgres, &row_counts(&url), "3|2500|0").await;
    rig.clock.advance(HOUR / 2 + secs(60));
    eventually(postgres, &row_counts(&url), "3|10|0").await;
    assert_eq!([rig.used(&member(series, 0)).await, rig.used(&monthly).await, rig.used(&rate).await], [10, 1, 938]);

    // A refusal has to make a row to lock, and a reset leaves the members where they are.
    assert_eq!(rig.admitted(&inline("1/s").cost(2), 1).await, 0);
    rig.reset(&Check::new(member(series, 0))).await.unwrap();
    rig.clock.advance(DAY * 40_000);
    eventually(postgres, &row_counts(&url).replace("expires > 0", "true"), "0|0|0").await;
}

#[tokio::test]
async fn purging_passes_over_a_locked_row() {
    let servers = servers();
    let (postgres, url) = (servers.postgres(), servers.new_store());
    let rig = Rig::open(&url).await;
    admit_all(&rig, (0..10).map(|number| Check::new(inline("sliding=1/s").key(number.to_string())))).await;
    let holder = pool(postgres, 1).get().await.unwrap();
    let lock = format!("BEGIN; SELECT FROM {}.entries WHERE expires > 0 LIMIT 1 FOR UPDATE", schema_of(&url));
    holder.batch_execute(&lock).await.unwrap();
    rig.clock.advance(HOUR);
    eventually(postgres, &row_counts(&url), "1|1|0").await;
    holder.batch_execute("ROLLBACK").await.unwrap();
    eventually(postgres, &row_counts(&url), "0|0|0").await;
}

/// How many rows and index entries of `members` it takes to fill a set, and then to use it in every way.
async fn members_read(postgres: &Postgres, size: usize) -> [usize; 2] {
    let url = postgres.new_store();
    let (rig, schema, limit) = (Rig::open(&url).await, schema_of(&url), format!("distinct={size}"));
    let read_so_far = async || {
        disconnect_all(postgres).await;
        let ours = format!("WHERE relid = '{schema}.members'::regclass");
        let by_index = format!("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes {ours}");
        postgres
            .sql(&format!("SELECT seq_tup_read + ({by_index}) FROM pg_stat_user_tables {ours}"))
            .parse::<usize>()
            .unwrap()
    };
    // The worst case for the planner: it is sure that the table is empty.
    postgres.sql(&format!("VACUUM ANALYZE {schema}.members"));
    admit_all(&rig, (0..size).map(|number| Check::new(member(&limit, number)))).await;
    let to_fill = read_so_far().await;

    rig.clock.advance(secs(1));
    assert_eq!(rig.admitted(&member(&limit, 3), 1).await, 1);
    assert_eq!(rig.admitted(&member(&limit, size), 1).await, 0);
    rig.release(&Check::new(member(&limit, 5))).await.unwrap();
    rig.clock.step_back(HOUR);
    assert_eq!(rig.admitted(&member(&limit, size), 1).await, 1);
    assert_eq!(rig.used(&member(&limit, 7)).await, size as u64);
    rig.reset(&Check::new(member(&limit, 0))).await.unwrap();
    assert_eq!(rig.ask(&member(&limit, 7)).await.limits()[0].used(), 1);
    [to_fill, read_so_far().await - to_fill]
}

#[tokio::test]
async fn a_large_set_costs_a_check_no_more_reading_than_a_small_one() {
    let postgres = Postgres::start_with(&[("postgresql.auto.conf", "autovacuum = off")]);
    let ([_, small], [to_fill, large]) = (members_read(&postgres, 10).await, members_read(&postgres, 10_000).await);
    assert!(to_fill <= 10_000, "filling it read {to_fill}");
    assert!(0 < large && large <= small, "{large} read of the large set, and {small} of the small one");
}

/// A release that changes the fixture needs a migration, and a test that this one can still be read.
#[tokio::test]
async fn version_1_of_the_stored_format_is_written_and_read() {
    const FIXTURE: &str = include_str!("stored_v1.txt");
    let servers = servers();
    let (postgres, written, read) = (servers.postgres(), servers.new_store(), servers.new_store());
    let check = all([
        inline("3/m burst=10").cost(4),
        inline("window=10/h").cost(3),
        inline("window=10/month").cost(2),
        inline("sliding=10/m").cost(5),
        inline("concurrent=10").member("job").cost(6),
        inline("distinct=10").member("series"),
    ]);
    let check = check.tenant("acme").id("first");

    let writer = Rig::open(&written).await;
    let first = writer.check(&check).await.unwrap();
    let dump = TABLES.map(|table| {
        let schema = schema_of(&written);
        postgres.sql(&format!("SELECT '{table} ' || t::text FROM {schema}.{table} AS t WHERE expires > 0 ORDER BY 1"))
    });
    assert_eq!(dump.join("\n"), FIXTURE.trim_end());

    let reader = Rig::open(&read).await;
    for (table, row) in FIXTURE.lines().map(|line| line.split_once(' ').unwrap()) {
        postgres.sql(&format!("INSERT INTO {0}.{table} SELECT ('{row}'::{0}.{table}).*", schema_of(&read)));
    }
    reader.clock.advance(secs(5));
    assert_eq!(reader.check(&check).await.unwrap(), first);
    reader.clock.advance(secs(15));
    let later = reader.peek(&check).await.unwrap();
    assert_eq!(later.limits().iter().map(|status| status.used()).collect::<Vec<_>>(), [3, 3, 2, 5, 6, 1]);
}

#[tokio::test]
async fn what_a_reset_leaves_of_a_long_limit_is_soon_purged() {
    let servers = servers();
    let url = servers.postgres().new_store();
    let (rig, schema) = (Rig::open(&url).await, schema_of(&url));
    // The row of the first probe, which is on the real clock.
    servers.postgres().sql(&format!("DELETE FROM {schema}.entries"));
    let set = inline("distinct=9 ttl=31d");
    assert!(rig.ask(&set.clone().member("a")).await.allowed());
    rig.clock.advance(secs(80));
    let is_put_off = format!("SELECT bool_and(review_at > {}) FROM {schema}.entries", rig.clock.micros());
    eventually(servers.postgres(), &is_put_off, "t").await;
    rig.reset(&all([set, inline("1/31d").key("never charged")])).await.unwrap();
    rig.clock.advance(secs(80));
    let rows = format!("SELECT (SELECT count(*) FROM {schema}.entries) + (SELECT count(*) FROM {schema}.members)");
    eventually(servers.postgres(), &rows, "0").await;
}
