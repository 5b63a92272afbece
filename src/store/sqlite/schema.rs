//! Checks a database's format, and creates the tables of the current one.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::error::Result;
use crate::store::sql::{Compatibility, check_format};

const MIGRATIONS: &[&str] = &[
    include_str!("sql/schema_1.sql"),
    include_str!("sql/schema_2.sql"),
];

/// The format that this program writes.
pub(super) const FORMAT: i64 = MIGRATIONS.len() as i64;

/// Returns the database's format, or 0 if it has none of the store's tables.
///
/// Returns an error if the format is too new for this program.
pub(super) fn format(connection: &Connection) -> Result<i64> {
    // The version is kept in a table, because the application may be using `PRAGMA user_version`.
    if !has_table(connection, "webhook_schema")? {
        return Ok(0);
    }
    let found = connection.query_row(
        "SELECT coalesce(max(version), 0) FROM webhook_schema",
        [],
        |row| row.get(0),
    )?;
    check_format(found, FORMAT, compatibility(connection, found)?)?;
    Ok(found)
}

/// Creates the tables of the current format, unless another process has just done so.
pub(super) fn upgrade(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = format(&transaction)?;
    transaction.execute_batch(
        "CREATE TABLE IF NOT EXISTS webhook_schema (version INTEGER PRIMARY KEY) STRICT",
    )?;
    for (version, migration) in (1..).zip(MIGRATIONS) {
        if version <= found {
            continue;
        }
        without_checking_views(&transaction, migration)?;
        transaction.execute("INSERT INTO webhook_schema (version) VALUES (?)", [version])?;
    }
    Ok(transaction.commit()?)
}

/// Runs statements that rename tables.
///
/// By default, SQLite would rewrite the application's views and triggers to use the new names, and
/// would refuse to rename anything if one of them does not compile on this connection.
pub(super) fn without_checking_views(connection: &Connection, statements: &str) -> Result<()> {
    connection.execute_batch("PRAGMA legacy_alter_table = ON")?;
    let result = connection.execute_batch(statements);
    connection.execute_batch("PRAGMA legacy_alter_table = OFF")?;
    Ok(result?)
}

pub(super) fn has_table(connection: &Connection, name: &str) -> Result<bool> {
    let mut statement = connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?")?;
    Ok(statement.exists([name])?)
}

fn compatibility(connection: &Connection, version: i64) -> Result<Option<Compatibility>> {
    if !has_table(connection, "webhook_compatibility")? {
        return Ok(None);
    }
    let found = connection.query_row(
        "SELECT oldest_format, oldest_release FROM webhook_compatibility WHERE version = ?",
        [version],
        |row| {
            Ok(Compatibility {
                oldest_format: row.get("oldest_format")?,
                oldest_release: row.get("oldest_release")?,
            })
        },
    );
    Ok(found.optional()?)
}
