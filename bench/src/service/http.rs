//! The HTTP API: one check a request against bare hyper, and batches against `throttlecrab-server`.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::process::{Core, Figures, KEYS, ROUND, Running, free_address, pinned};
use super::{bare_hyper, throttlecrab};
use crate::table::{Row, Samples, Table, Unit};

pub fn single(table: &mut Table) -> Result<()> {
    let headgate = Headgate::build()?;
    let bare_hyper = || {
        let address = free_address()?;
        let mut server = pinned(Core::Server, env::current_exe()?)?;
        Running::start(server.args([bare_hyper::CHILD, &address.to_string()]), address)?
            .measure(&mut headgate.load(address, 1)?)
    };
    let what = "HTTP, one check a request, 64 connections";
    compare(table, what, || headgate.measure(1), ("bare hyper", bare_hyper), 1.0 / 1.15)
}

pub fn batch(table: &mut Table) -> Result<()> {
    let (headgate, throttlecrab) = (Headgate::build()?, throttlecrab::program()?);
    let baseline = ("throttlecrab-server, pipelined RESP", || throttlecrab::measure(&throttlecrab));
    compare(table, "HTTP, `/v1/batch` of 100", || headgate.measure(100), baseline, 10.0)
}

/// The target is on CPU time, since the throughput of a fast server is that of the one core that loads it.
fn compare(
    table: &mut Table,
    what: &str,
    ours: impl Fn() -> Result<Figures>,
    (baseline_name, theirs): (&str, impl Fn() -> Result<Figures>),
    target: f64,
) -> Result<()> {
    // In turns, so that a slow spell of the machine hits both.
    let rounds = (0..3).map(|_| Ok([ours()?, theirs()?])).collect::<Result<Vec<_>>>()?;
    let mut add = |measure: &str, unit, target, figure: fn(&Figures) -> f64| {
        let [headgate, baseline] =
            &[0, 1].map(|side| Samples(rounds.iter().map(|round| figure(&round[side])).collect()));
        table.add(Row { what: &format!("{what}: {measure}"), unit, headgate, baseline_name, baseline, target });
    };
    add("server CPU per check", Unit::Cost("µs"), Some(target), |figures| figures.cpu_micros_per_check);
    add("throughput", Unit::PerSecond, None, |figures| figures.checks_per_second);
    Ok(())
}

/// The release binary.
struct Headgate(PathBuf);

impl Headgate {
    fn build() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&root).args(["build", "--quiet", "--release", "--bin", "headgate", "--target-dir", "target"]);
        ensure!(cargo.status()?.success(), "cannot build the server");
        Ok(Self(root.join("target/release/headgate")))
    }

    /// The server runs as shipped, saving its counts. Its limit admits every check, and refills too slowly for a key to
    /// expire.
    fn measure(&self, batch: usize) -> Result<Figures> {
        let (address, directory) = (free_address()?, tempfile::tempdir()?);
        let mut server = pinned(Core::Server, &self.0)?;
        server.arg("serve").current_dir(&directory).envs([
            ("HEADGATE_SERVER__HTTP", address.to_string().as_str()),
            ("HEADGATE_SERVER__LOG_LEVEL", "warn"),
            ("HEADGATE_LIMITS__REQUESTS", "rate=600/h burst=1000000"),
        ]);
        Running::start(&mut server, address)?.measure(&mut self.load(address, batch)?)
    }

    fn load(&self, address: SocketAddr, batch: usize) -> Result<Command> {
        let mut load = pinned(Core::Load, &self.0)?;
        let options = format!("--url {address} --connections 64 --keys {KEYS} --batch {batch} --duration {ROUND:?}");
        load.args(["bench", "--json"]).args(options.split(' '));
        Ok(load)
    }
}
