//! The memory that all requests share. [`Ledger`] has the rules; this makes requests follow them.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderMap;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::ledger::{Holding, Ledger, Status, UploadId};
use super::limits::{Length, Limits};
use super::upload::Upload;
use crate::response::Refusal;

const REBALANCE_INTERVAL: Duration = Duration::from_millis(10);

/// What a header map spends on each entry besides its text.
const HEADER_COST: usize = 128;

#[derive(Debug)]
pub(super) struct Budget(Mutex<State>);

#[derive(Debug)]
struct State {
    ledger: Ledger,
    /// Runs only while memory could run short.
    rebalancer: Option<JoinHandle<()>>,
}

impl Budget {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            ledger: Ledger::new(limits),
            rebalancer: None,
        })))
    }

    /// Changes the ledger, and starts the rebalancer if that has become necessary.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger, Instant) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state.ledger, Instant::now());
        // The task also finishes when the runtime that it was started on shuts down.
        let is_stopped = state
            .rebalancer
            .as_ref()
            .is_none_or(JoinHandle::is_finished);
        if is_stopped && state.ledger.needs_rebalancing() {
            state.rebalancer = Some(tokio::spawn(self.clone().rebalance()));
        }
        result
    }

    async fn rebalance(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REBALANCE_INTERVAL).await;
            let mut state = self.lock();
            state.ledger.rebalance(Instant::now());
            if !state.ledger.needs_rebalancing() {
                state.rebalancer = None;
                return;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request's share of the budget while its body arrives. It is returned when dropped.
pub(crate) struct Meter<'a> {
    budget: &'a Arc<Budget>,
    headers: &'a HeaderMap,
    length: Length,
    /// `None` until the request has to wait for something, which most never do.
    entry: Option<(UploadId, Arc<Notify>)>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(budget: &'a Arc<Budget>, headers: &'a HeaderMap, length: Length) -> Self {
        Self {
            budget,
            headers,
            length,
            entry: None,
        }
    }

    /// Awaits `future`, unless the request is evicted first.
    pub(crate) async fn wait_for<F: Future>(&mut self, future: F) -> Result<F::Output, Refusal> {
        let mut future = pin!(future);
        if let Some(output) = future.as_mut().now_or_never() {
            return Ok(output);
        }
        let (id, changed) = self.enter();
        while self.status(id) != Status::Evicted {
            tokio::select! {
                biased;
                output = &mut future => return Ok(output),
                () = changed.notified() => {}
            }
        }
        Err(Refusal::STALLED)
    }

    /// Counts a small body that has arrived whole. Returns `None` if it must wait for memory like
    /// any other.
    pub(super) fn admit_whole(&mut self, bytes: usize) -> Option<Reservation> {
        let holding = self.budget.lock().ledger.admit_whole(bytes)?;
        Some(self.reservation(holding))
    }

    /// Counts a frame, and waits until there is memory to read on.
    pub(super) async fn count(&mut self, bytes: usize) -> Result<(), Refusal> {
        let (id, changed) = self.enter();
        let mut status = self
            .budget
            .update(|ledger, now| ledger.receive(id, bytes, now));
        while status == Status::Paused {
            changed.notified().await;
            status = self.status(id);
        }
        match status {
            Status::Evicted => Err(Refusal::NO_MEMORY),
            _ => Ok(()),
        }
    }

    /// Ends the upload with a body of `bytes`.
    pub(super) fn finish(&mut self, bytes: usize) -> Reservation {
        let (id, _) = self.enter();
        let holding = self.budget.lock().ledger.finish(id, bytes);
        self.entry = None;
        self.reservation(holding)
    }

    fn enter(&mut self) -> (UploadId, Arc<Notify>) {
        let entry = self.entry.get_or_insert_with(|| {
            let header_bytes = self
                .headers
                .iter()
                .map(|(name, value)| name.as_str().len() + value.len() + HEADER_COST)
                .sum();
            self.budget.update(|ledger, now| {
                ledger.begin(Upload::new(header_bytes, self.length, now), now)
            })
        });
        entry.clone()
    }

    fn status(&self, id: UploadId) -> Status {
        self.budget.lock().ledger.status(id)
    }

    fn reservation(&self, holding: Holding) -> Reservation {
        Reservation {
            budget: self.budget.clone(),
            holding,
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if let Some((id, _)) = self.entry {
            self.budget.lock().ledger.remove(id);
        }
    }
}

/// A complete body's share of the budget. It is returned when dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    holding: Holding,
}

impl Reservation {
    /// Counts more bytes that are in memory already.
    pub(crate) fn extend(&mut self, bytes: usize) {
        self.budget.lock().ledger.extend(&mut self.holding, bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.lock().ledger.release(self.holding);
    }
}
