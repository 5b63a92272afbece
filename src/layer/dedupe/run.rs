//! One inline run: claim the delivery, handle it while renewing the lease, and record the result.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use tokio::time::{sleep, timeout};
use tower_service::Service;
use tracing::Instrument;

use crate::delivery::{Attempt, Delivery, ReplayGuard};
use crate::response::{Refusal, Reply, call_inner};
use crate::runtime::renewal_period;
use crate::store::{Claim, Lease, ReceiptStore, Terms, timed};
use crate::telemetry;

#[derive(Clone)]
pub(super) struct Runner {
    pub(super) name: String,
    pub(super) store: Arc<dyn ReceiptStore>,
    pub(super) terms: Terms,
    pub(super) replay_guard: ReplayGuard,
    pub(super) store_timeout: Duration,
    pub(super) handler_timeout: Duration,
}

/// How long a completion is still retried after the sender has had its reply.
const LATE_COMPLETION: Duration = Duration::from_secs(600);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(2);

impl Runner {
    pub(super) async fn run<S, B, R>(
        self: &Arc<Self>,
        delivery: &Delivery,
        inner: S,
        request: Request<B>,
    ) -> Result<Reply<R>, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>>,
    {
        let lease = match self.claim(delivery).await {
            Ok(lease) => lease,
            Err(refusal) => return Ok(refusal.response()),
        };

        let handler = AssertUnwindSafe(call_inner(inner, request)).catch_unwind();
        let result = tokio::select! {
            biased;
            handled = timeout(self.handler_timeout, handler) => match handled {
                Ok(Ok(result)) => result,
                Ok(Err(_panic)) => Ok(Refusal::PANICKED.response()),
                Err(_elapsed) => Ok(Refusal::HANDLER_TIMEOUT.response()),
            },
            () = self.renew_until_lost(lease) => return Ok(Refusal::LEASE_LOST.response()),
        };

        let has_succeeded = matches!(&result, Ok(response) if response.status().is_success());
        if !has_succeeded {
            self.fail(lease).await;
        } else if let Err(refusal) = self.complete(lease, delivery).await {
            return Ok(refusal.response());
        }
        result
    }

    async fn claim(&self, delivery: &Delivery) -> Result<Lease, Refusal> {
        let receipt = self.replay_guard.receipt(&self.name, delivery);
        match timed(self.store_timeout, self.store.claim(receipt, self.terms)).await {
            Ok(Claim::Granted { lease, attempt }) => {
                delivery.facts().attempt.get_or_init(|| Attempt {
                    number: attempt,
                    ticket: None,
                });
                Ok(lease)
            }
            Ok(Claim::InProgress) => Err(Refusal::IN_PROGRESS),
            Ok(Claim::Duplicate) => Err(Refusal::DUPLICATE),
            Ok(Claim::Replay) => Err(Refusal::REPLAY),
            Err(error) => Err(Refusal::store_down(error)),
        }
    }

    /// A store outage does not end this, since nobody would retry a cancelled inline handler.
    async fn renew_until_lost(&self, lease: Lease) {
        loop {
            sleep(renewal_period(self.terms.lease)).await;
            match timed(self.store_timeout, self.store.renew(lease, self.terms)).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => error.report(),
            }
        }
    }

    async fn fail(&self, lease: Lease) {
        // If this call fails, the lease expires by itself.
        if let Err(error) = timed(self.store_timeout, self.store.fail(lease)).await {
            error.report();
        }
    }

    /// The work is done, so the sender gets the handler's reply even if the store is down.
    async fn complete(self: &Arc<Self>, lease: Lease, delivery: &Delivery) -> Result<(), Refusal> {
        // The first try and the retries each get a third, since the handler has used some of the
        // sender's time already.
        let third = self.store_timeout / 3;
        match timed(third, self.store.complete(lease, self.terms)).await {
            Ok(true) => return Ok(()),
            Ok(false) => return Err(Refusal::LEASE_LOST),
            Err(error) => error.report(),
        }
        if timeout(third, self.retry_completion(lease)).await.is_err() {
            telemetry::unrecorded(delivery);
            let runner = self.clone();
            let late =
                async move { timeout(LATE_COMPLETION, runner.retry_completion(lease)).await };
            tokio::spawn(late.in_current_span());
        }
        Ok(())
    }

    /// Stops at any answer from the store. `false` may mean that an earlier try was recorded but
    /// its reply was lost.
    async fn retry_completion(&self, lease: Lease) {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let completion = self.store.complete(lease, self.terms);
            if timed(self.store_timeout, completion).await.is_ok() {
                return;
            }
            sleep(delay).await;
            delay = (delay * 2).min(LONGEST_RETRY_DELAY);
        }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("name", &self.name)
            .field("terms", &self.terms)
            .finish_non_exhaustive()
    }
}
