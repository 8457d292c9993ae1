//! Calls the gRPC listener through `tests/envoy/client.py`.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Once;

use serde_json::{Value, json};

use super::Server;

pub struct Envoy {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// Sent with every call.
    pub metadata: Value,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A script in `tests/envoy`.
pub fn python(script: &str) -> Command {
    static INSTALLED: Once = Once::new();
    INSTALLED
        .call_once(|| assert!(Command::new(repository().join("scripts/python-tools")).status().unwrap().success()));
    let mut command = Command::new(repository().join("target/python/bin/python"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/envoy").join(script));
    command
}

/// A descriptor whose `entries` are written `KEY=VALUE`, with spaces between them.
pub fn descriptor(entries: &str) -> Value {
    let pairs = entries.split_whitespace().map(|entry| entry.split_once('=').unwrap());
    json!({ "entries": pairs.map(|(key, value)| json!({ "key": key, "value": value })).collect::<Vec<_>>() })
}

impl Server {
    /// With a gRPC listener on a free port.
    pub fn with_grpc(config: &str) -> Self {
        Self::start_with(config, &[("HEADGATE_SERVER__GRPC", "127.0.0.1:0")])
    }

    pub fn grpc_address(&self) -> Option<SocketAddr> {
        let address: SocketAddr = self.await_log("listening")["grpc"].as_str()?.parse().unwrap();
        Some((Ipv4Addr::LOCALHOST, address.port()).into())
    }

    pub fn envoy(&self) -> Envoy {
        Envoy::start(python("client.py").arg(self.grpc_address().unwrap().to_string()))
    }

    pub fn envoy_trusting(&self, certificate: &Path) -> Envoy {
        let address = format!("localhost:{}", self.grpc_address().unwrap().port());
        Envoy::start(python("client.py").arg(address).arg(certificate))
    }
}

impl Envoy {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process, metadata: json!({}) }
    }

    pub fn call(&mut self, method: &str, message: Value) -> Value {
        let call = json!({ "method": method, "message": message, "metadata": self.metadata });
        self.process.stdin.as_ref().unwrap().write_all(format!("{call}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).expect("the client failed")
    }

    /// Asks about `descriptors`, in the domain `edge`.
    pub fn send(&mut self, descriptors: &[Value]) -> Value {
        self.call("ShouldRateLimit", json!({ "domain": "edge", "descriptors": descriptors }))
    }

    /// The same for descriptors that have only [entries](descriptor), with commas between them.
    pub fn ask(&mut self, descriptors: &str) -> Value {
        self.send(&descriptors.split(',').map(descriptor).collect::<Vec<_>>())
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
