//! A worker's loop. It does what the [`Scheduler`] decides, and reports back what happened.

use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tower_service::Service;

use super::attempt::{Cancel, Runner};
use super::builder::Config;
use super::ending::Report;
use super::readiness::{NotReady, ReadyClones};
use super::scheduler::{Drained, Scheduler};
use crate::delivery::Delivery;
use crate::error::{BoxError, one_line};
use crate::inbox::Inbox;
use crate::store::{Job, JobRequest, Settled, StoreError, Ticket, fresh_token};
use crate::telemetry;

pub(super) struct Driver<S> {
    inbox: Inbox,
    config: Config,
    scheduler: Scheduler,
    services: ReadyClones<S>,
    runner: Arc<Runner>,
    /// At most one claim or release, one settlement and one renewal. Each covers a whole batch.
    store_calls: FuturesUnordered<BoxFuture<'static, Answer<S>>>,
    attempts: JoinSet<Report>,
    cancellers: HashMap<Ticket, oneshot::Sender<Cancel>>,
    is_draining: bool,
    /// Why a drain is ending early. It is returned once the running attempts are recorded.
    failure: Option<StoreError>,
}

/// The store's answer to a call.
enum Answer<S> {
    /// Comes with the ready services that were reserved for the jobs.
    Claim(Result<Vec<Job>, StoreError>, Vec<S>),
    Release(Result<(), StoreError>),
    Settlement(Result<Vec<Settled>, StoreError>),
    Renewal(Result<Vec<bool>, StoreError>),
}

