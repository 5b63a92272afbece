//! Runs cached statements in an open transaction.

use std::time::SystemTime;

use rusqlite::{Connection, Params, Row};

use super::columns::epoch_micros;

/// A connection with an open transaction, as one operation sees it.
#[derive(Clone, Copy)]
pub(super) struct Transaction<'a> {
    pub(super) connection: &'a Connection,
    /// When the operation started, in microseconds since the Unix epoch.
    pub(super) now: i64,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            now: epoch_micros(SystemTime::now()),
        }
    }

    /// Returns the number of rows that changed.
    pub(super) fn execute(self, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
        self.connection.prepare_cached(sql)?.execute(params)
    }

    pub(super) fn query_row<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.connection.prepare_cached(sql)?.query_row(params, read)
    }

    pub(super) fn query_all<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.query_up_to(usize::MAX, sql, params, read)
    }

    /// Stops the query after `limit` rows. Unlike a bound `LIMIT`, this never makes SQLite plan the
    /// statement again.
    pub(super) fn query_up_to<T>(
        self,
        limit: usize,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_map(params, read)?.take(limit).collect()
    }
}
