//! Gets a connection that works, and cleans up after the calls that were given up.
//!
//! Closing a connection does not end a backend that waits for a standby. So before the store runs
//! anything else, it terminates the backends of the calls that it has given up. That keeps the
//! number of server connections within twice [`MAX_CALLS`].

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::database::MAX_CALLS;
use super::driver::{Connection, Driver, Param};
use crate::store::{StoreError, timed};
use crate::telemetry;

/// After a failure, the pool's idle connections may be dead too. For this long, each is checked
/// before it is used.
const SUSPICION: Duration = Duration::from_secs(30);

/// How long to wait for a connection before asking for another one as well.
const HEDGE_DELAY: Duration = Duration::from_millis(200);

/// How long each of those further requests may take.
const HEDGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A wait this long is logged, since the caller's own timeout cannot say what it waited for.
const LONG_WAIT: Duration = Duration::from_secs(4);

/// How long the check of a connection may take. A silent one must not keep its place in the pool,
/// or the further requests would find none.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Selects a row if this message has started a transaction, and so the session was in none.
const IS_OUTSIDE_TRANSACTION: &str =
    "SELECT 1 WHERE transaction_timestamp() = statement_timestamp()";

/// Each call holds an advisory lock on its number; see `tower_webhook.enter`. A backend belongs to
/// the role that logged in, so any `SET ROLE` is undone for this statement.
const TERMINATE_CALLS: &str = "
    SELECT (SELECT wait_event FROM pg_stat_get_activity(pid)) AS wait_event,
           pg_terminate_backend(pid)
    FROM set_config('role', 'none', true), pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1
      AND (classid::bigint << 32 | objid::bigint) = ANY ($1)";

pub(super) struct Connections {
    pub(super) driver: Box<dyn Driver>,
    hedges: Semaphore,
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
            hedges: Semaphore::new(MAX_CALLS),
            failures: Mutex::default(),
        }
    }

    /// Returns a connection that is ready for a call.
    ///
    /// An idle connection that has gone silent hangs whoever takes it, and a pool can be full of
    /// them, or in use. So further requests start beside the first, and the first to succeed wins.
    pub(super) async fn get(&self) -> Result<Box<dyn Connection>, StoreError> {
        // The first request has no time limit, so it keeps its place in the queue of a busy pool.
        let mut first = pin!(async { self.prepare(self.driver.connection().await?).await });
        let mut hedges = FuturesUnordered::new();
        let mut report_at = Instant::now() + LONG_WAIT;
        loop {
            tokio::select! {
                biased;
                result = &mut first => return result,
                Some(hedged) = hedges.next() => {
                    if let Some(connection) = hedged {
                        return Ok(connection);
                    }
                }
                () = sleep(HEDGE_DELAY) => hedges.push(self.hedge()),
            }
            if Instant::now() >= report_at {
                report_at += LONG_WAIT;
                let cause = "all connections of the pool are in use, or the server does not answer";
                telemetry::outage("the store is waiting for a connection", cause);
            }
        }
    }

    /// Notes that the connection of this call was closed before its answer came.
    pub(super) fn abandon(&self, call: i64) {
        let mut failures = self.failures();
        failures.last = Some(Instant::now());
        failures.abandoned.push(call);
    }

    /// Only the first request's error counts, so this returns `None` for any failure.
    async fn hedge(&self) -> Option<Box<dyn Connection>> {
        let _turn = self.hedges.try_acquire().ok()?;
        let request = async { self.prepare(self.driver.spare_connection().await?).await };
        timed(HEDGE_TIMEOUT, request).await.ok()
    }

    async fn prepare(
        &self,
        mut connection: Box<dyn Connection>,
    ) -> Result<Box<dyn Connection>, StoreError> {
        let (abandoned, is_suspect) = {
            let failures = self.failures();
            let is_suspect = failures.last.is_some_and(|last| last.elapsed() < SUSPICION);
            (failures.abandoned.clone(), is_suspect)
        };
        if is_suspect || self.driver.is_shared() {
            timed(CHECK_TIMEOUT, leave_transaction(&mut *connection)).await?;
        }
        if !abandoned.is_empty() {
            timed(CHECK_TIMEOUT, terminate(&mut *connection, &abandoned)).await?;
            self.failures()
                .abandoned
                .retain(|call| !abandoned.contains(call));
        }
        Ok(connection)
    }

    fn failures(&self) -> MutexGuard<'_, Failures> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Rolls back a transaction that the connection's last user has left open. A call inside it would
/// seem to succeed, and never be committed. Cancelling sqlx's `begin` is enough to leave one.
async fn leave_transaction(connection: &mut dyn Connection) -> Result<(), StoreError> {
    // An error may mean that the transaction has failed. Any other cause will show again below.
    if let Ok(true) = connection.script(IS_OUTSIDE_TRANSACTION).await {
        return Ok(());
    }
    connection.script("ROLLBACK").await?;
    tracing::warn!("rolled back a transaction that was left open on a connection of the pool");
    Ok(())
}

async fn terminate(connection: &mut dyn Connection, calls: &[i64]) -> Result<(), StoreError> {
    let params = [Param::ints(calls, |call| *call)];
    match connection.query(None, TERMINATE_CALLS, &params).await {
        Ok(backends) => {
            for backend in backends {
                let cause = match backend.optional_text("wait_event")? {
                    Some("SyncRep") => "it was waiting for a synchronous standby".to_owned(),
                    Some(event) => format!("it was waiting for {event}"),
                    None => "it was still running".to_owned(),
                };
                telemetry::outage(
                    "the store ended a call that PostgreSQL did not answer",
                    &cause,
                );
            }
        }
        Err(error) if error.is_outage() => return Err(error),
        // A user who may not terminate backends can still do everything else.
        Err(error) => error.context("cannot end an abandoned call").report(),
    }
    Ok(())
}
