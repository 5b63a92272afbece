//! The public handle on a SQLite file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use rusqlite::Connection;
use tokio::sync::watch;

use super::error::Result;
use super::files::Paths;
use super::session::Mode;
use super::transaction::Transaction;
use super::writer::Writer;
use super::{connection, jobs};
use crate::error::BoxError;
use crate::store::{StoreError, StoreErrorKind, Ticket, timed};

/// Long enough to count a history of hundreds of millions of entries.
const READ_DEADLINE: Duration = Duration::from_secs(600);

/// Keeps an inbox and inline receipts in a SQLite file.
///
/// Several processes on one machine can share the file. Your own tables can live in it too: the
/// names of the store's tables start with `webhook_`.
///
/// Every commit is synced to disk. Writes run on a dedicated thread, and concurrent writes share a
/// commit.
///
/// Dropping the last clone blocks until the write-ahead log has been copied to the database file,
/// so that the file alone holds everything. Drop it before you call [`std::process::exit`].
#[derive(Clone)]
pub struct SqliteStore {
    path: Arc<Path>,
    writer: Writer,
    pub(super) wakeups: watch::Sender<()>,
}

impl SqliteStore {
    /// Opens the file and brings its schema up to date.
    ///
    /// If the file does not exist, it is created so that only its owner can read it.
    ///
    /// # Errors
    ///
    /// Returns an error if the file cannot be opened or is not a SQLite database. The kind is
    /// [`StoreErrorKind::NewerSchema`] if a newer version of this crate has migrated the file.
    ///
    /// Also returns an error if the program is linked with a version of SQLite that can lose
    /// commits. The version that rusqlite bundles is safe.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_in_mode(path.as_ref(), Mode::CreateOrMigrate).await
    }

    /// Opens a file that is already in use as a store, without creating or migrating anything.
    ///
    /// Use this in tools that inspect or manage an inbox, where a mistyped path must not become a
    /// new store, and where migrating would lock out an older program that is still running.
    ///
    /// # Errors
    ///
    /// Returns an error in the same cases as [`open`](Self::open), and also if the file is missing,
    /// has none of the store's tables, or has an older schema. The file is then left as it was.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_in_mode(path.as_ref(), Mode::Refuse).await
    }

    /// Runs `effects` in the transaction that completes the delivery, so they happen exactly once.
    ///
    /// The store's other writes wait while `effects` runs, so keep it short. The rules for
    /// [`transaction`](Self::transaction) apply here too.
    ///
    /// ```
    /// use tower_webhook::store::SqliteStore;
    /// use tower_webhook::{BoxError, Delivery};
    ///
    /// async fn count(store: SqliteStore, delivery: Delivery) -> Result<(), BoxError> {
    ///     store
    ///         .complete_with(delivery.ticket()?, |db| {
    ///             db.execute("UPDATE totals SET pushes = pushes + 1", [])?;
    ///             Ok(())
    ///         })
    ///         .await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If `effects` returns an error, nothing is written and that error is returned. Every other
    /// error downcasts to [`StoreError`].
    ///
    /// If another worker has taken the delivery over, or it is completed already, `effects` does
    /// not run and the error's kind is [`StoreErrorKind::TakenOver`].
    pub async fn complete_with<T: Send + 'static>(
        &self,
        ticket: Ticket,
        effects: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.writer
            .write_isolated(move |tx| {
                if !jobs::complete(tx, ticket).map_err(StoreError::from)? {
                    return Err(StoreError::taken_over().into());
                }
                effects(tx.connection)
            })
            .await
    }

    /// Runs your own statements in a transaction, for example to create or read your tables.
    ///
    /// The store begins and ends the transaction. If `statements` tries to commit it or rolls it
    /// back, nothing is written; use a savepoint to undo a part. The connection is the store's own,
    /// so it ignores changes to the settings that the store depends on, such as `busy_timeout`.
    ///
    /// Dropping the future interrupts a long statement.
    ///
    /// # Errors
    ///
    /// If `statements` returns an error, nothing is written and that error is returned. Every other
    /// error downcasts to [`StoreError`].
    pub async fn transaction<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.writer
            .write_isolated(|tx| statements(tx.connection))
            .await
    }

    /// Runs `operation` on the writer's thread, in a transaction that other operations may share.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        operation: impl Fn(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        Ok(self.writer.write(operation).await?)
    }

    /// Runs `operation` on each item, all in one transaction if the disk has room for that.
    pub(super) async fn write_each<I, T>(
        &self,
        items: &[I],
        operation: impl Fn(&Transaction<'_>, &I) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>, StoreError>
    where
        I: Clone + Send + Sync + 'static,
        T: Send + 'static,
    {
        let all = items.to_vec();
        let together = self.write(move |tx| all.iter().map(|item| operation(tx, item)).collect());
        match together.await {
            Err(error) if error.kind() == StoreErrorKind::Full && items.len() > 1 => {}
            result => return result,
        }

        let mut outputs = Vec::new();
        for item in items {
            let item = item.clone();
            outputs.push(self.write(move |tx| operation(tx, &item)).await?);
        }
        Ok(outputs)
    }

    /// Runs `query` on a connection of its own, so that a long report never delays a delivery.
    ///
    /// Dropping the future interrupts the query.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone();
        let is_waiting = Arc::new(());
        let caller = Arc::downgrade(&is_waiting);
        let reading = tokio::task::spawn_blocking(move || {
            let paths = Paths::of(&path)?;
            let mut connection = connection::open(&paths)?;
            connection::interrupt_when_gone(&mut connection, caller)?;
            let snapshot = connection.transaction()?;
            query(&Transaction::new(&snapshot, &paths))
        });
        Ok(timed(READ_DEADLINE, reading.map_err(StoreError::new)).await??)
    }

    async fn open_in_mode(path: &Path, mode: Mode) -> Result<Self, StoreError> {
        Self::start(path, mode)
            .await
            .map_err(|error| error.context(format!("cannot open {}", path.display())))
    }

    async fn start(path: &Path, mode: Mode) -> Result<Self, StoreError> {
        if path == Path::new(":memory:") {
            return Err(StoreError::message(
                "a durable store needs a file; in tests, use `MemoryStore` or `MemoryInbox`",
            ));
        }
        // Later connections must find the same file if the working directory changes.
        let path = std::path::absolute(path).map_err(StoreError::new)?;
        let writer = Writer::start(path.clone(), mode).await?;
        Ok(Self {
            path: path.into(),
            writer,
            wakeups: watch::Sender::new(()),
        })
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.path).finish()
    }
}
