use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::shared::backend::Failure;

/// Why a store could not be opened, or could not answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The store's URL is wrong. The message never shows a password.
    #[error("store: {0}")]
    Url(String),
    /// The database cannot be reached or used, for this cause. What was asked may have taken effect.
    #[error("the store is unavailable: {0}")]
    Unavailable(Arc<str>),
    /// The database is working, but did not get to the request in time. A check is refused instead.
    #[error("the store is busy")]
    Busy,
    /// The limiter was built for a connection pool that has not been supplied yet.
    #[error("the store has no connection pool yet")]
    NoPool,
    /// Another process has the data directory open.
    #[error("the data directory {} is in use by another Headgate; stop it, or give this one its own data_dir", .0.display())]
    DataDirInUse(PathBuf),
    /// A later release wrote the file, and this one would lose what it does not understand.
    #[error("{} has format version {version}, which a later release of Headgate wrote; upgrade, or move it away", path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: String,
        /// Why it failed.
        cause: io::Error,
    },
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy | Failure::Unfinished => Self::Busy,
            Failure::Unavailable(cause) => Self::Unavailable(cause),
            Failure::NoPool => Self::NoPool,
        }
    }
}

impl StoreError {
    /// For `map_err`: the failure to `verb` the file at `path`.
    pub(crate) fn file(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action: format!("{verb} {}", path.display()), cause }
    }

    /// For `map_err`: the failure to do `action`.
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action: action.into(), cause }
    }
}
