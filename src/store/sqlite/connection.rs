//! Opens and configures connections.

use std::path::Path;
use std::sync::Weak;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::error::{Error, Result};
use super::files::Paths;
use super::lock;
use crate::store::StoreErrorKind;

/// Enough for all of the store's statements and some of the application's.
const CACHED_STATEMENTS: usize = 96;

/// How many of SQLite's instructions run between two checks that the caller is still waiting.
const INSTRUCTIONS_PER_CHECK: i32 = 10_000;

/// Opens a connection to an existing database, and changes nothing in it.
pub(super) fn open(paths: &Paths) -> Result<Connection> {
    wait_for_stale_connections(paths)?;
    open_unchecked(&paths.database)
}

/// Returns an error if the SQLite in this program can lose commits.
///
/// Cargo.toml asks for a rusqlite that bundles a good version, but a build can link the system's.
pub(super) fn check_version() -> Result<()> {
    if !has_wal_reset_bug(rusqlite::version_number()) {
        return Ok(());
    }
    let message = format!(
        "this program is linked with SQLite {}, whose WAL-reset bug can lose commits; link \
         version 3.51.3 or later, or use the one that rusqlite bundles",
        rusqlite::version()
    );
    Err(Error::new(StoreErrorKind::Other, message))
}

/// Makes a connection's commits durable, and puts the database in WAL mode.
pub(super) fn configure_for_writing(connection: &Connection) -> Result<()> {
    // When two processes switch a new file to WAL mode at once, SQLite skips the busy handler.
    let mode: String = lock::retry(|| {
        Ok(connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?)
    })?;
    if mode != "wal" {
        let message = "this file system does not support SQLite's write-ahead log";
        return Err(Error::new(StoreErrorKind::Other, message));
    }
    connection.execute_batch(include_str!("sql/settings.sql"))?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Without this, SQLite plans some statements again for each value that is bound to them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

/// Interrupts the connection's statements once `caller` has been dropped.
pub(super) fn interrupt_when_gone(connection: &mut Connection, caller: Weak<()>) -> Result<()> {
    let is_gone = move || caller.strong_count() == 0;
    Ok(connection.progress_handler(INSTRUCTIONS_PER_CHECK, Some(is_gone))?)
}

/// Copies the log to the database and truncates it.
///
/// Returns a busy error if other connections are still using the log after `patience`.
pub(super) fn empty_log(connection: &Connection, patience: Duration) -> Result<()> {
    let is_blocked: bool = lock::with_patience(patience, || {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
    })?;
    if is_blocked {
        let message = "another connection is using the write-ahead log";
        return Err(Error::new(StoreErrorKind::Timeout, message));
    }
    Ok(())
}

/// Keeps SQLite from copying and deleting the log when this connection is the last to close.
pub(super) fn leave_files_on_close(connection: &Connection) -> Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(())
}

fn open_unchecked(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[allow(unused_mut, reason = "newer versions of rusqlite need it")]
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(lock::wait))?;
    Ok(connection)
}

/// Waits until no connection is using a log or an index that has been deleted.
///
/// A new connection would create new ones. The two would then write to one database without seeing
/// each other's locks, and corrupt it.
fn wait_for_stale_connections(paths: &Paths) -> Result<()> {
    let waited = lock::retry(|| {
        if paths.has_log_and_index() {
            return Ok(());
        }
        // In this mode, reading a database in WAL mode fails if anybody else has it open.
        let probe = open_unchecked(&paths.database)?;
        leave_files_on_close(&probe)?;
        probe.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(probe.query_row("PRAGMA schema_version", [], |_| Ok(()))?)
    });
    match waited {
        Err(error) if error.is_busy() => Err(Error::new(
            StoreErrorKind::Unavailable,
            "another connection has locked the database, or is using a -wal or -shm file that has \
             been deleted; close that connection",
        )),
        result => result,
    }
}

/// See <https://sqlite.org/wal.html#walresetbug>. The fix is also in 3.44.6 and 3.50.7.
fn has_wal_reset_bug(version: i32) -> bool {
    !matches!(version, 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_with_the_wal_reset_fix_pass() {
        for version in [
            3_044_005, 3_045_000, 3_046_000, 3_050_006, 3_051_000, 3_051_002,
        ] {
            assert!(has_wal_reset_bug(version), "{version}");
        }
        for version in [3_044_006, 3_050_007, 3_051_003, 3_053_000] {
            assert!(!has_wal_reset_bug(version), "{version}");
        }
    }
}
