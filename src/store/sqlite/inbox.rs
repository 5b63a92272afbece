use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::OptionalExtension;
use tokio::sync::watch;

use super::matches::{self, Matched};
use super::store::SqliteStore;
use super::writer::Step;
use super::{queue, reports};
use crate::store::fresh_token;
use crate::store::sql::micros;
use crate::store::{
    Admission, Digest, Entry, Filter, InboxStore, Job, JobRequest, NewEntry, Receipt, Settlement,
    State, Stats, StoreError, Ticket,
};

#[async_trait]
impl InboxStore for SqliteStore {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let admission = self.write(move |step| queue::accept(step, &entry)).await?;
        self.wakeups
            .send_if_modified(|()| matches!(admission, Admission::Stored | Admission::Known));
        Ok(admission)
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let (request, token) = (request.clone(), fresh_token()?);
        self.write(move |step| queue::claim(step, &request, token))
            .await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        self.each(tickets, move |step, ticket| {
            Ok(step.execute(
                sql!("queue_renew"),
                [ticket.entry, ticket.token, step.now + micros(lease)],
            )? == 1)
        })
        .await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError> {
        self.each(settlements, move |step, settlement| {
            queue::settle(step, settlement, keep_payloads)
        })
        .await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.read(|step| {
            step.connection
                .prepare(sql!("receivers"))?
                .query_map([], |row| row.get(0))?
                .collect()
        })
        .await
    }

    async fn stats(&self, receiver: &str, with_finished: bool) -> Result<Stats, StoreError> {
        let receiver = receiver.to_owned();
        self.read(move |step| reports::stats(step, &receiver, with_finished))
            .await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let (receiver, filter) = (receiver.to_owned(), filter.clone());
        self.read(move |step| reports::list(step, &receiver, &filter))
            .await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        let matched = self
            .write(move |step| {
                matches::find(
                    step,
                    Receipt {
                        key,
                        fingerprint: None,
                    },
                    true,
                )
            })
            .await?;
        Ok(!matches!(matched, Matched::Nothing))
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        self.read(move |step| {
            step.row(sql!("payload_select"), [entry], |row| {
                row.get::<_, Vec<u8>>(0).map(Bytes::from)
            })
            .optional()
        })
        .await
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.count_changed(entries, queue::replay).await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.count_changed(entries, queue::discard).await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let receiver = receiver.to_owned();
        self.write(move |step| queue::prune(step, &receiver, micros(age), limit))
            .await
    }
}

impl SqliteStore {
    /// Applies `change` to each item in one transaction.
    async fn each<I, T>(
        &self,
        items: &[I],
        change: impl Fn(Step<'_>, &I) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Vec<T>, StoreError>
    where
        I: Clone + Send + 'static,
        T: Send + 'static,
    {
        let items = items.to_vec();
        self.write(move |step| items.iter().map(|item| change(step, item)).collect())
            .await
    }

    async fn count_changed(
        &self,
        entries: &[i64],
        change: fn(Step<'_>, i64) -> rusqlite::Result<bool>,
    ) -> Result<u64, StoreError> {
        let changed = self
            .each(entries, move |step, &entry| change(step, entry))
            .await?;
        self.wakeups.send_replace(());
        Ok(changed.into_iter().map(u64::from).sum())
    }
}
