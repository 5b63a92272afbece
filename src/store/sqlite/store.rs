//! The public handle on a SQLite file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use tokio::sync::watch;

use super::transaction::Transaction;
use super::writer::{Isolation, Writer};
use super::{file, jobs, store_error};
use crate::error::BoxError;
use crate::store::{StoreError, StoreErrorKind, Ticket};

/// Keeps an inbox and inline receipts in a SQLite file.
///
/// Several processes on one machine can share the file. Your own tables can live in it too: the
/// names of the store's tables start with `webhook_`.
///
/// Every commit is synced to disk. Writes run on a dedicated thread, and concurrent writes share a
/// commit.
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
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        Self::start(path)
            .await
            .map_err(|error| error.context(format!("cannot open {}", path.display())))
    }

    /// Like [`open`](Self::open), but never creates or migrates anything.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open(path).await
    }

    /// Runs `effects` in the transaction that completes the delivery, so they happen exactly once.
    ///
    /// The store's other writes wait while `effects` runs, so keep it short.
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
            .write(Isolation::Isolated, move |tx| {
                if !jobs::complete(tx, ticket).map_err(store_error)? {
                    return Err(taken_over().into());
                }
                effects(tx.connection)
            })
            .await
    }

    /// Runs your own statements in a transaction, for example to create or read your tables.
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
            .write(Isolation::Isolated, |tx| statements(tx.connection))
            .await
    }

    async fn start(path: &Path) -> Result<Self, StoreError> {
        if path == Path::new(":memory:") {
            return Err(StoreError::message(
                "a durable store needs a file; in tests, use `MemoryStore` or `MemoryInbox`",
            ));
        }
        // Later connections must find the same file if the working directory changes.
        let path = std::path::absolute(path).map_err(StoreError::new)?;
        let writer = Writer::start(path.clone()).await?;
        Ok(Self {
            path: path.into(),
            writer,
            wakeups: watch::Sender::new(()),
        })
    }

    /// Runs `operation` on the writer's thread, in a transaction that other operations may share.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        operation: impl FnOnce(Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.writer
            .write(Isolation::Batched, |tx| {
                Ok(operation(tx).map_err(store_error)?)
            })
            .await
            .map_err(StoreError::new)
    }

    /// Runs `query` on a connection of its own, so that a long report never delays a delivery.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let mut connection = file::connect(&path)?;
            let snapshot = connection.transaction()?;
            query(Transaction::new(&snapshot))
        });
        reading.await.map_err(StoreError::new)?.map_err(store_error)
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.path).finish()
    }
}

fn taken_over() -> StoreError {
    StoreError::message("the delivery is completed already, or another worker has taken it over")
        .with_kind(StoreErrorKind::TakenOver)
}
