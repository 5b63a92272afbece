//! Commits several writes at once, without letting one of them fail the others.

use tokio::sync::oneshot;

use super::database::Database;
use super::error::{Error, Result};
use super::transaction::Transaction;
use crate::store::StoreErrorKind;

/// An operation that is waiting for a transaction, with its types erased.
pub(super) trait Write: Send {
    /// Whether the caller is still waiting. Nothing relies on a write whose caller has given up.
    fn is_wanted(&self) -> bool;

    /// Runs the operation, and holds on to its output until the commit.
    fn run(&mut self, tx: &Transaction<'_>) -> Result<()>;

    /// Replies to the caller.
    fn finish(self: Box<Self>, committed: Result<()>);
}

/// Returns a write for `operation`, and the channel for its result.
pub(super) fn write<T: Send + 'static>(
    operation: impl Fn(&Transaction<'_>) -> Result<T> + Send + 'static,
) -> (Box<dyn Write>, oneshot::Receiver<Result<T>>) {
    let (reply, result) = oneshot::channel();
    let write = QueuedWrite {
        operation,
        output: None,
        reply,
    };
    (Box::new(write), result)
}

/// Commits the writes and replies to their callers.
pub(super) fn commit(database: &mut Database, writes: Vec<Box<dyn Write>>) {
    let mut batches = vec![writes];
    let mut should_reconnect = false;
    while let Some(mut batch) = batches.pop() {
        batch.retain(|write| write.is_wanted());
        if batch.is_empty() {
            continue;
        }
        let mut result = try_commit(database, &mut batch);
        if let Err(Failure::InTransaction(error)) = &result
            && database.remedy(error)
        {
            result = try_commit(database, &mut batch);
        }

        let committed = match result {
            Ok(()) => Ok(()),
            // Halving the batch until the bad write is alone takes few commits.
            Err(Failure::InTransaction(_)) if batch.len() > 1 => {
                batches.push(batch.split_off(batch.len() / 2));
                batches.push(batch);
                continue;
            }
            Err(Failure::InTransaction(error)) => {
                should_reconnect |= error.kind() == StoreErrorKind::Other;
                Err(error)
            }
            Err(Failure::OfDatabase(error)) => Err(error),
        };
        for write in batch {
            write.finish(committed.clone());
        }
    }
    if should_reconnect {
        database.reconnect_later();
    }
}

enum Failure {
    /// Any one of the writes may be the cause.
    InTransaction(Error),
    /// Every other write would have failed too.
    OfDatabase(Error),
}

fn try_commit(database: &mut Database, batch: &mut [Box<dyn Write>]) -> Result<(), Failure> {
    let session = database
        .begin(|| batch.iter().any(|write| write.is_wanted()))
        .map_err(Failure::OfDatabase)?;
    let committed = session.run(|tx| {
        for write in batch.iter_mut().filter(|write| write.is_wanted()) {
            tx.start_operation();
            write.run(tx)?;
        }
        Ok(())
    });
    committed.map_err(Failure::InTransaction)?;
    database.confirm().map_err(Failure::OfDatabase)
}

struct QueuedWrite<F, T> {
    operation: F,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F, T> Write for QueuedWrite<F, T>
where
    F: Fn(&Transaction<'_>) -> Result<T> + Send,
    T: Send,
{
    fn is_wanted(&self) -> bool {
        !self.reply.is_closed()
    }

    fn run(&mut self, tx: &Transaction<'_>) -> Result<()> {
        self.output = Some((self.operation)(tx)?);
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let result = match (committed, self.output) {
            (Err(error), _) => Err(error),
            (Ok(()), Some(output)) => Ok(output),
            // The write was skipped, because its caller has given up.
            (Ok(()), None) => return,
        };
        let _ = self.reply.send(result);
    }
}
