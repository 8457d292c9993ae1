//! Reading a data directory's journal files back, and setting damaged ones aside.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format::{BadHeader, HEADER_BYTES, Header, read_frames};
use crate::memory::Table;
use crate::{DataDir, StoreError};

/// The journal files that a data directory holds, oldest first.
pub(crate) struct Saved {
    pub(super) dir: Arc<DataDir>,
    /// Above that of every file found.
    pub(super) next_number: u64,
    files: Vec<(PathBuf, Header, File)>,
}

pub(super) fn file_path(dir: &DataDir, number: u64) -> PathBuf {
    dir.path().join(format!("counts-{number}"))
}

fn file_number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("counts-")?.parse().ok()
}

impl Saved {
    pub fn find(dir: Arc<DataDir>) -> Result<Self, StoreError> {
        let paths = fs::read_dir(dir.path()).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<PathBuf> = paths.map_err(StoreError::file("list", dir.path()))?;
        let mut numbered: Vec<_> = paths.into_iter().filter_map(|path| Some((file_number(&path)?, path))).collect();
        numbered.sort();
        let next_number = numbered.last().map_or(1, |(number, _)| number + 1);

        let mut files = Vec::new();
        for (_, path) in numbered {
            let mut bytes = Vec::new();
            let file = File::open(&path).map_err(StoreError::file("open", &path))?;
            (&file).take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(StoreError::file("read", &path))?;
            match Header::decode(&bytes) {
                Ok(header) => files.push((path, header, file)),
                Err(BadHeader::Damaged) => set_aside(&path, 0)?,
                Err(BadHeader::Newer(version)) => return Err(StoreError::NewerFormat { path, version }),
            }
        }
        Ok(Self { dir, next_number, files })
    }

    /// The header of the newest file.
    pub fn header(&self) -> Option<&Header> {
        self.files.last().map(|(_, header, _)| header)
    }

    /// Puts the saved entries into `table`, and gives the files that were sound.
    pub(super) fn load(&mut self, table: &Table) -> Result<Vec<PathBuf>, StoreError> {
        let Some(&newest) = self.header() else { return Ok(Vec::new()) };
        // Records come in table order, which would pile them up in a table that was still growing.
        table.reserve(newest.entries as usize);
        let mut sound = Vec::new();
        for (path, header, file) in std::mem::take(&mut self.files) {
            // A file with another secret was copied in from elsewhere, and its keys mean nothing here.
            let frames = match header.secret == newest.secret {
                true => read_frames(file, |record| table.restore(record)).map_err(StoreError::file("read", &path))?,
                false => 0,
            };
            match HEADER_BYTES as u64 + frames {
                length if length < header.flushed => set_aside(&path, length)?,
                _ => sound.push(path),
            }
        }
        Ok(sound)
    }
}

/// Renames a damaged file to a name that nothing reads or writes, and that no earlier one has.
fn set_aside(path: &Path, sound_bytes: u64) -> Result<(), StoreError> {
    let rename = || -> io::Result<PathBuf> {
        let mut names = (1..).map(|attempt| path.with_extension(format!("damaged-{attempt}")));
        let aside = names.find(|name| !name.exists()).expect("the names never end");
        fs::rename(path, &aside).map(|()| aside)
    };
    let aside = rename().map_err(StoreError::file("set aside the damaged file", path))?;
    tracing::error!(
        file = %path.display(),
        kept_as = %aside.display(),
        sound_bytes,
        "a file of saved counts is damaged and has been set aside; the counts after the damage start afresh"
    );
    Ok(())
}
