//! A server process that cannot outlive the test that started it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Starts the server, prints its id, and kills it once standard input closes, which it does however the test ends.
const WATCHDOG: &str = r#"
log=$1; shift
"$@" </dev/null >>"$log" 2>&1 &
server=$!
echo $server
read -r _
kill -STOP $server
kill -KILL $(cat /proc/$server/task/*/children) $server
wait $server
"#;

/// A running server. Dropping it kills the server and its children.
#[derive(Debug)]
pub struct Process {
    watchdog: Child,
    id: u32,
}

impl Process {
    /// Runs `command`, a program and its arguments, which must stay in the foreground. Its output is added to `log`.
    pub fn start(command: &[&str], log: &Path) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", WATCHDOG, "watchdog"]).arg(log).args(command);
        // In a group of its own, so that an interrupt at the terminal leaves it to clean up.
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        let mut watchdog = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut id = String::new();
        BufReader::new(watchdog.stdout.take().unwrap()).read_line(&mut id).unwrap();
        Self { watchdog, id: id.trim().parse().unwrap() }
    }

    /// The server's process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Whether the server has not ended. One that has stays a zombie until this is dropped.
    pub fn is_running(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/status", self.id)).is_ok_and(|status| !status.contains("(zombie)"))
    }

    /// Sends `signal`, such as `STOP` or `CONT`, to the server and then to its children.
    pub fn signal(&self, signal: &str) {
        let send = |ids: &str| Command::new("sh").arg("-c").arg(format!("kill -{signal} {ids}")).output().unwrap();
        send(&self.id.to_string());
        send(&fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id)).unwrap_or_default());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.watchdog.wait();
    }
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).unwrap().port()
}

/// Polls `condition`, and panics with `what` and the text of `log` if it has not held within a minute.
pub fn wait_until(what: &str, log: &Path, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        let is_late = started.elapsed() > Duration::from_secs(60);
        assert!(!is_late, "gave up waiting for {what}:\n{}", fs::read_to_string(log).unwrap_or_default());
        std::thread::sleep(Duration::from_millis(20));
    }
}
