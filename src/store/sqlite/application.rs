//! Keeps the application's statements from harming the connection that they share with the store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::error::{Error, Result};
use super::{connection, lock};
use crate::store::StoreErrorKind;

/// The settings that the store's own writes depend on.
const RESERVED_PRAGMAS: [&str; 10] = [
    "busy_timeout",
    "count_changes",
    "full_column_names",
    "fullfsync",
    "journal_size_limit",
    "locking_mode",
    "query_only",
    "secure_delete",
    "short_column_names",
    "wal_autocheckpoint",
];

/// Keeps the application from ending a transaction that the store has begun.
///
/// Otherwise a completion could commit without all of its effects, or effects without their
/// completion.
pub(super) struct Supervision {
    was_rolled_back: Arc<AtomicBool>,
}

impl Supervision {
    pub(super) fn start(connection: &mut Connection, caller: Weak<()>) -> Result<Self> {
        let was_rolled_back = Arc::new(AtomicBool::new(false));
        let flag = was_rolled_back.clone();
        connection.rollback_hook(Some(move || flag.store(true, Ordering::Relaxed)))?;
        // Returning true turns a commit into a rollback.
        connection.commit_hook(Some(|| true))?;
        connection::interrupt_when_gone(connection, caller)?;
        Ok(Self { was_rolled_back })
    }

    /// Returns an error if the transaction has ended, even if another has been begun in its place.
    pub(super) fn end(self, connection: &mut Connection) -> Result<()> {
        connection.rollback_hook(None::<fn()>)?;
        connection.commit_hook(None::<fn() -> bool>)?;
        connection.progress_handler(0, None::<fn() -> bool>)?;
        // `Connection::busy_timeout` replaces the handler.
        connection.busy_handler(Some(lock::wait))?;

        if self.was_rolled_back.load(Ordering::Relaxed) {
            let message = "the closure ended the store's transaction, so nothing was written";
            return Err(Error::new(StoreErrorKind::Other, message));
        }
        Ok(())
    }
}

/// Makes the connection ignore statements that would change one of the [`RESERVED_PRAGMAS`].
pub(super) fn protect_settings(connection: &mut Connection) -> Result<()> {
    Ok(connection.authorizer(Some(authorize))?)
}

fn authorize(context: AuthContext<'_>) -> Authorization {
    match context.action {
        AuthAction::Pragma {
            pragma_name,
            pragma_value: Some(_),
        } if RESERVED_PRAGMAS.contains(&&*pragma_name.to_lowercase()) => Authorization::Ignore,
        _ => Authorization::Allow,
    }
}
