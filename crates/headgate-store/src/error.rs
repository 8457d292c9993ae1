use std::io;
use std::path::{Path, PathBuf};

/// Why a store could not be opened, or could not answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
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
