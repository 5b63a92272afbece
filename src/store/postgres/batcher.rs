//! Lets concurrent calls share one statement and its commit. A lone call is sent at once.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::store::StoreError;

/// The server works on one batch while the other waits for the disk. More would make the batches
/// smaller, which pays only on a slow disk.
const BATCHES_IN_FLIGHT: usize = 2;
const MAX_BATCH_ITEMS: usize = 128;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// A statement that takes many items at once.
pub(super) trait Statement: Send + Sync + 'static {
    type Item: Send + Sync;
    type Output: Send;

    /// Returns one output for each item, in the same order.
    fn send(
        &self,
        items: &[Self::Item],
    ) -> impl Future<Output = Result<Vec<Self::Output>, StoreError>> + Send;
}

pub(super) struct Batcher<S: Statement> {
    queue: mpsc::UnboundedSender<Call<S>>,
}

impl<S: Statement> Batcher<S> {
    /// Spawns the tasks that send batches. They end when the last clone of the batcher is dropped.
    pub(super) fn start(statement: S) -> Self {
        let (queue, calls) = mpsc::unbounded_channel();
        let calls = Arc::new(Mutex::new(calls));
        let statement = Arc::new(statement);
        for _ in 0..BATCHES_IN_FLIGHT {
            let calls = calls.clone();
            let statement = statement.clone();
            tokio::spawn(async move {
                while let Some(batch) = next_batch(&calls).await {
                    send_and_reply(&*statement, batch).await;
                }
            });
        }
        Self { queue }
    }

    /// Sends `item` in the next batch. `bytes` is what it adds to the batch's size.
    pub(super) async fn call(&self, item: S::Item, bytes: usize) -> Result<S::Output, StoreError> {
        let (reply, result) = oneshot::channel();
        let call = Call { item, bytes, reply };
        self.queue.send(call).map_err(|_| runtime_stopped())?;
        result.await.map_err(|_| runtime_stopped())?
    }
}

impl<S: Statement> Clone for Batcher<S> {
    fn clone(&self) -> Self {
        Self {
            queue: self.queue.clone(),
        }
    }
}

type Reply<S> = oneshot::Sender<Result<<S as Statement>::Output, StoreError>>;

struct Call<S: Statement> {
    item: S::Item,
    bytes: usize,
    reply: Reply<S>,
}

struct Batch<S: Statement> {
    items: Vec<S::Item>,
    replies: Vec<Reply<S>>,
}

impl<S: Statement> Batch<S> {
    /// Removes and returns the second half.
    fn split(&mut self) -> Self {
        let half = self.items.len() / 2;
        Self {
            items: self.items.split_off(half),
            replies: self.replies.split_off(half),
        }
    }
}

/// Waits for a call, and takes those that are queued behind it too. Returns `None` once the batcher
/// is dropped.
async fn next_batch<S: Statement>(
    calls: &Mutex<mpsc::UnboundedReceiver<Call<S>>>,
) -> Option<Batch<S>> {
    let mut calls = calls.lock().await;
    let mut items = Vec::new();
    let mut replies = Vec::new();
    let mut bytes = 0;

    let mut next = Some(calls.recv().await?);
    while let Some(call) = next {
        // Skip a call whose caller has stopped waiting, since nothing relies on it.
        if !call.reply.is_closed() {
            bytes += call.bytes;
            items.push(call.item);
            replies.push(call.reply);
        }
        if items.len() >= MAX_BATCH_ITEMS || bytes >= MAX_BATCH_BYTES {
            break;
        }
        next = calls.try_recv().ok();
    }
    Some(Batch { items, replies })
}

async fn send_and_reply<S: Statement>(statement: &S, batch: Batch<S>) {
    let mut unsent = vec![batch];
    while let Some(mut batch) = unsent.pop() {
        let result = tokio::select! {
            biased;
            // Every caller has given up, so nothing relies on this batch.
            () = all_closed::<S>(&mut batch.replies) => continue,
            result = statement.send(&batch.items) => result,
        };
        match result {
            Ok(outputs) => {
                for (reply, output) in batch.replies.into_iter().zip(outputs) {
                    let _ = reply.send(Ok(output));
                }
            }
            // The server has refused the statement, perhaps because of a single item.
            Err(error) if !error.is_outage() && batch.items.len() > 1 => {
                unsent.push(batch.split());
                unsent.push(batch);
            }
            Err(error) => {
                for reply in batch.replies {
                    let _ = reply.send(Err(error.clone()));
                }
            }
        }
    }
}

async fn all_closed<S: Statement>(replies: &mut [Reply<S>]) {
    for reply in replies {
        reply.closed().await;
    }
}

fn runtime_stopped() -> StoreError {
    StoreError::message("the tokio runtime in which the store was created has stopped")
}
