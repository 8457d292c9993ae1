//! Limits as people write them, and the calendar that windows follow.

use headgate_core::time::{DAY, HOUR, MINUTE, Micros};
use headgate_core::{Boundaries, Calendar, Check, Entry, Fingerprinter, Limit, Period, amount};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn parse(text: &str) -> Limit {
    text.parse().unwrap_or_else(|fault| panic!("{text}: {fault}"))
}

#[test]
fn spellings_of_one_limit_are_equal() {
    let spellings: [(&str, &[&str]); 9] = [
        ("rate=100/s", &["100/s", "100/sec", "100 per second", "100r/s", " 100 Req / 1 S ", "RATE='100/s'", "0.1k/s"]),
        ("window=10/15m", &["window=10 / 15 minutes", "window = 10 per 900s", "window=10/0.25h", "window=10/14m 60s"]),
        ("rate=48/m burst=1", &["0.8/s", "4/5s, burst=1", "burst=1 rate=.8/s"]),
        ("rate=1000/h", &["1_000/Hour", "1k per hr", "1000/hourly"]),
        ("rate=10485760/s", &["10MiB/s"]),
        ("concurrent=4 ttl=90m", &["concurrent=4 ttl=1h30m", "concurrent=4 ttl=1.5 hours shadow=no"]),
        ("distinct=0 ttl=1h", &["distinct=0", "distinct=-1"]),
        ("size=4MiB", &["size=4 mib", "size=4194304", "size=4096KiB", "size=4Mi"]),
        ("unlimited", &["Unlimited", "rate=unlimited"]),
    ];
    for (written, others) in spellings {
        others.iter().for_each(|other| assert_eq!(parse(other).to_string(), written, "{other}"));
    }
    assert_eq!(amount::bytes("4 MB"), Ok(4_000_000));
}

