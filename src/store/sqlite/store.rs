use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rusqlite::Connection;
use tokio::sync::watch;

use super::file;
use super::writer::{Company, Step, Writer};
use crate::error::BoxError;
use crate::store::sql::epoch_micros;
use crate::store::{StoreError, StoreErrorKind, Ticket};

/// An inbox and inline receipts in a SQLite file, which several processes on one machine can share.
///
/// Every commit is synced to disk. Writes run on a thread of the store's own, where concurrent ones
/// share a commit. Your tables can live in the same file; the store's start with `webhook_`.
#[derive(Clone)]
pub struct SqliteStore {
    path: Arc<Path>,
    writer: Writer,
    pub(super) wakeups: watch::Sender<()>,
}

impl SqliteStore {
    /// Opens the file, or creates it readable only by its owner, and migrates it. A newer schema is refused.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        let explain = |error: BoxError| {
            StoreError::new(error).context(format!("cannot open {}", path.display()))
        };
        if path == Path::new(":memory:") {
            return Err(explain(
                "a durable store needs a file; tests can use the memory stores".into(),
            ));
        }
        // Later connections must find the same file if the working directory changes.
        let path = std::path::absolute(path).map_err(|error| explain(error.into()))?;
        let writer = Writer::start(path.clone()).await.map_err(explain)?;
        Ok(Self {
            path: path.into(),
            writer,
            wakeups: watch::Sender::new(()),
        })
    }

    /// Runs `effects` in the transaction that completes the delivery, so they happen exactly once.
    ///
    /// If another worker has taken over or the delivery is completed already, they do not run and
    /// this fails. If they fail, nothing is written. They hold up the store's other writes, so keep them short.
    ///
    /// ```
    /// use tower_webhook::store::SqliteStore;
    /// use tower_webhook::{BoxError, Delivery};
    ///
    /// async fn count(store: SqliteStore, delivery: Delivery) -> Result<(), BoxError> {
    ///     store.complete_with(delivery.ticket()?, |db| Ok(db.execute("UPDATE totals SET pushes = pushes + 1", [])?)).await?;
    ///     Ok(())
    /// }
    /// ```
    pub async fn complete_with<T: Send + 'static>(
        &self,
        ticket: Ticket,
        effects: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let complete = move |step: Step<'_>| match step
            .execute(sql!("queue_complete"), [ticket.entry, ticket.token])?
        {
            0 => {
                let text = "the delivery is completed already, or another worker has taken it over";
                Err(StoreError::message(text)
                    .with_kind(StoreErrorKind::TakenOver)
                    .into())
            }
            _ => effects(step.connection),
        };
        self.writer.write(Company::Alone, complete).await
    }

    /// Runs your own statements in a transaction, for example to create or read your tables.
    pub async fn transaction<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.writer
            .write(Company::Alone, |step| statements(step.connection))
            .await
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        step: impl FnOnce(Step<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.writer
            .write(Company::Shared, |open| Ok(step(open)?))
            .await
            .map_err(StoreError::new)
    }

    /// Reads one snapshot on a connection of its own, so a long report never delays a delivery.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        step: impl FnOnce(Step<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let path = self.path.clone();
        let read = move || {
            step(Step {
                connection: &*file::connect(&path)?.transaction()?,
                now: epoch_micros(SystemTime::now()),
            })
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(StoreError::new)?
            .map_err(StoreError::new)
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.path).finish()
    }
}
