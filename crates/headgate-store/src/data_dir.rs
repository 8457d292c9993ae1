use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::StoreError;

/// A directory that this process alone may keep its state in, for as long as the value lives.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    /// The operating system lifts the lock when the process ends, however it ends.
    _lock: File,
}

impl DataDir {
    /// Creates the directory if need be, and locks it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path).map_err(StoreError::file("create the data directory", path))?;
        let path = std::path::absolute(path).map_err(StoreError::file("resolve", path))?;
        let lock_path = path.join("lock");
        let lock = private_file().open(&lock_path).map_err(StoreError::file("open", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::DataDirInUse(path)),
            Err(TryLockError::Error(cause)) => Err(StoreError::file("lock", &lock_path)(cause)),
        }
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes new and renamed files survive a power cut.
    pub(crate) fn sync(&self) -> io::Result<()> {
        if cfg!(unix) { File::open(&self.path)?.sync_all() } else { Ok(()) }
    }
}

/// Opens for writing a file that, if it is new, only its owner can read.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}
