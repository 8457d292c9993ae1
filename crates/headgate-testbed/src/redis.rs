//! Throw-away Redis servers and clusters. Set `REDIS_SERVER` to test another program, such as `valkey-server`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Database, Process, free_port, unique_name, wait_until};

const SLOTS: usize = 16_384;

/// One server.
#[derive(Debug)]
pub struct Redis {
    process: Option<Process>,
    port: u16,
    settings: Vec<String>,
    directory: TempDir,
}

/// Three primaries, and any replicas that have been added.
#[derive(Debug)]
pub struct RedisCluster {
    /// The primaries come first, in the order of their slots.
    pub nodes: Vec<Redis>,
}

impl Redis {
    /// Starts a server that logs every write before it answers.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with more `settings`, as on its command line.
    pub fn start_with(settings: &[&str]) -> Self {
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        let mut server = Self { process: None, port: free_port(), settings, directory: TempDir::new().unwrap() };
        server.restart();
        server
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The directory that holds its data.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A connection as the default user.
    pub fn connect(&self) -> RedisResult<Connection> {
        let connection = redis::Client::open(("127.0.0.1", self.port))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(connection)
    }

    /// Runs a command whose words are separated by spaces, and panics if it fails.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Runs a command whose words are separated by spaces.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    /// Waits until the reply to `command` contains `text`.
    pub fn wait_for(&self, command: &str, text: &str) {
        let has_text = || self.try_run::<String>(command).is_ok_and(|reply| reply.contains(text));
        wait_until(&format!("{text} from {command}"), &self.log(), has_text);
    }

    fn log(&self) -> PathBuf {
        self.directory().join("log")
    }

    fn signal(&self, signal: &str) {
        self.process.iter().for_each(|process| process.signal(signal));
    }
}

impl Database for Redis {
    fn new_store(&self) -> String {
        format!("redis://127.0.0.1:{}?prefix={}", self.port, unique_name())
    }

    fn kill(&mut self) {
        self.process = None;
    }

    fn restart(&mut self) {
        let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let port = self.port.to_string();
        let mut command = vec![&*program, "--bind", "127.0.0.1", "--port", &port];
        command.extend(["--dir", self.directory().to_str().unwrap(), "--save", ""]);
        // What has reached the kernel outlives a kill.
        command.extend(["--appendonly", "yes", "--appendfsync", "no"]);
        command.extend(self.settings.iter().map(String::as_str));
        self.process = Some(Process::start(&command, &self.log()));
        wait_until("Redis to start", &self.log(), || match self.try_run::<()>("PING") {
            Ok(()) => true,
            Err(error) => error.code() == Some("NOAUTH"),
        });
    }

    fn freeze(&mut self) {
        self.signal("STOP");
    }

    fn thaw(&mut self) {
        self.signal("CONT");
    }
}

impl RedisCluster {
    /// Starts the nodes, shares the slots out evenly, and waits until all agree.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Likewise, with more `settings` for each node.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for index in 0..3 {
            let node = cluster.add_node(settings, index + 1);
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {} {}", SLOTS * index / 3, SLOTS * (index + 1) / 3 - 1));
        }
        cluster.wait_until_agreed();
        cluster
    }

    /// Adds a replica of the node at `primary`, and waits until it has caught up.
    pub fn add_replica(&mut self, primary: usize) {
        let id: String = self.nodes[primary].run("CLUSTER MYID");
        self.add_node(&[], 0);
        self.wait_until_agreed();
        let replica = self.nodes.last().unwrap();
        replica.run::<()>(&format!("CLUSTER REPLICATE {id}"));
        replica.wait_for("INFO replication", "master_link_status:up");
        self.nodes.iter().for_each(|node| node.wait_for("CLUSTER NODES", &format!("slave {id}")));
    }

    fn add_node(&mut self, settings: &[&str], epoch: usize) -> &Redis {
        // The bus would otherwise be 10,000 above the port, which may be taken or out of range.
        let bus = free_port().to_string();
        let own = ["--cluster-enabled", "yes", "--cluster-port", &bus, "--repl-diskless-sync-delay", "0"];
        let node = Redis::start_with(&[&own, settings].concat());
        node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        self.nodes.iter().for_each(|other| other.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port)));
        self.nodes.push_mut(node)
    }

    fn wait_until_agreed(&self) {
        for node in &self.nodes {
            node.wait_for("CLUSTER INFO", "cluster_state:ok");
            self.nodes.iter().for_each(|other| node.wait_for("CLUSTER NODES", &other.run::<String>("CLUSTER MYID")));
        }
    }
}

impl Database for RedisCluster {
    fn new_store(&self) -> String {
        let seeds: Vec<_> = self.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port)).collect();
        format!("redis+cluster://{}?prefix={}", seeds.join(","), unique_name())
    }

    fn kill(&mut self) {
        self.nodes.iter_mut().for_each(Redis::kill);
    }

    fn restart(&mut self) {
        self.nodes.iter_mut().for_each(Redis::restart);
        self.wait_until_agreed();
    }

    fn freeze(&mut self) {
        self.nodes.iter_mut().for_each(Redis::freeze);
    }

    fn thaw(&mut self) {
        self.nodes.iter_mut().for_each(Redis::thaw);
    }
}
