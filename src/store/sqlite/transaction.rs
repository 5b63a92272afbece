//! Runs cached statements in an open transaction.

use std::cell::OnceCell;
use std::time::SystemTime;

use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::connection;
use super::disk::Budget;
use super::error::Result;
use super::files::Paths;
use crate::store::sql::epoch_micros;

/// A connection with an open transaction.
pub(super) struct Transaction<'a> {
    pub(super) connection: &'a Connection,
    /// When the current operation started, in microseconds since the Unix epoch.
    pub(super) now: i64,
    /// Whether some rows may still be in the tables of format 1.
    pub(super) is_migrating: bool,
    pub(super) budget: Budget,
    paths: &'a Paths,
    probe: OnceCell<Connection>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(connection: &'a Connection, paths: &'a Paths) -> Self {
        Self {
            connection,
            now: epoch_micros(SystemTime::now()),
            is_migrating: false,
            budget: Budget::unlimited(),
            paths,
            probe: OnceCell::new(),
        }
    }

    pub(super) fn start_operation(&mut self) {
        self.now = epoch_micros(SystemTime::now());
    }

    /// Returns a second connection, for reading pages that may be damaged.
    ///
    /// SQLite refuses to commit a transaction that has come across a damaged page. The probe does
    /// not see this transaction's changes.
    pub(super) fn probe(&self) -> Result<&Connection> {
        if let Some(probe) = self.probe.get() {
            return Ok(probe);
        }
        let probe = connection::open(self.paths)?;
        // Otherwise every statement would take and release its own locks.
        probe.execute_batch("BEGIN")?;
        Ok(self.probe.get_or_init(|| probe))
    }

    /// Returns the number of rows that changed.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn query_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(params, read)?)
    }

    pub(super) fn query_optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(params, read).optional()?)
    }

    pub(super) fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.query_up_to(u32::MAX, sql, params, read)
    }

    /// Stops the query after `limit` rows. Unlike a bound `LIMIT`, this never makes SQLite plan the
    /// statement again.
    pub(super) fn query_up_to<T>(
        &self,
        limit: u32,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_map(params, read)?.take(limit as usize);
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}
