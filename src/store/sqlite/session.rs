//! One connection for writing, and its transactions.

use std::io;
use std::path::Path;
use std::sync::Weak;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::application::{self, Supervision};
use super::disk::{self, Budget};
use super::error::{Error, Result};
use super::files::{self, OpenFiles, Paths};
use super::transaction::Transaction;
use super::{clock, connection, lock, migration, schema};
use crate::error::BoxError;
use crate::store::sql::not_migrated;
use crate::store::{STORE_TIMEOUT, StoreError, StoreErrorKind};

/// How long to wait for a lock while other writes may be waiting too.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(50);

/// How long to wait for other connections when the log must be emptied.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(2);

/// A wait for the write lock is logged after this long. The caller's own deadline may end the wait,
/// and its error cannot name the cause.
const LOG_WAIT_AFTER: Duration = Duration::from_secs(3);

const LOCK_IS_HELD: &str = "another connection holds the SQLite database's write lock";

/// How long opening may spend on moving the history of format 1. Workers move the rest.
const MOVE_HISTORY_FOR: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) files: OpenFiles,
    is_migrating: bool,
    /// The time of the last commit that checked for a jump of the clock.
    clock: clock::Reading,
    /// Whether the connection must be replaced before the next transaction.
    pub(super) is_spoiled: bool,
    /// When the connection last changed something, unless it has emptied the log since then.
    pub(super) changed_at: Option<Instant>,
}

/// What to do about a file that is missing or has an older format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    CreateOrMigrate,
    Refuse,
}

impl Session {
    pub(super) fn open(path: &Path, mode: Mode) -> Result<Self> {
        files::check_for_orphaned_log(path)?;
        let paths = Paths::of(path)?;
        let has_log = paths.log_size() > 0;
        match Self::connect(paths, mode) {
            Err(error) if has_log && error.is_malformed() => Err(error.context(
                "if it is a restored backup, delete the stale -wal and -shm files beside it and \
                 restore it again",
            )),
            result => result,
        }
    }

    fn connect(paths: Paths, mode: Mode) -> Result<Self> {
        let mut connection = connection::open(&paths)?;
        let format = match schema::format(&connection) {
            Ok(format) if format < schema::FORMAT && mode == Mode::Refuse => {
                Err(not_migrated(format).into())
            }
            format => format,
        };
        if format.is_err() && paths.log_size() > 0 {
            // A database that is refused stays exactly as it was.
            connection::leave_files_on_close(&connection)?;
        }
        let needs_upgrade = format? < schema::FORMAT;

        connection::configure_for_writing(&connection)?;
        if needs_upgrade {
            schema::upgrade(&mut connection)?;
        }
        application::protect_settings(&mut connection)?;
        let mut session = Self {
            is_migrating: migration::is_unfinished(&connection)?,
            connection,
            files: OpenFiles::new(paths)?,
            clock: clock::Reading::now(),
            is_spoiled: false,
            // A process that was killed may have left erased payloads in the log.
            changed_at: (mode == Mode::CreateOrMigrate).then(Instant::now),
        };
        session.migrate()?;
        Ok(session)
    }

    pub(super) fn begin(&mut self, is_wanted: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        let mut is_logged = false;
        loop {
            match lock::with_patience(SHORT_WAIT, || self.execute("BEGIN IMMEDIATE")) {
                Ok(()) => return Ok(()),
                Err(error) if !error.is_busy() => {
                    self.is_spoiled = true;
                    return Err(error);
                }
                Err(error) if !is_wanted() || started.elapsed() >= STORE_TIMEOUT => {
                    return Err(error.context(LOCK_IS_HELD));
                }
                Err(_) if !is_logged && started.elapsed() >= LOG_WAIT_AFTER => {
                    tracing::warn!(
                        path = %self.files.paths.database.display(),
                        "writes are waiting, because {LOCK_IS_HELD}"
                    );
                    is_logged = true;
                }
                Err(_) => {}
            }
        }
    }

