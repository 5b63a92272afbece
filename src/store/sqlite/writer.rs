//! The thread that does all the writing. Writes that queue up during one commit share the next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc;
use std::{iter, slice, thread};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::transaction::Transaction;
use super::{file, store_error};
use crate::error::BoxError;
use crate::store::{StoreError, StoreErrorKind};

const MAX_BATCH: usize = 512;

/// A handle on the thread. The thread ends when the last handle is dropped.
#[derive(Clone)]
pub(super) struct Writer {
    queue: mpsc::Sender<Box<dyn Write>>,
}

/// Whether a write may share its transaction with others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Isolation {
    Batched,
    /// For the application's statements, whose failure must not undo other writes.
    Isolated,
}

impl Writer {
    /// Starts the thread, and waits until it has opened the file.
    pub(super) async fn start(path: PathBuf) -> Result<Self, StoreError> {
        let (queue, writes) = mpsc::channel();
        let (report_opened, opened) = oneshot::channel();
        thread::Builder::new()
            .name("webhook-sqlite".to_owned())
            .spawn(move || match Database::open(path) {
                Ok(database) => {
                    let _ = report_opened.send(Ok(()));
                    database.serve(&writes);
                }
                Err(error) => {
                    let _ = report_opened.send(Err(error));
                }
            })
            .map_err(StoreError::new)?;
        opened.await.map_err(|_| stopped())??;
        Ok(Self { queue })
    }

    /// Runs `operation` in a transaction, and returns once that is on disk.
    ///
    /// An error that does not come from `operation` is a [`StoreError`].
    pub(super) async fn write<T: Send + 'static>(
        &self,
        isolation: Isolation,
        operation: impl FnOnce(Transaction<'_>) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let (reply, result) = oneshot::channel();
        let write = QueuedWrite {
            isolation,
            operation: Some(operation),
            output: None,
            reply,
        };
        self.queue.send(Box::new(write)).map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }
}

fn stopped() -> StoreError {
    StoreError::message("the thread that writes to SQLite has stopped")
}

/// The database file and its connection, which the writer thread owns.
struct Database {
    path: PathBuf,
    /// `None` after a failure. The next write opens a new one.
    connection: Option<Connection>,
    /// The [`file::identity`] of the file that `connection` has open.
    identity: Option<u64>,
}

impl Database {
    fn open(path: PathBuf) -> Result<Self, StoreError> {
        file::create(&path).map_err(StoreError::new)?;
        let mut database = Self {
            path,
            connection: None,
            identity: None,
        };
        database.connection()?;
        Ok(database)
    }

    fn serve(mut self, queue: &mpsc::Receiver<Box<dyn Write>>) {
        while let Ok(first) = queue.recv() {
            let (batch, isolated): (Vec<_>, Vec<_>) = iter::once(first)
                .chain(queue.try_iter())
                .take(MAX_BATCH)
                .partition(|write| write.isolation() == Isolation::Batched);
            if !batch.is_empty() {
                self.serve_batch(batch);
            }
            for mut write in isolated {
                let committed = self.commit(slice::from_mut(&mut write));
                write.finish(committed);
            }
        }
    }

    fn serve_batch(&mut self, mut batch: Vec<Box<dyn Write>>) {
        let committed = self.commit(&mut batch).map_err(StoreError::new);
        if let Err(error) = &committed
            && error.kind() != StoreErrorKind::Timeout
        {
            // A new connection notices if the file has been repaired or restored.
            self.connection = None;
        }
        for write in batch {
            write.finish(committed.clone().map_err(BoxError::from));
        }
    }

    /// Runs the writes in one transaction. If any of them fails, all are rolled back.
    fn commit(&mut self, writes: &mut [Box<dyn Write>]) -> Result<(), BoxError> {
        let connection = self.connection()?;
        execute(connection, "BEGIN IMMEDIATE")?;
        let committed = run_and_commit(connection, writes);
        if !connection.is_autocommit() {
            execute(connection, "ROLLBACK")?;
        }
        committed
    }

    fn connection(&mut self) -> Result<&Connection, StoreError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let connection = file::connect_for_writing(&self.path)?;
                self.identity = file::identity(&self.path);
                connection
            }
        };
        let connection = self.connection.insert(connection);
        // SQLite would go on committing to a file that no restart can find.
        if file::identity(&self.path) != self.identity {
            return Err(StoreError::message(
                "the database file has been moved or deleted",
            ));
        }
        Ok(connection)
    }
}

fn run_and_commit(connection: &Connection, writes: &mut [Box<dyn Write>]) -> Result<(), BoxError> {
    for write in writes {
        write.run(Transaction::new(connection))?;
    }
    execute(connection, "COMMIT")?;
    Ok(())
}

fn execute(connection: &Connection, sql: &str) -> Result<(), StoreError> {
    let mut statement = connection.prepare_cached(sql).map_err(store_error)?;
    statement.execute([]).map_err(store_error)?;
    Ok(())
}

/// A [`QueuedWrite`] with its types erased.
trait Write: Send {
    fn isolation(&self) -> Isolation;

    /// Runs the operation, and holds on to its output until the commit.
    fn run(&mut self, tx: Transaction<'_>) -> Result<(), BoxError>;

    /// Replies to the caller.
    fn finish(self: Box<Self>, committed: Result<(), BoxError>);
}

struct QueuedWrite<F, T> {
    isolation: Isolation,
    operation: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T, BoxError>>,
}

impl<F, T> Write for QueuedWrite<F, T>
where
    F: FnOnce(Transaction<'_>) -> Result<T, BoxError> + Send,
    T: Send,
{
    fn isolation(&self) -> Isolation {
        self.isolation
    }

    fn run(&mut self, tx: Transaction<'_>) -> Result<(), BoxError> {
        // Skip a write whose caller has stopped waiting, since nothing relies on it.
        if self.reply.is_closed() {
            return Ok(());
        }
        if let Some(operation) = self.operation.take() {
            let result = catch_unwind(AssertUnwindSafe(|| operation(tx)))
                .map_err(|_| StoreError::message("the transaction panicked"))?;
            self.output = Some(result?);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<(), BoxError>) {
        let result = match (committed, self.output) {
            (Err(error), _) => Err(error),
            (Ok(()), Some(output)) => Ok(output),
            // The write was skipped, because its caller has given up.
            (Ok(()), None) => return,
        };
        let _ = self.reply.send(result);
    }
}
