//! Gives SQLite's errors their kinds.

use rusqlite::ErrorCode;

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
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => StoreErrorKind::Timeout,
            Some(ErrorCode::DiskFull) => StoreErrorKind::Full,
            _ => StoreErrorKind::Other,
        };
        Self(StoreError::new(error).with_kind(kind))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self(StoreError::new(error))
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
