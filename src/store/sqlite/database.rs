//! The writer thread's database, which outlasts failures of its connection and its files.

use std::path::PathBuf;
use std::time::Duration;

use super::error::{Error, Result};
use super::files::{self, Loss};
use super::session::{LONG_WAIT, Mode, SHORT_WAIT, Session};
use super::{connection, payloads};
use crate::store::{StoreError, StoreErrorKind};

/// The log is emptied after this long without a change, because it still holds erased payloads.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// A database file, which is opened again after a failure.
pub(super) struct Database {
    path: PathBuf,
    mode: Mode,
    session: Option<Session>,
}

impl Database {
    pub(super) fn open(path: PathBuf, mode: Mode) -> Result<Self> {
        connection::check_version()?;
        if mode == Mode::CreateOrMigrate {
            files::create(&path)?;
        }
        let session = Some(Session::open(&path, mode)?);
        Ok(Self {
            path,
            mode,
            session,
        })
    }

    /// Takes the write lock. Stops waiting for it once `is_wanted` returns false.
    pub(super) fn begin(&mut self, is_wanted: impl Fn() -> bool) -> Result<&mut Session> {
        self.check_files()?;
        let session = match self.session.take() {
            Some(session) if !session.is_spoiled => session,
            spoiled => {
                drop(spoiled);
                Session::open(&self.path, self.mode)?
            }
        };
        let session = self.session.insert(session);
        session.begin(is_wanted)?;
        Ok(session)
    }

    /// Returns an error unless the last commit is where a restart will find it.
    pub(super) fn confirm(&mut self) -> Result<()> {
        match self.check_files()? {
            None | Some(Loss::Log) => Ok(()),
            Some(_) => Err(Error::new(
                StoreErrorKind::Unavailable,
                "the database's -shm file has been deleted or replaced",
            )),
        }
    }

    /// Tries to remove the cause of a write's error. Returns whether the write is worth repeating.
    pub(super) fn remedy(&mut self, error: &Error) -> bool {
        match error.kind() {
            StoreErrorKind::Damaged => {
                let session = self.begin(|| true);
                let result = session.and_then(|session| session.run(|tx| payloads::set_aside(tx)));
                result.is_ok()
            }
            StoreErrorKind::Full => self.empty_log(SHORT_WAIT).is_ok(),
            _ => false,
        }
    }

    /// Makes the next write use a new connection, which notices if the file has been repaired,
    /// restored or migrated.
    pub(super) fn reconnect_later(&mut self) {
        if let Some(session) = &mut self.session {
            session.is_spoiled = true;
        }
    }

    /// Does the upkeep that no write asks for. What fails is tried again by the next call.
    pub(super) fn maintain(&mut self) {
        let _ = self.check_files();
        if self.idle_time().is_some_and(|idle| idle >= IDLE_AFTER) {
            let _ = self.empty_log(Duration::ZERO);
        }
    }

    /// Leaves everything in the database file. SQLite does that only for the last connection.
    pub(super) fn close(mut self) {
        // This logs a lost file itself, and saves what it can.
        let _ = self.check_files();
        if self.idle_time().is_some()
            && let Err(error) = self.empty_log(LONG_WAIT)
        {
            let error = StoreError::from(error);
            tracing::warn!(%error, "the latest commits are only in the database's -wal file");
        }
    }

    /// Returns the time since the last change, unless the log has been emptied since then.
    fn idle_time(&self) -> Option<Duration> {
        Some(self.session.as_ref()?.changed_at?.elapsed())
    }

    fn empty_log(&mut self, patience: Duration) -> Result<()> {
        self.check_files()?;
        match &mut self.session {
            Some(session) => session.empty_log(patience),
            None => Ok(()),
        }
    }

    /// Closes the connection if it has lost one of its files, and returns which.
    ///
    /// Returns an error if commits may have been lost with it.
    fn check_files(&mut self) -> Result<Option<Loss>> {
        let Some(session) = &mut self.session else {
            return Ok(None);
        };
        let Some(loss) = session.files.loss() else {
            return Ok(None);
        };
        // The files at those paths belong to somebody else.
        connection::leave_files_on_close(&session.connection)?;

        let rescued = match loss {
            Loss::Database => session.rescue_moved_database(),
            Loss::Log => session.rescue_log(),
            Loss::Index => Ok(()),
        };
        // Only this connection has both the log and the database, so it stays open to try again.
        if let Err(error) = &rescued
            && (error.is_busy() || error.kind() == StoreErrorKind::Full)
        {
            return Err(error.clone());
        }
        tracing::error!(
            path = %self.path.display(),
            "a file of the SQLite database was moved, deleted or replaced while it was in use"
        );
        self.session = None;
        rescued?;
        if loss == Loss::Database {
            let message = "the database file has been moved or deleted";
            return Err(Error::new(StoreErrorKind::Other, message));
        }
        Ok(Some(loss))
    }
}
