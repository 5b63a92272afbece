//! Stores, reads and erases payloads, and contains the damage if one of their pages goes bad.
//!
//! A damaged page can make any insert or delete in its table fail, because those rebalance the
//! pages around them. So the first write that meets damage renames the table, and a new one takes
//! its place. A table that has been set aside is only read, and its rows are emptied in place.
//! Neither touches the pages of any other row.

use bytes::Bytes;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, named_params};

use super::error::{Error, Result};
use super::schema;
use super::transaction::Transaction;
use crate::store::StoreErrorKind;

const TABLE: &str = "webhook_payloads";

pub(super) fn insert(tx: &Transaction<'_>, number: i64, payload: &[u8]) -> Result<()> {
    tx.connection
        .prepare_cached(
            "INSERT INTO webhook_payloads (number, payload) VALUES (:number, :payload)",
        )?
        .execute(named_params! { ":number": number, ":payload": payload })
        .map_err(Error::from_payloads)?;
    Ok(())
}

/// Returns an entry's payload, or `None` if it has been erased.
pub(super) fn read(tx: &Transaction<'_>, number: i64) -> Result<Option<Bytes>> {
    let has_job: bool = tx.query_row(
        "SELECT EXISTS (SELECT 1 FROM webhook_jobs WHERE number = ?)",
        [number],
        |row| row.get(0),
    )?;
    match read_from_any_table(tx.connection, number) {
        // What is left of a damaged payload cannot be deleted, but counts as erased.
        Err(error) if error.kind() == StoreErrorKind::Damaged && !has_job => Ok(None),
        result => result,
    }
}

/// Like [`read`], for a transaction that writes. Returns `None` if the payload is damaged.
pub(super) fn probe(tx: &Transaction<'_>, number: i64) -> Result<Option<Bytes>> {
    unless_damaged(read_from_any_table(tx.probe()?, number))
}

/// Returns whether an entry's payload has not been erased.
pub(super) fn exists(tx: &Transaction<'_>, number: i64) -> Result<bool> {
    let is_in_table = tx
        .connection
        .prepare_cached("SELECT 1 FROM webhook_payloads WHERE number = ?")?
        .exists([number])
        .map_err(Error::from_payloads)?;
    Ok(is_in_table || find_set_aside(tx, number)?.is_some())
}

/// Erases the payload of a delivery whose body has `size` bytes, if it still has one.
pub(super) fn erase(tx: &Transaction<'_>, number: i64, size: u64) -> Result<()> {
    tx.budget.spend_on_erasing(size)?;
    let deleted = tx
        .connection
        .prepare_cached("DELETE FROM webhook_payloads WHERE number = ?")?
        .execute([number])
        .map_err(Error::from_payloads)?;
    if deleted == 0
        && let Some(table) = find_set_aside(tx, number)?
    {
        let empty = format!("UPDATE {table} SET payload = x'' WHERE number = ?");
        tx.execute(&empty, [number])?;
    }
    Ok(())
}

/// Renames the table of payloads, and creates an empty one.
pub(super) fn set_aside(tx: &Transaction<'_>) -> Result<()> {
    let table = format!("webhook_damaged_payloads_{}", tx.now.unsigned_abs());
    tracing::error!(
        table,
        "the SQLite database has a damaged page, so its table of payloads is set aside; \
         the payloads that are intact will still run"
    );
    let statements = format!(
        "ALTER TABLE {TABLE} RENAME TO {table};
         CREATE TABLE {TABLE} (number INTEGER PRIMARY KEY, payload BLOB NOT NULL) STRICT;"
    );
    schema::without_checking_views(tx.connection, &statements)
}

fn read_from_any_table(connection: &Connection, number: i64) -> Result<Option<Bytes>> {
    let mut result = read_from(connection, TABLE, number);
    if let Ok(Some(_)) = result {
        return result;
    }
    for table in tables_set_aside(connection)? {
        match read_from(connection, &table, number) {
            Ok(Some(payload)) => return Ok(Some(payload)),
            Ok(None) => {}
            // Damage can hide that a table does not have the row, so the others are tried too.
            Err(error) => result = Err(error),
        }
    }
    result
}

fn read_from(connection: &Connection, table: &str, number: i64) -> Result<Option<Bytes>> {
    let payload = connection
        .prepare_cached(&format!("SELECT payload FROM {table} WHERE number = ?"))?
        .query_row([number], |row| row.get(0))
        .optional()
        .map_err(Error::from_payloads)?;
    match payload {
        None => Ok(None),
        // This is how a payload is erased in a table that has been set aside.
        Some(Value::Blob(payload)) if payload.is_empty() && table != TABLE => Ok(None),
        Some(Value::Blob(payload)) => Ok(Some(payload.into())),
        Some(_) => Err(damaged()),
    }
}

/// Returns the table that was set aside with this payload in it, unless the payload is damaged.
fn find_set_aside(tx: &Transaction<'_>, number: i64) -> Result<Option<String>> {
    for table in tables_set_aside(tx.connection)? {
        if unless_damaged(read_from(tx.probe()?, &table, number))?.is_some() {
            return Ok(Some(table));
        }
    }
    Ok(None)
}

fn tables_set_aside(connection: &Connection) -> Result<Vec<String>> {
    let mut statement = connection.prepare_cached(
        "SELECT name FROM sqlite_schema WHERE name GLOB 'webhook_damaged_payloads_[0-9]*'",
    )?;
    let names = statement.query_map([], |row| row.get(0))?;
    Ok(names.collect::<rusqlite::Result<_>>()?)
}

fn unless_damaged(result: Result<Option<Bytes>>) -> Result<Option<Bytes>> {
    match result {
        Err(error) if error.kind() == StoreErrorKind::Damaged => Ok(None),
        result => result,
    }
}

fn damaged() -> Error {
    Error::new(StoreErrorKind::Damaged, "the stored payload is damaged")
}
