//! The error that every store returns.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::error::{BoxError, one_line};

/// A call to a store failed. Use [`kind`](Self::kind) to find out why.
///
/// The error displays as one line that includes its causes. [`Error::source`] returns the database
/// driver's error, if there is one.
///
/// ```
/// use tower_webhook::BoxError;
/// use tower_webhook::store::{StoreError, StoreErrorKind};
///
/// fn was_taken_over(error: &BoxError) -> bool {
///     let kind = error.downcast_ref().map(StoreError::kind);
///     kind == Some(StoreErrorKind::TakenOver)
/// }
/// ```
#[derive(Debug, Clone)]
pub struct StoreError {
    kind: StoreErrorKind,
    /// What was being done, such as "cannot open webhooks.db".
    context: Option<Box<str>>,
    /// Shared, because one failure can answer every call in a batch.
    cause: Arc<dyn Error + Send + Sync>,
}

/// Why a call to a store failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// Another worker has taken the delivery over, or it is completed already. Nothing was written.
    TakenOver,
    /// The inbox has reached its limit, or the store has no room left, so the delivery was not stored.
    Full,
    /// The store did not answer in time. The change may or may not have been made.
    Timeout,
    /// The store could not be reached, dropped the connection or has become read-only. The change
    /// may or may not have been made. An inbox retries an accept after this and after a timeout.
    Unavailable,
    /// The stored data that the call needed is damaged.
    Damaged,
    /// A newer version of this crate has migrated the database. Upgrade this program.
    NewerSchema,
    /// Any other failure. The change may or may not have been made.
    Other,
}

impl StoreError {
    /// Wraps a driver's error or a message, with the kind [`StoreErrorKind::Other`]. A `StoreError`
    /// is returned as it is.
    ///
    /// The text appears in logs. It is never sent to a webhook's sender.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast::<Self>() {
            Ok(error) => *error,
            Err(cause) => Self {
                kind: StoreErrorKind::Other,
                context: None,
                cause: cause.into(),
            },
        }
    }

    /// Sets the error's kind. Use this when you implement a store.
    #[must_use]
    pub fn with_kind(mut self, kind: StoreErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Returns why the call failed.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Returns the wrapped error, for downcasting.
    pub fn get_ref(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// An error that has no source.
    pub(crate) fn message(text: impl Into<String>) -> Self {
        Self::new(Message(text.into()))
    }

    /// The inbox's backlog has reached its limit.
    pub(crate) fn full() -> Self {
        Self::message("the inbox is full, so the delivery was not stored")
            .with_kind(StoreErrorKind::Full)
    }

    /// A handler has tried to complete its delivery with a ticket that is not valid.
    pub(crate) fn taken_over() -> Self {
        Self::message("the delivery is completed already, or another worker has taken it over")
            .with_kind(StoreErrorKind::TakenOver)
    }

    /// Says what was being done, and keeps the kind and the source.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        let context = match &self.context {
            Some(inner) => format!("{context}: {inner}"),
            None => context.to_string(),
        };
        self.context = Some(crate::error::printable(&context, crate::error::LONGEST_LINE).into());
        self
    }

    /// Logs the error as an outage.
    pub(crate) fn report(&self) {
        crate::telemetry::outage("the store failed", &self.to_string());
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(context) = &self.context {
            write!(f, "{context}: ")?;
        }
        // Drivers keep the useful part in a source, behind a text such as "db error".
        f.write_str(&one_line(&*self.cause))
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if self.cause.is::<Message>() {
            return None;
        }
        Some(&*self.cause)
    }
}

#[derive(Debug)]
struct Message(String);

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Message {}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn context_and_wrapping_keep_the_kind_and_the_source() {
        let error = StoreError::new(io::Error::other("disk\ngone"))
            .with_kind(StoreErrorKind::Timeout)
            .context("cannot open a.db");
        let error = StoreError::new(BoxError::from(error));

        assert_eq!(error.kind(), StoreErrorKind::Timeout);
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(error.to_string(), r"cannot open a.db: disk\ngone");
        assert_eq!(one_line(&error), error.to_string());
    }
}
