//! Gets a connection that works, and cleans up after the calls that were given up.
//!
//! Closing a connection does not end a backend that waits for a standby. So before the store runs
//! anything else, it terminates the backends of the calls that it has given up. That keeps the
//! number of server connections within twice [`MAX_CALLS`](super::database::MAX_CALLS).

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::driver::{Connection, Driver, Param};
use crate::store::{StoreError, timed};

/// After a failure, the pool's idle connections may be dead too. For this long, each is checked
/// before it is used.
const SUSPICION: Duration = Duration::from_secs(30);

/// How long to wait for a connection before asking for another one as well.
const HEDGE_DELAY: Duration = Duration::from_millis(200);

/// How long each of those further requests may take.
const HEDGE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the check of a connection may take. A silent one must not keep its place in the pool,
/// or the further requests would find none.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Each call holds an advisory lock on its number; see `tower_webhook.enter`.
const TERMINATE_CALLS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1
      AND (classid::bigint << 32 | objid::bigint) = ANY ($1)";

pub(super) struct Connections {
    pub(super) driver: Box<dyn Driver>,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    last: Option<Instant>,
    /// The calls that may still be running on the server.
    abandoned: Vec<i64>,
}

impl Connections {
    pub(super) fn new(driver: impl Driver) -> Self {
        Self {
            driver: Box::new(driver),
            failures: Mutex::default(),
        }
    }

    /// Returns a connection, or the first error in getting one.
    ///
    /// An idle connection that has gone silent hangs whoever takes it, and a pool can be full of
    /// them. So further requests start beside the first, and the first to succeed wins.
    pub(super) async fn get(&self) -> Result<Box<dyn Connection>, StoreError> {
        // The first request has no time limit, so it keeps its place in the queue of a busy pool.
        let mut first = std::pin::pin!(self.get_one());
        let mut hedges = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                result = &mut first => return result,
                Some(hedged) = hedges.next() => {
                    if let Some(result) = hedged {
                        return result;
                    }
                }
                () = sleep(HEDGE_DELAY) => {
                    hedges.push(timeout(HEDGE_TIMEOUT, self.get_one()).map(Result::ok));
                }
            }
        }
    }

    /// Notes that the connection of this call was closed before its answer came.
    pub(super) fn abandon(&self, call: i64) {
        let mut failures = self.failures();
        failures.last = Some(Instant::now());
        failures.abandoned.push(call);
    }

    async fn get_one(&self) -> Result<Box<dyn Connection>, StoreError> {
        let mut connection = self.driver.connection().await?;
        let (abandoned, is_suspect) = {
            let failures = self.failures();
            let is_suspect = failures.last.is_some_and(|last| last.elapsed() < SUSPICION);
            (failures.abandoned.clone(), is_suspect)
        };
        if !abandoned.is_empty() {
            let calls = [Param::ints(&abandoned, |call| *call)];
            let terminating = connection.query(None, TERMINATE_CALLS, &calls);
            match timed(CHECK_TIMEOUT, terminating).await {
                Err(error) if error.is_outage() => return Err(error),
                // A user who may not terminate backends can still do everything else.
                Err(error) => error.context("cannot end an abandoned call").report(),
                Ok(_) => {}
            }
            self.failures()
                .abandoned
                .retain(|call| !abandoned.contains(call));
        } else if is_suspect {
            timed(CHECK_TIMEOUT, connection.script("")).await?;
        }
        Ok(connection)
    }

    fn failures(&self) -> MutexGuard<'_, Failures> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
