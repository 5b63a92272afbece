//! Gives SQLite's errors their kinds.

use std::io;

use rusqlite::{ErrorCode, ffi};

use crate::store::{StoreError, StoreErrorKind};

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`StoreError`] that `?` can make from a [`rusqlite::Error`]. Implementing that conversion on
/// `StoreError` itself would make it public.
#[derive(Debug, Clone)]
pub(super) struct Error(StoreError);

impl Error {
    pub(super) fn new(kind: StoreErrorKind, message: impl Into<String>) -> Self {
        Self(StoreError::message(message).with_kind(kind))
    }

    /// Converts the error of a statement that reads or writes payloads.
    ///
    /// Only these errors have the kind `Damaged`, because that kind makes a dead letter.
    pub(super) fn from_payloads(error: rusqlite::Error) -> Self {
        if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) {
            return Self(StoreError::new(error).with_kind(StoreErrorKind::Damaged));
        }
        error.into()
    }

    pub(super) fn context(self, context: &str) -> Self {
        Self(self.0.context(context))
    }

    /// Whether SQLite has found something other than a valid database.
    pub(super) fn is_malformed(&self) -> bool {
        let cause = self.0.get_ref().downcast_ref();
        matches!(
            cause.and_then(rusqlite::Error::sqlite_error_code),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
    }

    pub(super) fn kind(&self) -> StoreErrorKind {
        self.0.kind()
    }

    /// Whether another connection held a lock for longer than this one would wait.
    pub(super) fn is_busy(&self) -> bool {
        self.kind() == StoreErrorKind::Timeout
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        // SQLite calls this a "disk I/O error". It is the first write that opening makes.
        if let Some(failure) = error.sqlite_error()
            && i32::from(failure.extended_code) == ffi::SQLITE_IOERR_SHMSIZE
        {
            let error = Self(StoreError::new(error).with_kind(StoreErrorKind::Full));
            return error.context("the disk is too full for the database's -shm file");
        }
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => StoreErrorKind::Timeout,
            Some(ErrorCode::DiskFull) => StoreErrorKind::Full,
            _ => StoreErrorKind::Other,
        };
        Self(StoreError::new(error).with_kind(kind))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull => StoreErrorKind::Full,
            _ => StoreErrorKind::Other,
        };
        Self(StoreError::new(error).with_kind(kind))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        error.0
    }
}
