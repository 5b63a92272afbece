//! Lets concurrent calls share one statement and its commit. A lone call is sent at once.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::store::StoreError;

/// The server works on one batch while the other waits for the disk. More would make the batches
/// smaller, which pays only on a slow disk.
const BATCHES_IN_FLIGHT: usize = 2;
const MAX_BATCH_ITEMS: usize = 128;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(super) struct Batcher<Item, Output> {
    queue: mpsc::UnboundedSender<Call<Item, Output>>,
}

impl<Item: Send + 'static, Output: Send + 'static> Batcher<Item, Output> {
    /// Spawns the tasks that send batches. They end when the last clone of the batcher is dropped.
    ///
    /// `send` must return one output for each item, in the same order.
    pub(super) fn start<F>(send: impl Fn(Vec<Item>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Output>, StoreError>> + Send,
    {
        let (queue, calls) = mpsc::unbounded_channel();
        let calls = Arc::new(Mutex::new(calls));
        for _ in 0..BATCHES_IN_FLIGHT {
            let calls = calls.clone();
            let send = send.clone();
            tokio::spawn(async move {
                while let Some(batch) = next_batch(&calls).await {
                    reply_when_sent(send(batch.items), batch.replies).await;
                }
            });
        }
        Self { queue }
    }

    /// Sends `item` in the next batch. `bytes` is what it adds to the batch's size.
    pub(super) async fn call(&self, item: Item, bytes: usize) -> Result<Output, StoreError> {
        let (reply, result) = oneshot::channel();
        let call = Call { item, bytes, reply };
        self.queue.send(call).map_err(|_| runtime_stopped())?;
        result.await.map_err(|_| runtime_stopped())?
    }
}

impl<Item, Output> Clone for Batcher<Item, Output> {
    fn clone(&self) -> Self {
        Self {
            queue: self.queue.clone(),
        }
    }
}

/// Collects one field of each item, to bind as an array parameter.
pub(super) fn column<'a, Item, Field>(
    items: &'a [Item],
    field: impl Fn(&'a Item) -> Field,
) -> Vec<Field> {
    items.iter().map(field).collect()
}

type Reply<Output> = oneshot::Sender<Result<Output, StoreError>>;

struct Call<Item, Output> {
    item: Item,
    bytes: usize,
    reply: Reply<Output>,
}

struct Batch<Item, Output> {
    items: Vec<Item>,
    replies: Vec<Reply<Output>>,
}

/// Waits for a call, and takes those that are queued behind it too. Returns `None` once the batcher
/// is dropped.
async fn next_batch<Item, Output>(
    calls: &Mutex<mpsc::UnboundedReceiver<Call<Item, Output>>>,
) -> Option<Batch<Item, Output>> {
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

async fn reply_when_sent<Output>(
    sending: impl Future<Output = Result<Vec<Output>, StoreError>>,
    mut replies: Vec<Reply<Output>>,
) {
    let result = tokio::select! {
        biased;
        // Every caller has given up, and the connection may be hanging. Go on to the next batch.
        () = all_closed(&mut replies) => return,
        result = sending => result,
    };
    match result {
        Ok(outputs) => {
            for (reply, output) in replies.into_iter().zip(outputs) {
                let _ = reply.send(Ok(output));
            }
        }
        Err(error) => {
            for reply in replies {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}

async fn all_closed<Output>(replies: &mut [Reply<Output>]) {
    for reply in replies {
        reply.closed().await;
    }
}

fn runtime_stopped() -> StoreError {
    StoreError::message("the tokio runtime in which the store was created has stopped")
}
