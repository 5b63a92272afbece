//! [`InboxAdmin`] for SQLite. Each method picks a connection and hands it the work.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::error::Result;
use super::matches::{self, Matched, Table};
use super::store::SqliteStore;
use super::transaction::Transaction;
use super::{history, lock, migration, queue, reports};
use crate::store::sql::{epoch_micros, micros};
use crate::store::{
    Digest, Entry, Filter, InboxAdmin, Receipt, State, Stats, StoreError, StoreErrorKind,
};

#[async_trait]
impl InboxAdmin for SqliteStore {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.read(reports::receivers).await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        self.finish_migration().await?;
        let receiver = receiver.to_owned();
        self.read(move |tx| reports::stats(tx, &receiver)).await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        if filter.state.is_none_or(State::is_finished) {
            self.finish_migration().await?;
        }
        let receiver = receiver.to_owned();
        let filter = filter.clone();
        self.read(move |tx| reports::list(tx, &receiver, &filter))
            .await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        let receipt = Receipt::new(key, None);
        let matched = self
            .write(move |tx| matches::find(tx, receipt, Table::Inbox))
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
        self.finish_migration().await?;
        let now = epoch_micros(SystemTime::now());
        self.prune_at(now, receiver, age, limit).await
    }
}

impl SqliteStore {
    /// Prunes as if the time were `now`, in one transaction if the disk has room for that.
    pub(super) async fn prune_at(
        &self,
        now: i64,
        receiver: &str,
        age: Duration,
        limit: u32,
    ) -> Result<u64, StoreError> {
        let cutoff = now - micros(age);
        let prune = |limit| {
            let receiver = receiver.to_owned();
            self.write(move |tx| history::prune(tx, &receiver, cutoff, limit))
        };
        match prune(limit).await {
            Err(error) if error.kind() == StoreErrorKind::Full => {}
            result => return result,
        }

        let mut pruned = 0;
        while pruned < u64::from(limit) && prune(1).await? > 0 {
            pruned += 1;
        }
        Ok(pruned)
    }

    /// Moves a batch of the history of format 1. Returns whether there may be more.
    pub(super) async fn move_history(&self) -> Result<bool, StoreError> {
        let has_more = self.write(migration::move_history).await?;
        if has_more {
            tokio::time::sleep(lock::TURN_FOR_OTHERS).await;
        }
        Ok(has_more)
    }

    async fn finish_migration(&self) -> Result<(), StoreError> {
        // Asking a reader first lets a report run while another connection holds the write lock.
        let is_unfinished = self.read(|tx| migration::is_unfinished(tx.connection));
        if is_unfinished.await? {
            while self.move_history().await? {}
        }
        Ok(())
    }

    /// Applies `change` to each entry, wakes the workers, and returns how many entries changed.
    async fn change_entries(
        &self,
        entries: &[i64],
        change: fn(&Transaction<'_>, i64) -> Result<bool>,
    ) -> Result<u64, StoreError> {
        let changed = self
            .write_each(entries, move |tx, &number| change(tx, number))
            .await?;
        self.wakeups.send_replace(());
        Ok(changed.into_iter().map(u64::from).sum())
    }
}
