//! Envoy's rate limit service, against bare tonic and the gRPC of `throttlecrab-server`.

use std::net::SocketAddr;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::http::{Headgate, compare};
use super::process::{Core, Figures, Running, free_address, pinned};
use super::{bare_tonic, throttlecrab, throttlecrab_grpc};
use crate::table::Table;

/// Connections, and the calls in flight on each. Envoy has a connection for each of its workers.
const SHAPES: [(usize, usize); 2] = [(64, 1), (4, 16)];

pub fn measure(table: &mut Table) -> Result<()> {
    let (headgate, throttlecrab) = (Headgate::build()?, throttlecrab::program()?);
    for (connections, streams) in SHAPES {
        let load = |address| {
            let mut load = headgate.load_on(address, connections)?;
            load.args(["--protocol", "grpc", "--streams", &streams.to_string()]);
            Ok(load)
        };
        let ours = || measure_headgate(&headgate, load);
        let bare_tonic = || {
            let address = free_address()?;
            let mut server = pinned(Core::Server, env::current_exe()?)?;
            Running::start(server.args([bare_tonic::CHILD, &address.to_string()]), address)?
                .measure(&mut load(address)?)
        };
        let throttlecrab = || throttlecrab_grpc::measure(&throttlecrab, connections, streams);
        let what = &format!("gRPC, {connections} connections, {streams} in flight on each");
        compare(table, what, ours, ("bare tonic", bare_tonic), 1.0 / 1.1)?;
        compare(table, what, ours, ("throttlecrab-server, gRPC", throttlecrab), 1.0)?;
    }
    Ok(())
}

fn measure_headgate(headgate: &Headgate, load: impl Fn(SocketAddr) -> Result<Command>) -> Result<Figures> {
    let (address, directory) = (free_address()?, tempfile::tempdir()?);
    let descriptors = "descriptors = [{ domain = 'bench', match = ['tenant', 'user'], limit = 'requests' }]";
    fs::write(directory.path().join("headgate.toml"), format!("server.grpc = '{address}'\n{descriptors}"))?;
    let mut server = headgate.serve(directory.path(), free_address()?, free_address()?)?;
    Running::start(&mut server, address)?.measure(&mut load(address)?)
}
