//! What a worker asks of its inbox. Each call to the store has a deadline.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::record::Unreadable;
use super::settings::Inbox;
use crate::delivery::Delivery;
use crate::runtime::offload;
use crate::store::{Job, JobRequest, Settlement, State, Stats, StoreError, Ticket, timed};

/// Ends a round of pruning whose connection hangs. The next round carries on from there.
const PRUNE_TIMEOUT: Duration = Duration::from_secs(600);
const SHORTEST_PRUNE_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_PRUNE_INTERVAL: Duration = Duration::from_secs(60);

impl Inbox {
    pub(crate) async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        timed(self.settings.store_timeout, self.store().claim(request)).await
    }

    pub(crate) async fn renew(
        &self,
        tickets: &[Ticket],
        lease: Duration,
    ) -> Result<Vec<bool>, StoreError> {
        let renew = self.store().renew(tickets, lease);
        timed(self.settings.store_timeout, renew).await
    }

    pub(crate) async fn settle(
        &self,
        settlements: &[Settlement],
    ) -> Result<Vec<Option<State>>, StoreError> {
        let keep_payloads = self.settings.keep_payloads;
        let settle = self.store().settle(settlements, keep_payloads);
        timed(self.settings.store_timeout, settle).await
    }

    /// Counts the entries that are not finished, which is quicker than counting all.
    pub(crate) async fn pending_stats(&self) -> Result<Stats, StoreError> {
        let stats = self.store().stats(self.name(), false);
        timed(self.settings.store_timeout, stats).await
    }

    pub(crate) fn wakeups(&self) -> watch::Receiver<()> {
        self.store().wakeups()
    }

    /// Reads a job's delivery, and records its sender as one that writes to the inbox.
    pub(crate) async fn open(&self, job: Job) -> Result<Delivery, Unreadable> {
        let codec = self.settings.codec.clone();
        let size = job.size as usize;
        let mut facts = offload(size, move || codec.decode(&job.payload, job.key)).await?;

        let senders = &self.settings.senders;
        senders.add(&facts.provider);
        if facts.notes.several_senders {
            senders.set_several();
        }
        facts.notes.several_senders = senders.are_several();
        Ok(Delivery::new(facts))
    }

    pub(crate) fn has_several_senders(&self) -> bool {
        self.settings.senders.are_several()
    }

    /// Prunes the entries that are past their retention, in an endless loop.
    pub(crate) async fn keep_pruning(&self) -> Infallible {
        let retention = self.settings.retention;
        let interval = retention.clamp(SHORTEST_PRUNE_INTERVAL, LONGEST_PRUNE_INTERVAL);
        loop {
            if let Ok(Err(error)) = timeout(PRUNE_TIMEOUT, self.prune(retention)).await {
                error.report();
            }
            sleep(interval).await;
        }
    }
}
