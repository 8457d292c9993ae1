//! `throttlecrab-server` over its Redis protocol, which is its fastest.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Result, ensure};

use super::process::{Core, Figures, KEYS, ROUND, Running, free_address, pinned};

pub const CHILD: &str = "--resp-load";
const PROGRAM: &str = "throttlecrab-server";
const VERSION: &str = "0.4.40";
/// Its best. It leaves Nagle's algorithm on, so each pipeline ends in a pause, and it takes this many to keep it busy.
pub const PIPELINED: Shape = Shape { connections: 256, pipeline: 100 };
pub const UNPIPELINED: Shape = Shape { connections: 64, pipeline: 1 };

pub struct Shape {
    connections: usize,
    /// Commands that a connection sends at once.
    pipeline: usize,
}

/// The copy on `PATH`, or else one installed under `target`.
pub fn program() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let installed = root.join("bin").join(PROGRAM);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|directory| directory.join(PROGRAM)).chain([installed.clone()]);
    if let Some(found) = candidates.find(|candidate| candidate.is_file()) {
        return Ok(found);
    }
    let status = Command::new("cargo").args(["install", PROGRAM, "--version", VERSION, "--root"]).arg(root).status()?;
    ensure!(status.success(), "cannot install {PROGRAM}; its build needs protoc, from Debian's protobuf-compiler");
    Ok(installed)
}

/// The server, speaking only `protocol`.
pub fn server(program: &Path, protocol: &str, address: SocketAddr) -> Result<Command> {
    let mut server = pinned(Core::Server, program)?;
    let options = format!("--{protocol} --{protocol}-host {} --{protocol}-port {}", address.ip(), address.port());
    server.args(options.split(' ')).args(["--log-level", "error"]);
    Ok(server)
}

pub fn measure(program: &Path, Shape { connections, pipeline }: Shape) -> Result<Figures> {
    let address = free_address()?;
    Running::start(&mut server(program, "redis", address)?, address)?.measure(
        pinned(Core::Load, env::current_exe()?)?.args([
            CHILD,
            &address.to_string(),
            &connections.to_string(),
            &pipeline.to_string(),
        ]),
    )
}

pub fn load(address: &str, connections: &str, pipeline: &str) -> Result<()> {
    let (connections, pipeline): (usize, usize) = (connections.parse()?, pipeline.parse()?);
    let sockets = (0..connections).map(|_| TcpStream::connect(address)).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    let callers: Vec<_> =
        sockets.into_iter().map(|socket| thread::spawn(move || call(socket, pipeline, start))).collect();
    report(callers.into_iter().map(|caller| caller.join().expect("a caller panicked")), start)
}

/// Prints the sum of what the callers made and had admitted.
pub fn report(tallies: impl IntoIterator<Item = Result<(usize, usize)>>, start: Instant) -> Result<()> {
    let (mut checks, mut allowed) = (0, 0);
    for tally in tallies {
        let tally = tally?;
        (checks, allowed) = (checks + tally.0, allowed + tally.1);
    }
    println!(
        "{}",
        serde_json::json!({ "checks": checks, "allowed": allowed, "seconds": start.elapsed().as_secs_f64() })
    );
    Ok(())
}

/// The checks made, and those that were admitted.
fn call(socket: TcpStream, pipeline: usize, start: Instant) -> Result<(usize, usize)> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(ROUND))?;
    let mut replies = BufReader::new(&socket).lines();
    let (mut checks, mut allowed) = (0, 0);
    while start.elapsed() < ROUND {
        let mut commands = Vec::new();
        for key in (0..pipeline).map(|_| format!("user:{}", fastrand::u64(..KEYS))) {
            let limit = "$7\r\n1000000\r\n$3\r\n600\r\n$4\r\n3600\r\n";
            write!(commands, "*5\r\n$8\r\nTHROTTLE\r\n${}\r\n{key}\r\n{limit}", key.len())?;
        }
        (&socket).write_all(&commands)?;
        // A reply is a line that opens an array, and five integers of which the first is the verdict.
        for (position, line) in replies.by_ref().take(6 * pipeline).enumerate() {
            allowed += usize::from(line? == ":1" && position % 6 == 1);
        }
        checks += pipeline;
    }
    Ok((checks, allowed))
}
