//! A working directory, and commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_headgate");

pub struct Home(TempDir);

/// A command that has run.
#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    /// An empty `config` means no file.
    pub fn new(config: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        if !config.is_empty() {
            home.configure(config);
        }
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn configure(&self, config: impl AsRef<[u8]>) {
        fs::write(self.path("headgate.toml"), config).unwrap();
    }

    /// `program`, with `headgate` on its path and none of the developer's own settings. A server that it starts
    /// takes a free port for its admin listener.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear().env("PATH", path).env("HEADGATE_SERVER__ADMIN", "127.0.0.1:0");
        command
    }

    pub fn headgate(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.headgate(arguments))
    }
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code().expect("it should not die of a signal"), stdout, stderr }
    }

    #[track_caller]
    pub fn assert_error(&self, message: &str) {
        assert_eq!(self.code, 2, "{self:?}");
        super::assert_contains(&self.stderr, message);
    }
}
