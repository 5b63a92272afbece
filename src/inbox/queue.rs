//! What a worker asks of its inbox. Each call to the store has a deadline.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::manage::BATCH;
use super::record::Unreadable;
use super::settings::Inbox;
use crate::delivery::Delivery;
use crate::runtime::offload;
use crate::store::{Job, JobRequest, Settled, Settlement, Stats, StoreError, Ticket, timed};

/// The slowest link over which a payload still arrives before its deadline.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;

const UPKEEP_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_UPKEEP_INTERVAL: Duration = Duration::from_millis(100);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Upkeep that finds little to do takes at most one part in this many of the store's time.
const UPKEEP_REST_FACTOR: u32 = 20;

impl Inbox {
    pub(crate) async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        timed(self.settings.store_timeout, self.store().claim(request)).await
    }

    pub(crate) async fn release(&self, token: i64) -> Result<(), StoreError> {
        let release = self.store().release(self.name(), token);
        timed(self.settings.store_timeout, release).await
    }

    /// Returns a job's payload, and reads it from the store if the claim left it out.
    pub(crate) async fn payload(&self, job: &mut Job) -> Result<Option<Bytes>, StoreError> {
        if job.payload.is_some() {
            return Ok(job.payload.take());
        }
        let _turn = self.settings.payload_reads.acquire().await;
        let transfer = Duration::from_secs(job.size / SLOWEST_BYTES_PER_SECOND);
        let limit = self.settings.store_timeout.saturating_add(transfer);
        timed(limit, self.store().payload(job.ticket.entry)).await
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
    ) -> Result<Vec<Settled>, StoreError> {
        let keep_payloads = self.settings.keep_payloads;
        let settle = self.store().settle(settlements, keep_payloads);
        timed(self.settings.store_timeout, settle).await
    }

    /// Counts the entries that are not finished, which is quicker than counting all.
    pub(crate) async fn pending_stats(&self) -> Result<Stats, StoreError> {
        let stats = self.store().backlog(self.name());
        timed(self.settings.store_timeout, stats).await
    }

    pub(crate) fn wakeups(&self) -> watch::Receiver<()> {
        self.store().wakeups()
    }

    /// Reads a job's delivery, and records its sender as one that writes to the inbox.
    pub(crate) async fn open(&self, job: Job, payload: Bytes) -> Result<Delivery, Unreadable> {
        let codec = self.settings.codec.clone();
        let size = job.size as usize;
        let mut facts = offload(size, move || codec.decode(&payload, job.key)).await?;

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

    /// Has the store expire the entries that are past their retention, in an endless loop.
    pub(crate) async fn keep_pruning(&self) -> Infallible {
        let retention = self.settings.retention;
        let interval = retention.clamp(SHORTEST_UPKEEP_INTERVAL, UPKEEP_INTERVAL);
        loop {
            let started = Instant::now();
            let expire = self.store().expire(self.name(), retention, BATCH);
            let rest = match timed(UPKEEP_TIMEOUT, expire).await {
                // There is more to do. Leave half of the time to deliveries.
                Ok(done) if done >= u64::from(BATCH) => started.elapsed(),
                Ok(_) => (started.elapsed() * UPKEEP_REST_FACTOR).clamp(interval, UPKEEP_TIMEOUT),
                Err(error) => {
                    error.report();
                    interval
                }
            };
            sleep(rest).await;
        }
    }
}
