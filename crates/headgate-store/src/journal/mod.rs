//! Keeps a memory store in its data directory.
//!
//! Every second, the entries that have changed are appended to the newest file. When that file has grown well past what
//! is live, a new one is started, and each pass also copies some shards into it whole. The older files are deleted once
//! it has them all. So no pass takes long, and at every moment the files, read in order, hold the last pass.

mod format;
mod load;

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use format::Record;
use headgate_core::Secret;
pub(crate) use load::Saved;

use self::format::{Frame, HEADER_BYTES, Header};
use crate::data_dir::private_file;
use crate::memory::Table;
use crate::{DataDir, StoreError};

pub(crate) const INTERVAL: Duration = Duration::from_secs(1);
/// Damage costs the frame that it is in and those after, so frames are kept small.
const FRAME_BYTES: usize = 64 << 10;
/// How much of the store one pass copies into a new file.
const COPIED_BYTES_PER_PASS: u64 = 32 << 20;
/// A smaller file is not worth replacing.
const SMALL_FILE_BYTES: u64 = 4 << 20;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Journal {
    dir: Arc<DataDir>,
    table: Arc<Table>,
    secret: Secret,
    next_number: u64,
    current: Option<Current>,
    /// Files that are needed until the current one has every shard.
    older: Vec<PathBuf>,
    /// Records that have left the table and not reached the file. A failed write leaves them here for the next pass.
    unwritten: Frame,
    /// When the present run of failures was last logged.
    warned_at: Option<Instant>,
}

struct Current {
    path: PathBuf,
    file: File,
    length: u64,
    /// What the file's header says.
    header: Header,
    /// How many shards, from the first, the file has whole.
    copied_shards: usize,
}

impl Journal {
    /// Loads what was saved into `table`, and starts a new file.
    pub fn resume(mut saved: Saved, table: Arc<Table>, secret: Secret) -> Result<Self, StoreError> {
        let older = saved.load(&table)?;
        let Saved { dir, next_number, .. } = saved;
        let mut journal = Self {
            dir,
            table,
            secret,
            next_number,
            current: None,
            older,
            unwritten: Frame::default(),
            warned_at: None,
        };
        match journal.save(COPIED_BYTES_PER_PASS) {
            // Space may come free while we run. Anything else is a mistake in the set-up.
            Err(error) if !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                return Err(journal.failure(error));
            }
            result => journal.report(result),
        }
        Ok(journal)
    }

    pub fn tick(&mut self) {
        let result = self.save(COPIED_BYTES_PER_PASS);
        self.report(result);
    }

    pub fn close(mut self) -> Result<(), StoreError> {
        let saved =
            self.save(0).and_then(|()| self.current.as_ref().map_or(Ok(()), |current| current.file.sync_data()));
        saved.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: io::Error) -> StoreError {
        StoreError::file("save counts in", self.dir.path())(error)
    }

    fn report(&mut self, result: io::Result<()>) {
        let dir = self.dir.path().display();
        match result {
            Ok(()) if self.warned_at.take().is_some() => tracing::info!(%dir, "counts are being saved again"),
            Err(error) if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) => {
                tracing::error!(%dir, %error, "cannot save counts; decisions go on, and saving is tried every second");
                self.warned_at = Some(Instant::now());
            }
            _ => {}
        }
    }

    /// Writes every change, and copies shards whole until about `copy_bytes` have been written.
    fn save(&mut self, copy_bytes: u64) -> io::Result<()> {
        let stats = self.table.stats();
        let shard_count = self.table.shard_count();
        let is_bloated = |current: &Current| {
            current.copied_shards == shard_count && current.length > SMALL_FILE_BYTES + 3 * stats.bytes as u64
        };
        let header = Header {
            secret: self.secret,
            flushed: HEADER_BYTES as u64,
            entries: stats.keys as u64,
            moment: self.table.timeline.moment(),
        };
        let current = match &mut self.current {
            Some(current) if copy_bytes == 0 || !is_bloated(current) => current,
            slot => {
                let new = Current::create(&self.dir, self.next_number, header)?;
                self.next_number += 1;
                self.older.extend(slot.take().map(|old| old.path));
                slot.insert(new)
            }
        };

        current.append(&mut self.unwritten)?;
        let mut copied_bytes = 0;
        for index in 0..shard_count {
            let is_copied = index == current.copied_shards && copied_bytes < copy_bytes;
            let before = self.unwritten.len();
            self.table.take_records(index, is_copied, |record| self.unwritten.push(&record));
            if is_copied {
                current.copied_shards += 1;
                copied_bytes += (self.unwritten.len() - before) as u64;
            }
            if self.unwritten.len() >= FRAME_BYTES || index + 1 == shard_count {
                current.append(&mut self.unwritten)?;
            }
        }

        if let Err(error) = current.flush(Header { moment: self.table.timeline.moment(), ..header }) {
            // After a failed flush nobody knows what the disk holds, so the next pass starts over in a new file.
            self.older.extend(self.current.take().map(|failed| failed.path));
            return Err(error);
        }
        // Oldest first, so that what is left after a kill still reads in order.
        while let Some(path) = self.older.first().filter(|_| current.copied_shards == shard_count) {
            fs::remove_file(path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
            self.older.remove(0);
        }
        Ok(())
    }
}

impl Current {
    /// The file gets its name only once it has a header.
    fn create(dir: &DataDir, number: u64, header: Header) -> io::Result<Self> {
        let (draft, path) = (dir.path().join("counts-draft"), load::file_path(dir, number));
        let mut file = private_file().truncate(true).open(&draft)?;
        file.write_all(&header.encode())?;
        file.sync_data()?;
        fs::rename(&draft, &path)?;
        dir.sync()?;
        Ok(Self { path, file, length: header.flushed, header, copied_shards: 0 })
    }

    /// Empties `frame` into the file. After a failure, the next call writes over whatever part of it got there.
    fn append(&mut self, frame: &mut Frame) -> io::Result<()> {
        if frame.len() > 0 {
            self.write_at(self.length, frame.sealed())?;
            self.length += std::mem::take(frame).len() as u64;
        }
        Ok(())
    }

    /// Puts the frames on the disk, and only then lets the header say so. An idle store writes nothing.
    fn flush(&mut self, header: Header) -> io::Result<()> {
        if self.length != self.header.flushed || header.moment.unix_offset != self.header.moment.unix_offset {
            self.file.sync_data()?;
            self.header = Header { flushed: self.length, ..header };
            self.write_at(0, &self.header.encode())?;
        }
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(position))?;
        (&self.file).write_all(bytes)
    }
}
