//! A running `headgate serve`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Client, Finished, Home, Response, bearer, eventually, post_request, request};

pub struct Server {
    pub home: Arc<Home>,
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    log: PathBuf,
    process: Child,
}

impl Server {
    pub fn start(config: &str) -> Self {
        Self::start_with(config, &[])
    }

    pub fn start_with(config: &str, variables: &[(&str, &str)]) -> Self {
        let home = Home::new(config);
        let mut command = home.headgate("serve");
        command.envs(variables.iter().copied());
        Self::launch(home.into(), command)
    }

    /// Runs a `command` that becomes the server, and waits until it listens.
    pub fn launch(home: Arc<Home>, mut command: Command) -> Self {
        if command.get_envs().all(|(name, _)| name != "HEADGATE_SERVER__HTTP") {
            command.env("HEADGATE_SERVER__HTTP", "127.0.0.1:0");
        }
        let (file, log) = tempfile::Builder::new().prefix("log-").tempfile_in(home.path("")).unwrap().keep().unwrap();
        let process = command.env("HEADGATE_SERVER__LOG_FORMAT", "json").stderr(file).spawn().unwrap();
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        let mut server = Self { home, address, admin_address: address, log, process };
        let listening = eventually("the server to listen", || {
            assert!(server.process.try_wait().unwrap().is_none(), "the server gave up: {}", server.log());
            server.logged("listening").pop()
        });
        let port = |listener: &str| listening[listener].as_str().unwrap().parse::<SocketAddr>().unwrap().port();
        server.address.set_port(port("http"));
        server.admin_address.set_port(port("admin"));
        server
    }

    /// Another server in the directory of this one, which has ended.
    pub fn successor(&self) -> Self {
        Self::launch(self.home.clone(), self.home.headgate("serve"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// The exit status, or `None` for a death by signal.
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the server to end", || self.process.try_wait().unwrap()).code()
    }

    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.wait()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The log lines so far whose message contains `part`.
    pub fn logged(&self, part: &str) -> Vec<Value> {
        let log = self.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["message"].as_str().unwrap().contains(part)).collect()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) -> Value {
        eventually(part, || self.logged(part).pop())
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Response {
        self.connect().exchange(post_request(path, "", &body.to_string()))
    }

    pub fn get(&self, path: &str) -> Response {
        self.connect().get(path)
    }

    /// Posts the check whose `limits` are one entry, or a list of them.
    pub fn ask(&self, operation: &str, limits: &Value) -> Response {
        let limits = if limits.is_array() { limits.clone() } else { json!([limits]) };
        self.post(&format!("/v1/{operation}"), json!({ "limits": limits }))
    }

    pub fn check(&self, limits: &Value) -> Response {
        self.ask("check", limits)
    }

    /// The status of `entry`, as it stands.
    pub fn peek(&self, entry: &Value) -> Value {
        self.ask("peek", entry).body["limits"][0].take()
    }

    /// Posts with an API key.
    pub fn post_as(&self, key: &str, path: &str, body: impl ToString) -> Response {
        self.connect().exchange(post_request(path, &bearer(key), &body.to_string()))
    }

    /// The admin token that the server generated.
    pub fn token(&self) -> String {
        fs::read_to_string(self.home.path("headgate-data/admin-token")).unwrap().trim().into()
    }

    /// Calls the admin listener, with its token.
    pub fn admin(&self, method: &str, path: &str, body: impl ToString) -> Response {
        Client::connect(self.admin_address).exchange(request(method, path, &bearer(&self.token()), &body.to_string()))
    }

    /// Gives the text and the id of a new key.
    #[track_caller]
    pub fn create_key(&self, body: Value) -> [String; 2] {
        let response = self.admin("POST", "/admin/keys", body);
        assert_eq!(response.status, 200, "{response:?}");
        ["key", "id"].map(|field| response.body[field].as_str().unwrap().into())
    }

    /// Runs a `tenant` or `key` command against this server.
    pub fn manage(&self, arguments: &str) -> Finished {
        self.home.run(&format!("{arguments} --url http://{}", self.admin_address))
    }

    /// Runs a command against this server.
    pub fn run(&self, arguments: &str) -> Finished {
        self.home.run(&format!("{arguments} --url http://{}", self.address))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
