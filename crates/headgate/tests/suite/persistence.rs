//! The memory store in its data directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use headgate::{Check, Entry, Limiter};
use tempfile::{TempDir, tempdir};

use crate::support::*;

fn open(clock: &TestClock, directory: &Path) -> Limiter {
    clock.builder().data_dir(directory).max_memory(32 << 20).build().unwrap()
}

fn files(directory: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| is_wanted(path.file_name().unwrap().to_str().unwrap())).collect()
}

fn journals(directory: &Path) -> Vec<PathBuf> {
    files(directory, |name| name.strip_prefix("counts-").is_some_and(|number| number.parse::<u64>().is_ok()))
}

/// What a kill would leave at this moment, unless a file is deleted meanwhile.
fn copy_of(directory: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for file in journals(directory) {
        _ = fs::copy(&file, copy.path().join(file.file_name().unwrap()));
    }
    copy
}

async fn used(limiter: &Limiter, entries: &[Entry<'_>]) -> Vec<u64> {
    limiter.peek(&all(entries.to_vec())).await.unwrap().limits().iter().map(|limit| limit.used()).collect()
}

fn one_of_everything() -> Vec<Entry<'static>> {
    vec![
        Entry::named("requests").key("named").cost(500),
        inline("window=10/month").cost(2),
        inline("sliding=10/h").cost(3),
        inline("concurrent=9 ttl=1h").member("job").cost(4),
        inline("distinct=1").member("cpu"),
        inline("999_999_999_999_997/400d").key("k".repeat(500)).cost(900_000_000_000_000),
        inline("latency=1s ttl=1h"),
    ]
}

async fn fill(limiter: &Limiter) {
    limiter.report(&Check::new(inline("latency=1s ttl=1h").latency(ms(70)))).await.unwrap();
    assert!(limiter.check(&all(one_of_everything()).id("first")).await.unwrap().allowed());
}

async fn assert_filled(limiter: &Limiter) {
    let expected = [500, 2, 3, 4, 1, 900_000_000_000_000, 70];
    assert_eq!(used(limiter, &one_of_everything()).await, expected);
    let repeat = limiter.check(&all(one_of_everything()).id("first")).await.unwrap();
    assert!(repeat.allowed() && repeat.limits().iter().map(|limit| limit.used()).eq(expected));
    assert!(limiter.check(&Check::new(inline("distinct=1").member("cpu"))).await.unwrap().allowed());
}

#[tokio::test]
async fn a_clean_stop_loses_nothing_and_time_down_counts() {
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    fill(&open(&clock, directory.path())).await;
    for _ in 0..3 {
        assert_filled(&open(&clock, directory.path())).await;
    }
    assert_eq!(journals(directory.path()).len(), 1);
    clock.advance(secs(20));
    assert_eq!(used(&open(&clock, directory.path()), &one_of_everything()[..2]).await, [300, 2]);
}

/// `tests/formats/counts-v1` is what `fill` stored at the test clock's start. It is never written again.
#[tokio::test]
async fn version_1_of_the_format_opens_whole() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("counts-1"), include_bytes!("../formats/counts-v1")).unwrap();
    assert_filled(&open(&TestClock::new(), directory.path())).await;
}

#[tokio::test]
async fn a_clock_set_back_while_down_gives_nothing_and_locks_nobody_out() {
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    let check = Check::new(inline("1/m"));
    assert_eq!(admitted(&open(&clock, directory.path()), &check, 1).await, 1);
    clock.step_back(DAY);
    let refusal = open(&clock, directory.path()).check(&check).await.unwrap();
    assert_eq!((refusal.retry_after(), refusal.at_ms()), (Some(secs(60)), clock.micros() / 1_000));
    clock.advance(secs(60));
    assert_eq!(admitted(&open(&clock, directory.path()), &check, 2).await, 1);
}

#[tokio::test]
async fn changes_reach_the_disk_without_a_stop() {
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    let limiter = open(&clock, directory.path());
    let entries = [inline("9/d"), inline("window=9/d"), inline("distinct=9"), inline("concurrent=9"), inline("8/d")];
    let reaches_disk = async |expected: [u64; 5]| {
        let started = Instant::now();
        while used(&open(&clock, copy_of(directory.path()).path()), &entries).await != expected {
            assert!(started.elapsed() < secs(60), "{expected:?} was not saved");
            tokio::time::sleep(ms(100)).await;
        }
    };
    let handle = limiter.handle(limit("8/d")).unwrap();
    let with_members =
        |name| all(entries[..2].to_vec()).and(entries[2].clone().member(name)).and(entries[3].clone().member(name));
    for (count, name) in [(1, "a"), (2, "b")] {
        assert!(limiter.check(&with_members(name)).await.unwrap().allowed() && handle.check("").unwrap().allowed());
        reaches_disk([count; 5]).await;
    }
    limiter.reset(&all([entries[0].clone(), entries[2].clone()])).await.unwrap();
    limiter.release(&with_members("a")).await.unwrap();
    // Growing drops the reset counter's slot before the next save.
    assert!((0..20_000).all(|number| handle.check(&number.to_string()).unwrap().allowed()));
    reaches_disk([0, 2, 0, 1, 2]).await;
}