#[test]
fn a_wrong_limit_gets_a_message_that_names_the_cause() {
    let mistakes = [
        ("rate=1,000/h", "rate: \"1,000/h\" is ambiguous: a comma"),
        ("1.000/h", "is ambiguous: a dot before three digits"),
        ("10/M", "is ambiguous: M may mean minutes or months"),
        ("size=4M", "is ambiguous: write MiB"),
        ("100", "needs a count and a period"),
        ("100/60", "needs a unit of time"),
        ("100/fortnight", "unknown unit \"fortnight\""),
        ("-1/s", "cannot be negative"),
        ("NaN/s", "needs a number"),
        ("1e3/s", "after its count"),
        ("1/0s", "from 1 ms to 400 days"),
        ("window=1/401d", "from 1 ms to 400 days"),
        ("window=1.5/m", "must be a whole number"),
        ("1000000000000001/s", "the most is 10^15"),
        ("1000/month", "write days"),
        ("0.1234567/d", "too many decimals"),
        ("window=5/m burst=9", "burst: belongs to a rate limit"),
        ("rate=5/m window=5/m", "window: a limit has one kind"),
        ("rate=5/m brust=9", "unknown setting \"brust\""),
        ("burst=9", "a limit needs one of rate,"),
        ("concurrent=4 ttl=30", "ttl: \"30\" needs a unit of time"),
        ("latency=1s percentile=0.99", "percentile: \"0.99\" must be from 1 to 100"),
        ("latency=1s min_samples=200", "min_samples: is 200, above max_samples (128)"),
        ("1/s on_store_error=open", "must be \"local\", \"allow\" or \"deny\""),
    ];
    for (text, message) in mistakes {
        let fault = text.parse::<Limit>().expect_err(text).to_string();
        assert!(fault.contains(message), "{text}: {fault}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::with_cases(3_000) })]

    #[test]
    fn a_limit_is_read_back_from_what_it_writes(
        text in "(rate=[0-9]{1,16}(\\.[0-9]{1,2})?|window=[0-9]{1,9}|sliding=[0-9]{1,4})/[0-9]{0,3}(ms|s|m|h|d|w|month)\
                 ( burst=[0-9]{1,5}| align=calendar| shadow=true| on_store_error=deny)?\
                 |latency=[0-9]{1,4}(\\.[0-9])?ms percentile=[1-9][0-9]\\.[0-9]{1,3}|size=[0-9]{1,5}(kB|MiB|)"
    ) {
        if let Ok(limit) = text.parse::<Limit>() {
            prop_assert_eq!(limit.to_string().parse(), Ok(limit));
            prop_assert_eq!(serde_json::from_value::<Limit>(serde_json::to_value(limit).unwrap()).unwrap(), limit);
        }
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "(rate=|size=|window=|ttl=| |/|per|[0-9]{1,22}|[._,+-]|[a-zµİ=]|ms|d|TiB|w){0,12}") {
        if let Err(fault) = text.parse::<Limit>() {
            prop_assert!(!fault.problem().is_empty());
        }
    }

    #[test]
    fn windows_follow_each_other_without_a_gap(
        zone in prop::sample::select(vec!["Europe/Paris", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
        period in prop::sample::select(vec![Period::Fixed(2 * HOUR), Period::Fixed(DAY), Period::Fixed(7 * DAY), Period::Months(1), Period::Months(3)]),
        billing_day in 1..=31u8,
        quarter_hours in 0..35_040u64,
    ) {
        let calendar = Calendar::new(zone_of(zone), billing_day).unwrap();
        let now = at("2027-01-01T00:00Z") + quarter_hours * 15 * MINUTE;
        let Boundaries([start, end, next_end]) = calendar.boundaries(period, now);
        prop_assert!(start <= now && now < end && end < next_end);
        prop_assert_eq!(calendar.boundaries(period, end - 1).0, [start, end, next_end]);
        prop_assert_eq!(&calendar.boundaries(period, end).0[..2], [end, next_end]);
    }
}

fn zone_of(name: &str) -> TimeZone {
    TimeZone::get(name).unwrap()
}

fn at(time: &str) -> Micros {
    time.parse::<Timestamp>().unwrap().as_microsecond() as Micros
}

#[test]
fn windows_follow_the_zone_and_the_billing_day() {
    let (day, hour, month) = (Period::Fixed(DAY), Period::Fixed(HOUR), Period::Months(1));
    let windows = [
        // A month that lacks the billing day starts on its last.
        ("UTC", 31, month, "2027-02-27T12:00Z", "2027-01-31T00:00Z", "2027-02-28T00:00Z"),
        ("UTC", 31, month, "2027-02-28T00:00Z", "2027-02-28T00:00Z", "2027-03-31T00:00Z"),
        ("UTC", 30, month, "2028-02-28T12:00Z", "2028-01-30T00:00Z", "2028-02-29T00:00Z"),
        ("Europe/Paris", 15, month, "2027-04-01T00:00Z", "2027-03-15T00:00+01", "2027-04-15T00:00+02"),
        // Days of 23 and 25 hours, and one whose midnight is skipped.
        ("Europe/Paris", 1, day, "2027-03-28T12:00Z", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        ("Europe/Paris", 1, day, "2027-10-31T12:00Z", "2027-10-31T00:00+02", "2027-11-01T00:00+01"),
        ("America/Havana", 1, day, "2027-03-13T20:00Z", "2027-03-13T00:00-05", "2027-03-14T01:00-04"),
        // An hour that is repeated is a window of its own.
        ("Europe/Paris", 1, hour, "2027-10-31T02:30+02", "2027-10-31T02:00+02", "2027-10-31T02:00+01"),
        ("Asia/Kathmandu", 1, hour, "2027-06-01T00:00Z", "2027-06-01T05:00+05:45", "2027-06-01T06:00+05:45"),
    ];
    for (zone, billing_day, period, now, start, end) in windows {
        let boundaries = Calendar::new(zone_of(zone), billing_day).unwrap().boundaries(period, at(now));
        assert_eq!(boundaries.0[..2], [at(start), at(end)], "{zone} {now}");
    }
}

#[test]
fn a_store_whose_clock_is_far_off_still_finds_a_window() {
    let boundaries = Boundaries([600, 660, 720]);
    let ends = [(0, 60), (599, 600), (540, 600), (600, 660), (660, 720), (719, 720), (720, 780), (1_000, 1_020)];
    ends.into_iter().for_each(|(now, end)| assert_eq!(boundaries.end(now), end, "{now}"));
}

/// Shared stores keep these, so a change would lose every count in them.
#[test]
fn public_fingerprints_never_change() {
    let fingerprint = |Check { tenant, entries, .. }: Check<'_>, limit: &str| {
        let scope = Fingerprinter::PUBLIC.scope(&tenant, entries[0].name(), &parse(limit));
        format!("{:032x}", u128::from(Fingerprinter::PUBLIC.entry_key(scope, &entries[0].key)))
    };
    let named = Check::new(Entry::named("requests").key("alice")).tenant("acme");
    assert_eq!(fingerprint(named, "600/m"), "9750207697b955fe18624e9c1951d6f2");
    let inline = Check::new(Entry::inline(parse("window=10/15m")).key("k".repeat(200)));
    assert_eq!(fingerprint(inline, "window=10/15m"), "efac3e8ab571d517c097e7ab756d2e15");
}
