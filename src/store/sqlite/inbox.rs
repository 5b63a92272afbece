//! [`InboxStore`] for SQLite. Each method picks a connection and hands it the work.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::store::SqliteStore;
use super::{claim, clock, jobs, payloads, queue, reports};
use crate::store::{
    Admission, InboxStore, Job, JobRequest, NewEntry, Settled, Settlement, Stats, StoreError,
    Ticket,
};

#[async_trait]
impl InboxStore for SqliteStore {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let admission = self.write(move |tx| queue::accept(tx, &entry)).await?;
        if matches!(admission, Admission::Stored | Admission::Known) {
            self.wakeups.send_replace(());
        }
        Ok(admission)
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let request = request.clone();
        self.write(move |tx| claim::claim(tx, &request)).await
    }

    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError> {
        let receiver = receiver.to_owned();
        self.write(move |tx| jobs::release(tx, &receiver, token))
            .await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        self.read(move |tx| payloads::read(tx, entry)).await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        self.write_each(tickets, move |tx, &ticket| jobs::renew(tx, ticket, lease))
            .await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        self.write_each(settlements, move |tx, settlement| {
            jobs::settle(tx, settlement, keep_payloads)
        })
        .await
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        let receiver = receiver.to_owned();
        self.read(move |tx| reports::backlog(tx, &receiver)).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn expire(
        &self,
        receiver: &str,
        retention: Duration,
        limit: u32,
    ) -> Result<u64, StoreError> {
        let name = receiver.to_owned();
        let check_clock = self.write(move |tx| {
            let now = clock::trusted_now(tx)?;
            Ok((now, clock::repair(tx, &name, limit)?))
        });
        let (now, has_more_to_repair) = check_clock.await?;
        let pruned = self.prune_at(now, receiver, retention, limit).await?;
        let has_more_to_move = self.move_history().await?;

        if has_more_to_repair || has_more_to_move {
            return Ok(limit.into());
        }
        Ok(pruned)
    }
}
