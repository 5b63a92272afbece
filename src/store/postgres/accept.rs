//! Concurrent accepts share a statement and its commit. A lone one is sent at once.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_postgres::types::Type;

use super::database::Database;
use super::wakeups::Wakeups;
use crate::store::{Admission, NewEntry, StoreError};

/// Several, so that one batch is prepared while others wait for the disk.
const BATCHES_IN_FLIGHT: usize = 4;
const LARGEST_BATCH: usize = 128;
const LARGEST_BATCH_BYTES: usize = 4 << 20;

type Reply = oneshot::Sender<Result<Admission, StoreError>>;

#[derive(Clone)]
pub(super) struct Accepts(mpsc::UnboundedSender<(NewEntry, Reply)>);

impl Accepts {
    pub(super) fn start(database: Database, wakeups: Arc<Wakeups>) -> Self {
        let (accepts, mut queue) = mpsc::unbounded_channel::<(NewEntry, Reply)>();
        let slots = Arc::new(Semaphore::new(BATCHES_IN_FLIGHT));
        tokio::spawn(async move {
            while let (Ok(slot), Some(first)) = (slots.clone().acquire_owned().await, queue.recv().await) {
                let (mut entries, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
                // A caller that has timed out has been told that nothing is promised.
                for (entry, reply) in std::iter::once(first)
                    .chain(std::iter::from_fn(|| queue.try_recv().ok()))
                    .filter(|(_, reply)| !reply.is_closed())
                {
                    bytes += entry.payload.len();
                    entries.push(entry);
                    replies.push(reply);
                    if entries.len() >= LARGEST_BATCH || bytes >= LARGEST_BATCH_BYTES {
                        break;
                    }
                }
                let (database, wakeups) = (database.clone(), wakeups.clone());
                tokio::spawn(async move {
                    commit(&database, &wakeups, &entries, replies).await;
                    drop(slot);
                });
            }
        });
        Self(accepts)
    }

    pub(super) async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.send((entry, reply)).ok();
        answer.await.map_err(|_| StoreError::new("the runtime in which the store was made has stopped"))?
    }
}

async fn commit(database: &Database, wakeups: &Wakeups, entries: &[NewEntry], mut replies: Vec<Reply>) {
    let verdicts = tokio::select! {
        biased;
        // Nobody is left to tell, and the connection may hang: give up the slot.
        () = async { for reply in &mut replies { reply.closed().await } } => return,
        verdicts = send(database, entries) => verdicts,
    };
    if verdicts.as_ref().is_ok_and(|verdicts| verdicts.iter().any(|verdict| matches!(&**verdict, "stored" | "known"))) {
        wakeups.announce();
    }
    for (index, reply) in replies.into_iter().enumerate() {
        let admission = match verdicts.as_ref().map(|verdicts| verdicts.get(index).map(String::as_str)) {
            Ok(Some("stored")) => Ok(Admission::Stored),
            Ok(Some("known")) => Ok(Admission::Known),
            Ok(Some("duplicate")) => Ok(Admission::Duplicate),
            Ok(Some("replay")) => Ok(Admission::Replay),
            Ok(Some("full")) => Ok(Admission::Full),
            Ok(other) => Err(StoreError::new(format!("unknown verdict {other:?}"))),
            Err(error) => Err(StoreError::new(error.to_string())),
        };
        reply.send(admission).ok();
    }
}

async fn send(database: &Database, entries: &[NewEntry]) -> Result<Vec<String>, StoreError> {
    fn column<'a, T>(entries: &'a [NewEntry], field: impl Fn(&'a NewEntry) -> T) -> Vec<T> {
        entries.iter().map(field).collect()
    }
    database
        .value(
            "SELECT tower_webhook.accept($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
            &[
                (&column(entries, |entry| &entry.receipt.key.0[..]), Type::BYTEA_ARRAY),
                (
                    &column(entries, |entry| entry.receipt.fingerprint.as_ref().map(|digest| &digest.0[..])),
                    Type::BYTEA_ARRAY,
                ),
                (&column(entries, |entry| entry.line.as_ref().map(|digest| &digest.0[..])), Type::BYTEA_ARRAY),
                (&column(entries, |entry| &entry.receiver), Type::TEXT_ARRAY),
                (&column(entries, |entry| &entry.summary.id), Type::TEXT_ARRAY),
                (&column(entries, |entry| &entry.summary.event), Type::TEXT_ARRAY),
                (&column(entries, |entry| &entry.summary.action), Type::TEXT_ARRAY),
                (&column(entries, |entry| &entry.summary.repository), Type::TEXT_ARRAY),
                (&column(entries, |entry| entry.summary.repository_id.map(u64::cast_signed)), Type::INT8_ARRAY),
                (&column(entries, |entry| &entry.summary.tenant), Type::TEXT_ARRAY),
                (&column(entries, |entry| &entry.summary.secret_label), Type::TEXT_ARRAY),
                (&column(entries, |entry| entry.summary.size.cast_signed()), Type::INT8_ARRAY),
                (&column(entries, |entry| &entry.payload[..]), Type::BYTEA_ARRAY),
                (&column(entries, |entry| entry.has_room), Type::BOOL_ARRAY),
            ],
        )
        .await
}
