//! Opens and migrates the database file.

use std::cell::Cell;
use std::fs::OpenOptions;
use std::io;
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::store_error;
use crate::store::sql::pending_migrations;
use crate::store::{STORE_TIMEOUT, StoreError};

const MIGRATIONS: &[&str] = &[include_str!("sql/schema_1.sql")];

/// Enough for all of the store's statements and some of the application's.
const CACHED_STATEMENTS: usize = 64;

/// How long to sleep before asking for a lock again.
const LOCK_RETRY_MICROS: Range<u64> = 50..500;

/// Creates an empty file that only its owner can read, unless the file exists. SQLite gives its
/// side files the same mode.
pub(super) fn create(path: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // An existing file must not be opened here, because closing it would drop SQLite's locks on it.
    options.write(true).create_new(true);
    #[cfg(unix)]
    options.mode(0o600);
    match options.open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[allow(unused_mut, reason = "newer versions of rusqlite need it")]
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

/// Opens a connection whose commits are durable, and brings the schema up to date.
pub(super) fn connect_for_writing(path: &Path) -> Result<Connection, StoreError> {
    let mut connection = connect(path).map_err(store_error)?;
    enable_wal(&connection)?;
    configure(&connection).map_err(store_error)?;
    migrate(&mut connection)?;
    Ok(connection)
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// Returns a number that changes when another file takes this path, or `None` if there is no file.
#[cfg(unix)]
pub(super) fn identity(path: &Path) -> Option<u64> {
    Some(path.metadata().ok()?.ino())
}

/// On other systems, an open database cannot be replaced.
#[cfg(not(unix))]
pub(super) fn identity(_path: &Path) -> Option<u64> {
    Some(0)
}

fn enable_wal(connection: &Connection) -> Result<(), StoreError> {
    let mut tries = 0;
    let mode: String = loop {
        match connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0)) {
            // When two processes switch a new file to WAL mode at once, SQLite skips the busy
            // handler.
            Err(error) if is_busy(&error) && wait_for_lock(tries) => tries += 1,
            result => break result.map_err(store_error)?,
        }
    };
    if mode != "wal" {
        return Err(StoreError::message(
            "this file system does not support SQLite's write-ahead log",
        ));
    }
    Ok(())
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("sql/settings.sql"))?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Without this, SQLite plans some statements again for each value that is bound to them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

fn migrate(connection: &mut Connection) -> Result<(), StoreError> {
    let transaction = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .map_err(store_error)?;
    let current = schema_version(&transaction).map_err(store_error)?;
    for (version, migration) in pending_migrations(MIGRATIONS, current)? {
        transaction.execute_batch(migration).map_err(store_error)?;
        transaction
            .execute("INSERT INTO webhook_schema (version) VALUES (?)", [version])
            .map_err(store_error)?;
    }
    transaction.commit().map_err(store_error)
}

/// The version is kept in a table, because the application may be using `PRAGMA user_version`.
fn schema_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.execute_batch(
        "CREATE TABLE IF NOT EXISTS webhook_schema (version INTEGER PRIMARY KEY) STRICT",
    )?;
    connection.query_row(
        "SELECT coalesce(max(version), 0) FROM webhook_schema",
        [],
        |row| row.get(0),
    )
}

/// The busy handler. It sleeps briefly, and returns whether to try again.
///
/// SQLite's own handler backs off to 100 ms, which lets a busy process starve another.
fn wait_for_lock(tries: i32) -> bool {
    thread_local! {
        static WAITING_SINCE: Cell<Instant> = Cell::new(Instant::now());
    }
    if tries == 0 {
        WAITING_SINCE.set(Instant::now());
    }
    std::thread::sleep(Duration::from_micros(fastrand::u64(LOCK_RETRY_MICROS)));
    WAITING_SINCE.get().elapsed() < STORE_TIMEOUT
}
