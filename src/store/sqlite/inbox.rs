//! [`InboxStore`] for SQLite. Each method picks a connection and hands it the work.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::matches::{self, Matched, Table};
use super::store::SqliteStore;
use super::transaction::Transaction;
use super::{jobs, queue, reports};
use crate::store::{
    Admission, Digest, Entry, Filter, InboxAdmin, InboxStore, Job, JobRequest, NewEntry, Receipt,
    Settled, Settlement, State, Stats, StoreError, Ticket,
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
        let token = request.token;
        self.write(move |tx| jobs::claim(tx, &request, token)).await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        self.write_each(tickets, move |tx, ticket| jobs::renew(tx, ticket, lease))
            .await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        let states: Result<Vec<Option<State>>, StoreError> = {
            self.write_each(settlements, move |tx, settlement| {
                jobs::settle(tx, &settlement, keep_payloads)
            })
            .await
        };
        Ok(states?
            .into_iter()
            .map(|state| state.map_or(Settled::Stale, Settled::Recorded))
            .collect())
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        let receiver = receiver.to_owned();
        self.read(move |tx| reports::stats(tx, &receiver, false))
            .await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        self.read(move |tx| reports::payload(tx, entry)).await
    }

    async fn release(&self, _receiver: &str, _token: i64) -> Result<(), StoreError> {
        Ok(())
    }
}

#[async_trait]
impl InboxAdmin for SqliteStore {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.read(reports::receivers).await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        let receiver = receiver.to_owned();
        self.read(move |tx| reports::stats(tx, &receiver, true))
            .await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let receiver = receiver.to_owned();
        let filter = filter.clone();
        self.read(move |tx| reports::list(tx, &receiver, &filter))
            .await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        let receipt = Receipt::new(key, None);
        let matched = self
            .write(move |tx| matches::find(tx, receipt, Table::Deliveries))
            .await?;
        Ok(!matches!(matched, Matched::Nothing))
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change_entries(entries, queue::replay).await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change_entries(entries, queue::discard).await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let receiver = receiver.to_owned();
        self.write(move |tx| queue::prune(tx, &receiver, age, limit))
            .await
    }
}

impl SqliteStore {
    /// Runs `operation` on each item, all in one transaction.
    async fn write_each<I, T>(
        &self,
        items: &[I],
        operation: impl Fn(Transaction<'_>, I) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Vec<T>, StoreError>
    where
        I: Clone + Send + 'static,
        T: Send + 'static,
    {
        let items = items.to_vec();
        self.write(move |tx| items.into_iter().map(|item| operation(tx, item)).collect())
            .await
    }

    /// Applies `change` to each entry, wakes the workers, and returns how many entries changed.
    async fn change_entries(
        &self,
        entries: &[i64],
        change: fn(Transaction<'_>, i64) -> rusqlite::Result<bool>,
    ) -> Result<u64, StoreError> {
        let changed = self.write_each(entries, change).await?;
        self.wakeups.send_replace(());
        Ok(changed.into_iter().map(u64::from).sum())
    }
}
