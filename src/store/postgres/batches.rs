//! Concurrent calls share a statement and its commit. A lone one is sent at once.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::store::StoreError;

/// One batch is worked on while the other waits for the disk. More make smaller batches, which pays only on a slow disk.
const IN_FLIGHT: usize = 2;
const LARGEST: usize = 128;
const LARGEST_BYTES: usize = 4 << 20;

type Reply<Answer> = oneshot::Sender<Result<Answer, StoreError>>;

pub(super) struct Batches<Item, Answer>(mpsc::UnboundedSender<Call<Item, Answer>>);

struct Call<Item, Answer> {
    item: Item,
    bytes: usize,
    reply: Reply<Answer>,
}

impl<Item: Send + 'static, Answer: Send + 'static> Batches<Item, Answer> {
    /// `send` gives one answer for each item, in their order.
    pub(super) fn start<F>(send: impl Fn(Vec<Item>) -> F + Clone + Send + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Vec<Answer>, StoreError>> + Send,
    {
        let (calls, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..IN_FLIGHT {
            let (queue, send) = (queue.clone(), send.clone());
            tokio::spawn(async move {
                while let Some((items, replies)) = gather(&queue).await {
                    answer(send(items), replies).await;
                }
            });
        }
        Arc::new(Self(calls))
    }

    pub(super) async fn call(&self, item: Item, bytes: usize) -> Result<Answer, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Call { item, bytes, reply }).ok();
        answer
            .await
            .map_err(|_| StoreError::new("the runtime in which the store was made has stopped"))?
    }
}

/// Waits for a call and takes those behind it too. `None` once the store is dropped.
async fn gather<Item, Answer>(
    queue: &Mutex<mpsc::UnboundedReceiver<Call<Item, Answer>>>,
) -> Option<(Vec<Item>, Vec<Reply<Answer>>)> {
    let mut queue = queue.lock().await;
    let first = queue.recv().await?;
    let (mut items, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
    let calls = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
    // A caller that has timed out has been told that nothing is promised.
    for call in calls.filter(|call| !call.reply.is_closed()) {
        bytes += call.bytes;
        items.push(call.item);
        replies.push(call.reply);
        if items.len() >= LARGEST || bytes >= LARGEST_BYTES {
            break;
        }
    }
    Some((items, replies))
}

async fn answer<Answer>(
    sending: impl Future<Output = Result<Vec<Answer>, StoreError>>,
    mut replies: Vec<Reply<Answer>>,
) {
    let answers = tokio::select! {
        biased;
        // Nobody is left to tell, and the connection may hang: turn to the next batch.
        () = async { for reply in &mut replies { reply.closed().await } } => return,
        answers = sending => answers,
    };
    match answers {
        Ok(answers) => replies
            .into_iter()
            .zip(answers)
            .for_each(|(reply, answer)| drop(reply.send(Ok(answer)))),
        Err(error) => replies
            .into_iter()
            .for_each(|reply| drop(reply.send(Err(error.clone())))),
    }
}

/// One field of each item, as an array parameter.
pub(super) fn column<'a, Item, Field>(
    items: &'a [Item],
    field: impl Fn(&'a Item) -> Field,
) -> Vec<Field> {
    items.iter().map(field).collect()
}
