//! Conversions between the store's types and SQLite's columns.
//!
//! These are wrappers and functions, so that rusqlite's traits stay out of the public types' API.

use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};

use crate::store::State;
use crate::store::sql::from_micros;

/// A hash of the ordering key.
pub(super) type OrderingKey = [u8; 16];

pub(super) fn get_state(row: &Row<'_>, column: &str) -> rusqlite::Result<State> {
    let StoredState(state) = row.get(column)?;
    Ok(state)
}

pub(super) fn get_optional_state(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<State>> {
    let stored: Option<StoredState> = row.get(column)?;
    Ok(stored.map(|StoredState(state)| state))
}

/// Reads a `u64` that was stored with [`u64::cast_signed`].
pub(super) fn get_u64(row: &Row<'_>, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub(super) fn from_epoch_micros(micros: i64) -> SystemTime {
    UNIX_EPOCH + from_micros(micros)
}

struct StoredState(State);

impl FromSql for StoredState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value.as_str()?.parse() {
            Ok(state) => Ok(Self(state)),
            Err(error) => Err(FromSqlError::Other(Box::new(error))),
        }
    }
}
