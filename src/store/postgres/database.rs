//! Calls the store's SQL functions, each within a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::checkout::Connections;
use super::driver::{BEGIN, Param, Rows};
use crate::store::{StoreError, StoreErrorKind, fresh_token, timed};

/// The most calls, and so the most pooled connections, at once.
pub(super) const MAX_CALLS: usize = 8;

/// The most reports at once, so that they cannot take all connections.
const MAX_REPORTS: usize = 2;

const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a call may go without an answer at first. It leaves an accept the time to try again on
/// another connection, and is longer than the functions' `lock_timeout`.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(3);

/// The patience doubles after a timeout, up to this many times, so that a slow server still works.
const MAX_DOUBLINGS: u32 = 4;

/// A call that sends much gets a millisecond more for each of this many bytes.
const BYTES_PER_MILLISECOND: usize = 500;

/// A report may read the whole history.
const REPORT_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Database {
    pub(super) connections: Connections,
    /// Whether it is known that no rows of an older format are left.
    pub(super) is_migrated: AtomicBool,
    /// What opens a transaction around each call, or `None` if the server's defaults will do.
    begin: Option<&'static str>,
    calls: Arc<Semaphore>,
    reports: Semaphore,
    doublings: AtomicU32,
}

impl Database {
    pub(super) fn new(connections: Connections, is_read_committed: bool) -> Self {
        Self {
            connections,
            is_migrated: AtomicBool::new(false),
            begin: (!is_read_committed).then_some(BEGIN),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            reports: Semaphore::new(MAX_REPORTS),
            doublings: AtomicU32::new(0),
        }
    }

    /// Calls a function that is quick on a healthy server. `$1` is the call's number, and `params`
    /// follow it.
    pub(super) async fn call(
        &self,
        sql: &'static str,
        params: Vec<Param<'_>>,
    ) -> Result<Rows, StoreError> {
        let doublings = self.doublings.load(Relaxed);
        let patience = SHORTEST_PATIENCE * 2_u32.pow(doublings);
        let transfer = Duration::from_millis((size(&params) / BYTES_PER_MILLISECOND) as u64);
        let (result, took) = self.run(sql, params, patience + transfer).await?;

        if took >= patience + transfer {
            self.doublings
                .store(MAX_DOUBLINGS.min(doublings + 1), Relaxed);
        } else if doublings > 0 && result.is_ok() && took < patience / 4 {
            self.doublings.store(doublings - 1, Relaxed);
        }
        result
    }

    /// Like [`call`](Self::call), for a function that may read many rows.
    pub(super) async fn report(
        &self,
        sql: &'static str,
        params: Vec<Param<'_>>,
    ) -> Result<Rows, StoreError> {
        let _turn = self.reports.acquire().await;
        let (result, _took) = self.run(sql, params, REPORT_TIMEOUT).await?;
        result
    }

    /// Returns the call's result and how long the server took, or an error if it was never sent.
    async fn run(
        &self,
        sql: &'static str,
        mut params: Vec<Param<'_>>,
        limit: Duration,
    ) -> Result<(Result<Rows, StoreError>, Duration), StoreError> {
        let number = fresh_token()?;
        params.insert(0, Param::int(number));
        let checkout = async {
            let turn = self.calls.clone().acquire_owned().await.ok();
            Ok((turn, self.connections.get().await?))
        };
        let (turn, mut connection) = timed(CHECKOUT_TIMEOUT, checkout)
            .await
            .map_err(|error| error.context("cannot get a connection"))?;

        let call = Unanswered {
            connections: &self.connections,
            number,
        };
        let started = Instant::now();
        let result = match timeout(limit, connection.query(self.begin, sql, &params)).await {
            Err(_elapsed) => Err(StoreError::timeout(limit)),
            // The connection is broken, or after a failover it may lead to a standby for good.
            Ok(Err(error)) if error.kind() == StoreErrorKind::Unavailable => Err(error),
            Ok(answer) => {
                call.answered();
                connection.release(turn);
                answer
            }
        };
        Ok((result, started.elapsed()))
    }
}

/// Marks a call as abandoned when it is dropped, which also covers a caller that stops waiting.
struct Unanswered<'a> {
    connections: &'a Connections,
    number: i64,
}

impl Unanswered<'_> {
    fn answered(self) {
        std::mem::forget(self);
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.connections.abandon(self.number);
    }
}

/// The bytes in the parameters, leaving out those that are always short.
fn size(params: &[Param<'_>]) -> usize {
    let mut bytes = 0;
    for param in params {
        if let Param::Blobs(blobs) = param {
            bytes += blobs.iter().flatten().map(|blob| blob.len()).sum::<usize>();
        }
    }
    bytes
}