impl<S> Driver<S>
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    pub(super) fn new(inbox: Inbox, service: S, config: Config) -> Self {
        Self {
            scheduler: Scheduler::new(config.clone(), Instant::now()),
            services: ReadyClones::new(service),
            runner: Arc::new(Runner::new(inbox.clone(), &config)),
            store_calls: FuturesUnordered::new(),
            attempts: JoinSet::new(),
            cancellers: HashMap::new(),
            is_draining: false,
            failure: None,
            inbox,
            config,
        }
    }

    /// Works until nothing is running or due, or until the store or the service first fails.
    pub(super) async fn drain(mut self) -> Result<Drained, StoreError> {
        self.is_draining = true;
        self.scheduler.drain();
        self.run_until(pending::<()>()).await
    }

    pub(super) async fn run_until(mut self, shutdown: impl Future) -> Result<Drained, StoreError> {
        let mut shutdown = pin!(shutdown);
        let mut wakeups = self.inbox.wakeups();
        loop {
            let now = Instant::now();
            self.act(now);
            let is_idle = self.scheduler.is_idle();
            let is_stopping = self.scheduler.is_stopping();
            if is_idle && is_stopping {
                return match self.failure {
                    Some(error) => Err(error),
                    None => Ok(self.scheduler.totals()),
                };
            }

            let capacity = self.scheduler.capacity(now);
            if capacity == 0 {
                self.services.stop_waiting();
            }
            let ready = poll_fn(|cx| self.services.poll_take(capacity, cx));
            let emptied = wait_until_empty(&self.inbox, self.config.poll_interval);
            let deadline = self.scheduler.next_deadline(now);

            // The order matters for batching. Ended attempts come first, so that the next claim is
            // larger. That claim is made before the store's calls are polled, so that it
            // reaches the store together with the settlement of those attempts.
            tokio::select! {
                biased;
                _ = &mut shutdown, if !is_stopping => self.scheduler.stop(Instant::now()),
                Some(report) = self.attempts.join_next() => self.on_reports(report)?,
                services = ready, if capacity > 0 => self.on_ready(services)?,
                Some(answer) = self.store_calls.next() => self.on_answer(answer)?,
                // A drain has no need to wait for the service only to find the inbox empty.
                result = emptied, if self.is_draining && is_idle => {
                    result?;
                    self.scheduler.set_expects_work(false);
                }
                Ok(()) = wakeups.changed(), if !self.scheduler.expects_work() => {
                    self.scheduler.set_expects_work(true);
                }
                () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    /// Starts everything that is due, except a claim, which has to wait for the service.
    fn act(&mut self, now: Instant) {
        for (ticket, reason) in self.scheduler.advance(now) {
            if let Some(canceller) = self.cancellers.remove(&ticket) {
                // This fails only if the handler has just ended.
                let _ = canceller.send(reason);
            }
        }
        if let Some(settlements) = self.scheduler.start_settlement(now) {
            let inbox = self.inbox.clone();
            self.store_calls.push(Box::pin(async move {
                Answer::Settlement(inbox.settle(&settlements).await)
            }));
        }
        if let Some(token) = self.scheduler.start_release(now) {
            let inbox = self.inbox.clone();
            self.store_calls.push(Box::pin(async move {
                Answer::Release(inbox.release(token).await)
            }));
        }
        if let Some(tickets) = self.scheduler.start_renewal(now) {
            let inbox = self.inbox.clone();
            let lease = self.config.lease;
            self.store_calls.push(Box::pin(async move {
                Answer::Renewal(inbox.renew(&tickets, lease).await)
            }));
        }
    }

    /// Claims one delivery for each ready service.
    fn on_ready(&mut self, services: Result<Vec<S>, NotReady>) -> Result<(), StoreError> {
        let now = Instant::now();
        let services = match services {
            Ok(services) => services,
            Err(error) if self.is_draining => {
                self.failure = Some(StoreError::new(error));
                self.scheduler.stop(now);
                return Ok(());
            }
            Err(error) => {
                telemetry::outage("the worker cannot claim deliveries", &one_line(&error));
                self.scheduler.service_failed(now);
                return Ok(());
            }
        };
        let token = fresh_token()?;
        let request = JobRequest {
            receiver: self.inbox.name().to_owned(),
            topics: self.config.topics.clone(),
            skipped_keys: self.scheduler.skipped_keys(now),
            token,
            limit: services.len() as u32,
            bytes: self.scheduler.start_claim(services.len(), token, now),
            lease: self.config.lease,
        };
        let inbox = self.inbox.clone();
        self.store_calls.push(Box::pin(async move {
            Answer::Claim(inbox.claim(&request).await, services)
        }));
        Ok(())
    }

    fn on_answer(&mut self, answer: Answer<S>) -> Result<(), StoreError> {
        let now = Instant::now();
        match answer {
            Answer::Claim(Ok(jobs), services) => {
                let jobs = self.scheduler.claimed(jobs, now);
                for (job, service) in jobs.into_iter().zip(services) {
                    self.spawn_attempt(job, service);
                }
            }
            Answer::Release(Ok(())) => self.scheduler.released(),
            Answer::Settlement(Ok(answers)) => self.scheduler.settled(&answers, now),
            Answer::Renewal(Ok(are_held)) => self.scheduler.renewed(are_held, now),
            Answer::Claim(Err(error), _) => {
                self.scheduler.claim_failed(now);
                self.on_store_error(error)?;
            }
            Answer::Release(Err(error)) => {
                self.scheduler.release_failed(now);
                self.on_store_error(error)?;
            }
            Answer::Settlement(Err(error)) => {
                if self.scheduler.is_out_of_time() {
                    let context =
                        "some results were not recorded, so those deliveries will run again";
                    return Err(error.context(context));
                }
                self.scheduler.settlement_failed(now);
                self.on_store_error(error)?;
            }
            Answer::Renewal(Err(error)) => {
                self.scheduler.renewal_failed(now);
                self.on_store_error(error)?;
            }
        }
        Ok(())
    }

    /// Returns the error during a drain, which does not wait for the store to recover.
    fn on_store_error(&self, error: StoreError) -> Result<(), StoreError> {
        if self.is_draining {
            return Err(error);
        }
        error.report();
        Ok(())
    }

    fn spawn_attempt(&mut self, job: Job, service: S) {
        let (canceller, cancelled) = oneshot::channel();
        self.cancellers.insert(job.ticket, canceller);
        let runner = self.runner.clone();
        let probe_delay = self.scheduler.probe_delay();
        self.attempts
            .spawn(async move { runner.run(service, job, probe_delay, cancelled).await });
    }

    /// Takes `first` and every other report that is ready, so that they are recorded as one batch.
    fn on_reports(&mut self, first: Result<Report, JoinError>) -> Result<(), StoreError> {
        let now = Instant::now();
        let mut next = Some(first);
        while let Some(report) = next {
            // A handler's panic is caught, so a task fails only when the runtime shuts down.
            let report = report.map_err(StoreError::new)?;
            self.cancellers.remove(&report.ticket);
            self.scheduler.attempt_ended(report, now);
            next = self.attempts.try_join_next();
        }
        Ok(())
    }
}

async fn wait_until_empty(inbox: &Inbox, poll_interval: Duration) -> Result<(), StoreError> {
    while inbox.pending_stats().await?.pending() > 0 {
        sleep(poll_interval).await;
    }
    Ok(())
}
