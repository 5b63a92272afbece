//! Opening and migrating the database file.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::error::BoxError;
use crate::store::STORE_TIMEOUT;
use crate::store::sql::pending_migrations;

const MIGRATIONS: [&str; 1] = [sql!("schema_1")];

/// Creates an empty file that only its owner can read; SQLite gives its side files the same mode.
pub(super) fn create(path: &Path) -> Result<(), BoxError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // An existing file is never opened here: closing it would drop SQLite's locks on it.
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    #[allow(unused_mut, reason = "newer versions of rusqlite need it")]
    let mut connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

/// A connection for durable writes, to a file at the current schema.
pub(super) fn connect_for_writing(path: &Path) -> Result<Connection, BoxError> {
    let mut connection = connect(path)?;
    // Processes that switch a new file to WAL together are refused at once, without the busy handler.
    let mut tries = 0;
    let mode: String = loop {
        match connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0)) {
            Err(error) if is_busy(&error) && wait_for_lock(tries) => tries += 1,
            result => break result?,
        }
    };
    if mode != "wal" {
        return Err("this file system does not support SQLite's write-ahead log".into());
    }
    connection.execute_batch(sql!("settings"))?;
    connection.set_prepared_statement_cache_capacity(64);
    // Or SQLite plans some statements again for each value that is bound to them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(sql!("version_table"))?;
    for (version, migration) in pending_migrations(
        &MIGRATIONS,
        transaction.query_row(sql!("version"), [], |row| row.get(0))?,
    )? {
        transaction.execute_batch(migration)?;
        transaction.execute(sql!("version_insert"), [version])?;
    }
    transaction.commit()?;
    Ok(connection)
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// SQLite's own handler backs off to 100 ms, which lets a busy process starve another. This one keeps asking.
fn wait_for_lock(tries: i32) -> bool {
    thread_local!(static WAITING_SINCE: std::cell::Cell<Instant> = Instant::now().into());
    if tries == 0 {
        WAITING_SINCE.set(Instant::now());
    }
    std::thread::sleep(Duration::from_micros(fastrand::u64(50..500)));
    WAITING_SINCE.get().elapsed() < STORE_TIMEOUT
}

/// Tells one file from another that has taken its path. `None` when there is none.
pub(super) fn identity(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return path
        .metadata()
        .ok()
        .map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata));
    // Elsewhere an open database cannot be replaced.
    #[cfg(not(unix))]
    return Some(0);
}