    /// Runs `work` in the transaction that has been begun, and commits it if `work` succeeds.
    pub(super) fn run<T>(
        &mut self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let changes_before = self.connection.total_changes();
        let now = clock::Reading::now();
        let result = self.transaction(now).and_then(|mut tx| work(&mut tx));
        let has_changes = self.connection.total_changes() != changes_before;
        let ended = self.end(result.is_ok(), has_changes);
        let output = result?;
        ended?;
        self.clock = now;
        Ok(output)
    }

    /// Like [`run`](Self::run), for work that includes the application's statements. Those are
    /// interrupted once `caller` is gone.
    pub(super) fn run_supervised<T>(
        &mut self,
        caller: Weak<()>,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let result = self.supervise(caller, work);
        let ended = self.end(result.is_ok(), true);
        let output = result?;
        ended.map_err(StoreError::from)?;
        Ok(output)
    }

    pub(super) fn empty_log(&mut self, patience: Duration) -> Result<()> {
        if self.files.log_size() > 0 {
            connection::empty_log(&self.connection, patience)?;
        }
        self.changed_at = None;
        Ok(())
    }

    /// Copies a log that has lost its path to the database.
    pub(super) fn rescue_log(&mut self) -> Result<()> {
        connection::empty_log(&self.connection, LONG_WAIT)?;
        // If an older copy has taken the path, SQLite would apply it to the newer database. And
        // without a log, no store reconnects until all the others have noticed the loss too.
        match std::fs::remove_file(&self.files.paths.log) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Copies the log to a database that has been moved, since the log has not moved with it.
    ///
    /// Does nothing if another file has taken the database's path: the log may be that file's.
    pub(super) fn rescue_moved_database(&mut self) -> Result<()> {
        if self.files.paths.database.exists() {
            return Ok(());
        }
        self.empty_log(LONG_WAIT)
    }

    /// Moves all the unfinished deliveries of format 1, and the start of its history.
    fn migrate(&mut self) -> Result<()> {
        while self.migrate_step(migration::move_queue)? {}
        let started = Instant::now();
        while started.elapsed() < MOVE_HISTORY_FOR && self.migrate_step(migration::move_history)? {}
        Ok(())
    }

    /// Returns whether there is more for `step` to do.
    fn migrate_step(&mut self, step: fn(&Transaction<'_>) -> Result<bool>) -> Result<bool> {
        if !self.is_migrating {
            return Ok(false);
        }
        std::thread::sleep(lock::TURN_FOR_OTHERS);
        self.begin(|| true)?;
        self.run(|tx| step(tx))
    }

    fn transaction(&mut self, now: clock::Reading) -> Result<Transaction<'_>> {
        // Another process may have finished the migration.
        self.is_migrating = self.is_migrating && migration::is_unfinished(&self.connection)?;
        let mut tx = Transaction::new(&self.connection, &self.files.paths);
        tx.is_migrating = self.is_migrating;
        tx.budget = Budget::measure(&self.files);
        clock::extend_leases(&tx, self.clock, now)?;
        Ok(tx)
    }

    fn supervise<T>(
        &mut self,
        caller: Weak<()>,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let supervision =
            Supervision::start(&mut self.connection, caller).map_err(StoreError::from)?;
        let result = work(&Transaction::new(&self.connection, &self.files.paths));
        let ended = supervision.end(&mut self.connection);
        let output = result?;
        ended.map_err(StoreError::from)?;
        Ok(output)
    }

    /// Commits or rolls back the transaction.
    fn end(&mut self, should_commit: bool, has_changes: bool) -> Result<()> {
        let result = if should_commit {
            self.execute("COMMIT")
        } else {
            Ok(())
        };
        if !self.connection.is_autocommit() && self.execute("ROLLBACK").is_err() {
            self.is_spoiled = true;
        }
        if !has_changes {
            return result;
        }

        self.changed_at = Some(Instant::now());
        if self.files.log_lacks_header() {
            connection::leave_files_on_close(&self.connection)?;
            self.is_spoiled = true;
            self.changed_at = None;
            let message = "the database's -wal file has been truncated";
            return Err(Error::new(StoreErrorKind::Unavailable, message));
        }
        if disk::is_log_crowding(&self.files) && self.files.loss().is_none() {
            // If a reader is in the way, the next transaction tries again.
            let _ = self.empty_log(SHORT_WAIT);
        }
        result
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}