#[tokio::test]
async fn a_journal_that_has_outgrown_the_store_is_replaced() {
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    let limiter = open(&clock, directory.path());
    let monthly = [inline("window=10/month")];
    assert_eq!(admitted(&limiter, &all(monthly.clone()), 2).await, 2);
    let handle = limiter.handle(limit("1/s")).unwrap();
    assert!((0..200_000).all(|number| handle.check(&number.to_string()).unwrap().allowed()));
    let size =
        || journals(directory.path()).iter().filter_map(|file| Some(fs::metadata(file).ok()?.len())).sum::<u64>();
    let started = Instant::now();
    for is_done in [|size| size > 5 << 20, |size| (1..1 << 20).contains(&size)] {
        while !is_done(size()) {
            assert!(started.elapsed() < secs(60), "the journal has {} bytes", size());
            tokio::time::sleep(ms(50)).await;
        }
        clock.advance(secs(1));
    }
    assert_eq!(used(&open(&clock, copy_of(directory.path()).path()), &monthly).await, [2]);
}

#[tokio::test]
async fn a_damaged_file_is_set_aside_and_never_overwritten() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        |bytes| bytes[40] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.truncate(256),
        |bytes| bytes[256..].fill(0xff),
        |bytes| bytes.clear(),
    ];
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    let mut kept = Vec::new();
    for damage in damages {
        fill(&open(&clock, directory.path())).await;
        let file = journals(directory.path()).remove(0);
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(file, &bytes).unwrap();
        kept.push(bytes);
        assert_eq!(used(&open(&clock, directory.path()), &one_of_everything()[..1]).await, [0]);
    }
    let aside = files(directory.path(), |name| name.contains("damaged"));
    let mut found: Vec<_> = aside.iter().map(|file| fs::read(file).unwrap()).collect();
    found.sort();
    kept.sort();
    assert_eq!(found, kept);
}

#[tokio::test]
async fn a_write_that_a_kill_cut_short_is_no_damage() {
    let (clock, directory) = (TestClock::new(), tempdir().unwrap());
    fill(&open(&clock, directory.path())).await;
    let file = journals(directory.path()).remove(0);
    let bytes = fs::read(&file).unwrap();
    fs::write(file, [&bytes, &bytes[256..300]].concat()).unwrap();
    assert_filled(&open(&clock, directory.path())).await;
    assert!(files(directory.path(), |name| name.contains("damaged")).is_empty());
}

#[test]
fn a_file_from_a_later_release_stops_the_start_and_is_left_alone() {
    let directory = tempdir().unwrap();
    let mut bytes = include_bytes!("../formats/counts-v1").to_vec();
    bytes[16] = 2;
    let checksum = crc32fast::hash(&bytes[..252]);
    bytes[252..256].copy_from_slice(&checksum.to_le_bytes());
    fs::write(directory.path().join("counts-1"), &bytes).unwrap();
    let error = Limiter::builder().data_dir(directory.path()).build().unwrap_err();
    assert!(error.to_string().contains("has format version 2"), "{error}");
    assert_eq!(fs::read(directory.path().join("counts-1")).unwrap(), bytes);
}

#[tokio::test]
async fn only_one_limiter_has_a_directory_open() {
    let directory = tempdir().unwrap();
    let build = || Limiter::builder().data_dir(directory.path()).build();
    let first = build().unwrap();
    assert!(build().unwrap_err().to_string().contains("is in use"));
    first.close().await.unwrap();
    build().unwrap();
}

#[tokio::test]
async fn the_files_hold_no_key_and_only_their_owner_reads_them() {
    let directory = tempdir().unwrap();
    let check = Check::new(inline("distinct=5").key("secret-key").member("secret-member")).tenant("secret-tenant");
    assert_eq!(admitted(&open(&TestClock::new(), directory.path()), &check.id("secret-id"), 1).await, 1);
    let file = journals(directory.path()).remove(0);
    assert!(!fs::read(&file).unwrap().windows(6).any(|bytes| bytes == b"secret"));
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
}
