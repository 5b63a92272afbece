//! An inbox in memory.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::Clock;
use super::entries::Entries;
use crate::error::BoxError;
use crate::store::{
    Admission, Digest, Entry, Filter, InboxAdmin, InboxStore, Job, JobRequest, NewEntry, Settled,
    Settlement, Stats, StoreError, Ticket,
};

/// An inbox store for tests.
///
/// It is not durable, and every claim scans the whole backlog. It follows tokio's clock, so a test
/// can pause and advance its time.
#[derive(Clone)]
pub struct MemoryInbox {
    entries: Arc<Mutex<Entries>>,
    wakeups: watch::Sender<()>,
    clock: Clock,
    /// The wall-clock time at which `clock` read zero.
    started_at: SystemTime,
}

impl MemoryInbox {
    /// Creates an empty inbox store.
    pub fn new() -> Self {
        Self {
            entries: Arc::default(),
            wakeups: watch::Sender::new(()),
            clock: Clock::start(),
            started_at: SystemTime::now(),
        }
    }

    /// Runs `effects` and completes the delivery in one step, so that they happen exactly once.
    ///
    /// This stands in for `SqliteStore::complete_with` and `PostgresStore::complete_in` when you
    /// test a handler. The store cannot undo what `effects` does, so make changes only after the
    /// last thing that can fail.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    /// use std::time::Duration;
    /// use tower::service_fn;
    /// use tower_webhook::store::{MemoryInbox, StoreError, StoreErrorKind};
    /// use tower_webhook::{BoxError, Delivery, Inbox, testing::TestDelivery};
    ///
    /// #[derive(Clone, Default)]
    /// struct App {
    ///     store: MemoryInbox,
    ///     forks: Arc<AtomicU32>,
    /// }
    ///
    /// async fn count(app: App, delivery: Delivery) -> Result<(), BoxError> {
    ///     let effects = || {
    ///         app.forks.fetch_add(1, SeqCst);
    ///         Ok(())
    ///     };
    ///     app.store.complete_with(delivery.ticket()?, effects).await
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// tokio::time::pause();
    /// let app = App::default();
    /// let inbox = Inbox::new("test", app.store.clone());
    /// inbox.accept(&TestDelivery::new("fork", "{}").delivery()).await?;
    ///
    /// // A worker claims the delivery, and then stalls until its lease has run out.
    /// let (sender, mut claimed) = tokio::sync::mpsc::unbounded_channel();
    /// let stall = service_fn(move |delivery| {
    ///     sender.send(delivery).unwrap();
    ///     std::future::pending::<Result<(), BoxError>>()
    /// });
    /// let stalled = tokio::spawn(inbox.worker(stall).drain());
    /// let stale = claimed.recv().await.unwrap();
    /// stalled.abort();
    /// tokio::time::sleep(Duration::from_secs(60)).await;
    ///
    /// // Another worker takes over.
    /// let state = app.clone();
    /// let handler = service_fn(move |delivery| count(state.clone(), delivery));
    /// assert_eq!(inbox.worker(handler).drain().await?.completed, 1);
    ///
    /// // The first worker's handler comes too late.
    /// let error = count(app.clone(), stale).await.unwrap_err();
    /// assert_eq!(error.downcast::<StoreError>()?.kind(), StoreErrorKind::TakenOver);
    /// assert_eq!(app.forks.load(SeqCst), 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If `effects` returns an error, the delivery is not completed and that error is returned.
    ///
    /// If another worker has taken the delivery over, or it is completed already, `effects` does
    /// not run. The error is then a [`StoreError`] of the kind [`TakenOver`](crate::store::StoreErrorKind::TakenOver).
    pub async fn complete_with<T>(
        &self,
        ticket: Ticket,
        effects: impl FnOnce() -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let mut entries = self.lock();
        let row = entries
            .completable_by(ticket)
            .ok_or_else(StoreError::taken_over)?;
        let output = effects()?;
        row.complete();
        Ok(output)
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl InboxStore for MemoryInbox {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let admission = self.lock().accept(entry, self.clock.now());
        if matches!(admission, Admission::Stored | Admission::Known) {
            self.wakeups.send_replace(());
        }
        Ok(admission)
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        Ok(self.lock().claim(request, self.clock.now()))
    }

    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError> {
        self.lock().release(receiver, token);
        self.wakeups.send_replace(());
        Ok(())
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        Ok(self.lock().payload(entry))
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        let mut entries = self.lock();
        let lease_ends = self.clock.now().saturating_add(lease);
        Ok(tickets
            .iter()
            .map(|&ticket| entries.renew(ticket, lease_ends))
            .collect())
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        let mut entries = self.lock();
        Ok(entries.settle(settlements, keep_payloads, self.clock.now()))
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        self.stats(receiver).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }
}

#[async_trait]
impl InboxAdmin for MemoryInbox {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        let entries = self.lock();
        let names: BTreeSet<_> = entries.rows().map(|row| row.receiver.clone()).collect();
        Ok(names.into_iter().collect())
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        let entries = self.lock();
        let now = self.clock.now();
        let mut stats = Stats::default();
        for row in entries.rows().filter(|row| row.receiver == receiver) {
            let age = now.saturating_sub(row.queued_at);
            stats.add(row.state, 1, row.summary.size, age);
        }
        Ok(stats)
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let entries = self.lock();
        let unblocked: HashSet<_> = entries.unblocked().map(|row| row.number).collect();
        Ok(entries
            .rows()
            .filter(|row| row.receiver == receiver)
            .map(|row| row.to_entry(self.started_at, unblocked.contains(&row.number)))
            .filter(|entry| filter.matches(entry))
            .take(filter.limit as usize)
            .collect())
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        Ok(self.lock().find(key).is_some())
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        let replayed = self.lock().replay(entries, self.clock.now());
        self.wakeups.send_replace(());
        Ok(replayed)
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        Ok(self.lock().discard(entries, self.clock.now()))
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        Ok(self.lock().prune(receiver, age, limit, self.clock.now()))
    }
}

impl Default for MemoryInbox {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryInbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryInbox").finish_non_exhaustive()
    }
}
