//! Memory per key, and the longest pause while keys arrive. Each limiter fills up in a process of its own.

use std::hash::RandomState;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Bucket, Contender, governor, headgate, key};
use crate::table::{Row, Samples, Table, Unit};

const CHILD: &str = "--fill";
const SIZES: [usize; 3] = [1_000_000, 3_000_000, 10_000_000];

pub fn measure(table: &mut Table) -> Result<()> {
    // For Headgate and then governor: bytes per key, and the longest pause.
    let mut figures: [[Samples; 2]; 2] = Default::default();
    for _ in 0..3 {
        for (contender, samples) in ["headgate", "governor"].into_iter().zip(&mut figures) {
            let output = Command::new(std::env::current_exe()?).args([CHILD, contender]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            for (figure, samples) in String::from_utf8(output.stdout)?.split_whitespace().zip(samples) {
                samples.0.push(figure.parse()?);
            }
        }
    }
    let [ours, theirs] = &figures;
    let rows = [
        ("Memory per key, mean of 1, 3 and 10 million", "bytes", 2.0),
        ("Longest pause while filling 10 million keys", "ms", 50.0),
    ];
    for (((what, symbol, target), headgate), baseline) in rows.into_iter().zip(ours).zip(theirs) {
        let (unit, target) = (Unit::Cost(symbol), Some(target));
        table.add(Row { what, unit, headgate, baseline_name: "governor", baseline, target });
    }
    Ok(())
}

pub fn run_if_child(arguments: &[String]) -> Option<Result<()>> {
    match arguments {
        [flag, name] if flag == CHILD && name == "headgate" => Some(fill(|| headgate(Bucket::SLOW))),
        [flag, _] if flag == CHILD => Some(fill(|| governor::<RandomState>(Bucket::SLOW))),
        _ => None,
    }
}

fn fill<C: Contender>(build: impl FnOnce() -> Result<C>) -> Result<()> {
    let resident_before = resident_bytes()?;
    let contender = build()?;
    let (mut filled, mut bytes_per_key, mut longest) = (0, 0.0, Duration::ZERO);
    for size in SIZES {
        for key in (filled..size).map(key) {
            let started = Instant::now();
            ensure!(contender.admits(&key), "a new key was refused");
            longest = longest.max(started.elapsed());
        }
        filled = size;
        bytes_per_key += (resident_bytes()? - resident_before) / size as f64 / SIZES.len() as f64;
    }
    println!("{bytes_per_key} {}", longest.as_secs_f64() * 1e3);
    Ok(())
}

fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
