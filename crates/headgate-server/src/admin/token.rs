//! The admin token: `admin_token`, or else a file in the data directory that the first server to start writes.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use data_encoding::HEXLOWER;
use headgate_core::Invalid;
use headgate_store::random_bytes;
use tempfile::NamedTempFile;

use crate::config::{Secret, ServerSettings};

/// Where the token is, unless it is a setting.
pub fn file(server: &ServerSettings) -> Option<PathBuf> {
    server.admin_token.is_none().then(|| path(server))
}

/// The message of a mistake does not repeat the text.
pub fn parse(text: &str) -> Result<Secret, Invalid> {
    match text.trim() {
        "" => Err(Invalid::new("is empty")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Secret(token.into())),
        _ => {
            Err(Invalid::new("must be one word of ASCII letters, digits and punctuation, since it travels in a header"))
        }
    }
}

pub fn find(server: &ServerSettings) -> anyhow::Result<Secret> {
    if let Some(token) = &server.admin_token {
        return Ok(token.clone());
    }
    let path = path(server);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&text).with_context(|| path.display().to_string())
}

pub fn find_or_generate(server: &ServerSettings) -> anyhow::Result<Secret> {
    if let Some(path) = file(server).filter(|path| !path.exists()) {
        generate(&server.data_dir, &path)
            .with_context(|| format!("cannot write {}; set admin_token under [server], or data_dir", path.display()))?;
    }
    find(server)
}

fn path(server: &ServerSettings) -> PathBuf {
    server.data_dir.join("admin-token")
}

/// The file appears whole, with mode 0600, and replaces none. So replicas that start together all read the same token.
fn generate(directory: &Path, path: &Path) -> anyhow::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(directory)?;
    let mut draft = NamedTempFile::new_in(directory)?;
    writeln!(draft, "hga_{}", HEXLOWER.encode(&random_bytes::<32>()?))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(()),
    }
}
