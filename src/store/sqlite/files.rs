//! The three files of a database in WAL mode.
//!
//! SQLite goes on committing to a file that has been deleted or replaced, where no restart can find
//! the commits. So the store checks the files itself.
//!
//! Only SQLite may open the database or the `-shm` file: closing any descriptor for one of them
//! drops all of the process's locks on it.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The paths of a database's files.
pub(super) struct Paths {
    pub(super) database: PathBuf,
    /// The write-ahead log. It holds the commits that have not been copied to the database yet.
    pub(super) log: PathBuf,
    /// The log's index, which connections share. SQLite can rebuild it from the log.
    index: PathBuf,
}

impl Paths {
    /// Returns an error if the database does not exist.
    pub(super) fn of(database: &Path) -> io::Result<Self> {
        // SQLite keeps the other files beside the target of a symbolic link.
        let target = database.canonicalize()?;
        Ok(Self {
            database: database.to_owned(),
            log: beside(&target, "-wal"),
            index: beside(&target, "-shm"),
        })
    }

    pub(super) fn has_log_and_index(&self) -> bool {
        self.log.exists() && self.index.exists()
    }

    /// Returns 0 if there is no log.
    pub(super) fn log_size(&self) -> u64 {
        size_of_file(&self.log)
    }
}

/// The files that a connection has open.
pub(super) struct OpenFiles {
    pub(super) paths: Paths,
    log: File,
    database_id: FileId,
    log_id: FileId,
    index_id: FileId,
}

/// What has happened to a connection's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    /// The database has been moved, deleted or replaced.
    Database,
    /// The log has been deleted or replaced, but the connection can still save what it held.
    Log,
    /// The index has been deleted or replaced. Connections that have opened the database since then
    /// are invisible to this one, so it must not write to any file again.
    Index,
}

impl OpenFiles {
    /// Call this once the connection has read from the database.
    pub(super) fn new(paths: Paths) -> io::Result<Self> {
        Ok(Self {
            log: File::open(&paths.log)?,
            database_id: FileId::of(&paths.database)?,
            log_id: FileId::of(&paths.log)?,
            index_id: FileId::of(&paths.index)?,
            paths,
        })
    }

    pub(super) fn loss(&self) -> Option<Loss> {
        if !self.database_id.is_at(&self.paths.database) {
            return Some(Loss::Database);
        }
        let has_log = self.log_id.is_at(&self.paths.log);
        let has_index = self.index_id.is_at(&self.paths.index);
        match (has_log, has_index) {
            (true, true) => None,
            (false, true) => Some(Loss::Log),
            // Nobody else can have written, or there would be a new log with something in it.
            (false, false) if self.paths.log_size() == 0 => Some(Loss::Log),
            (_, false) => Some(Loss::Index),
        }
    }

    pub(super) fn log_size(&self) -> u64 {
        self.log.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Whether the log starts with a hole. That happens when it is truncated behind SQLite's back
    /// and SQLite then appends to it. After a crash, SQLite would ignore such a log.
    pub(super) fn log_lacks_header(&self) -> bool {
        let mut log = &self.log;
        let mut magic = [0; 4];
        let read = log.rewind().and_then(|()| log.read_exact(&mut magic));
        read.is_ok() && magic == [0; 4]
    }
}

/// Creates an empty file that only its owner can read, unless the file exists. SQLite gives the log
/// and the index the same mode.
pub(super) fn create(database: &Path) -> io::Result<()> {
    check_for_orphaned_log(database)?;
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    #[cfg(unix)]
    options.mode(0o600);
    match options.open(database) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Returns an error if there is a log, but the database is missing or empty.
///
/// SQLite would take the database for a new one, and delete the log.
pub(super) fn check_for_orphaned_log(database: &Path) -> io::Result<()> {
    let target = database.canonicalize();
    let log = beside(target.as_deref().unwrap_or(database), "-wal");
    // In this order, because another process that creates the database writes to the log last.
    if size_of_file(&log) > 0 && size_of_file(database) == 0 {
        return Err(io::Error::other(
            "the database is missing or empty, but its -wal file is there and may hold \
             acknowledged deliveries; put the database back, or delete the -wal file to start anew",
        ));
    }
    Ok(())
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Returns 0 if there is no such file.
fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// Tells a file from another that has taken its path.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId(u64);

impl FileId {
    #[cfg(unix)]
    fn of(path: &Path) -> io::Result<Self> {
        Ok(Self(path.metadata()?.ino()))
    }

    /// On other systems, a file that SQLite has open cannot be replaced.
    #[cfg(not(unix))]
    fn of(_path: &Path) -> io::Result<Self> {
        Ok(Self(0))
    }

    fn is_at(self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|id| id == self)
    }
}
