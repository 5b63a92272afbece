//! One inline run: claim, handle while renewing, record.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use tokio::time::sleep;
use tower_service::Service;
use tracing::Instrument;

use crate::delivery::ReplayGuard;
use crate::delivery::{Attempt, Delivery};
use crate::response::Refusal;
use crate::response::{Reply, pass_on};
use crate::runtime::{renewal_period, within};
use crate::store::{Claim, Lease, ReceiptStore, StoreError, Terms, timed};
use crate::telemetry;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) store: Arc<dyn ReceiptStore>,
    pub(super) terms: Terms,
    pub(super) replay_guard: ReplayGuard,
    pub(super) store_timeout: Duration,
    pub(super) handler_timeout: Duration,
}

/// How long a completion is retried after the sender has had its reply.
const LATE_COMPLETION: Duration = Duration::from_secs(600);

impl Settings {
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
            Err(refusal) => return Ok(refusal.reply()),
        };
        let handler = within(
            self.handler_timeout,
            AssertUnwindSafe(pass_on(inner, request)).catch_unwind(),
        );
        let result = tokio::select! {
            biased;
            handled = handler => match handled {
                Some(Ok(result)) => result,
                Some(Err(_panic)) => Ok(Refusal::PANICKED.reply()),
                None => Ok(Refusal::HANDLER_TIMEOUT.reply()),
            },
            // Boxed on first use: most handlers never need it, and it would weigh on every request's future.
            () = async { Box::pin(self.renew_until_refused(lease)).await } => return Ok(Refusal::LEASE_LOST.reply()),
        };

        if !result
            .as_ref()
            .is_ok_and(|response| response.status().is_success())
        {
            // If this is lost too, the lease runs out by itself.
            timed(self.store_timeout, self.store.fail(lease))
                .await
                .inspect_err(StoreError::report)
                .ok();
            return result;
        }
        match timed(
            self.store_timeout / 2,
            self.store.complete(lease, self.terms),
        )
        .await
        {
            Ok(true) => {}
            Ok(false) => return Ok(Refusal::LEASE_LOST.reply()),
            Err(error) => Box::pin(self.complete_despite(error, lease, delivery)).await,
        }
        result
    }

    async fn claim(&self, delivery: &Delivery) -> Result<Lease, Refusal> {
        let claim = self
            .store
            .claim(self.replay_guard.receipt(&self.name, delivery), self.terms);
        match timed(self.store_timeout, claim)
            .await
            .map_err(Refusal::store_down)?
        {
            Claim::Granted { lease, attempt } => {
                delivery.facts().attempt.get_or_init(|| Attempt {
                    number: attempt,
                    ticket: None,
                });
                Ok(lease)
            }
            Claim::InProgress => Err(Refusal::IN_PROGRESS),
            Claim::Duplicate => Err(Refusal::DUPLICATE),
            Claim::Replay => Err(Refusal::REPLAY),
        }
    }

    /// An outage does not end this: nobody would retry a cancelled inline handler.
    async fn renew_until_refused(&self, lease: Lease) {
        loop {
            sleep(renewal_period(self.terms.lease)).await;
            if let Ok(false) = timed(self.store_timeout, self.store.renew(lease, self.terms))
                .await
                .inspect_err(StoreError::report)
            {
                return;
            }
        }
    }

    /// The work is done, so the sender gets the handler's reply whatever the store says.
    async fn complete_despite(
        self: &Arc<Self>,
        error: StoreError,
        lease: Lease,
        delivery: &Delivery,
    ) {
        error.report();
        if within(self.store_timeout / 2, self.retry_completion(lease))
            .await
            .is_none()
        {
            telemetry::unrecorded(delivery);
            let settings = self.clone();
            tokio::spawn(
                async move { within(LATE_COMPLETION, settings.retry_completion(lease)).await }
                    .in_current_span(),
            );
        }
    }

    /// A refusal ends it too: an earlier try may have landed and only its answer been lost.
    async fn retry_completion(&self, lease: Lease) {
        let mut pause = Duration::from_millis(25);
        while timed(self.store_timeout, self.store.complete(lease, self.terms))
            .await
            .is_err()
        {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("name", &self.name)
            .field("terms", &self.terms)
            .finish_non_exhaustive()
    }
}
