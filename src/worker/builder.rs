use std::sync::Arc;
use std::time::Duration;

use tower_service::Service;

use super::attempt::Runner;
use super::breaker::CircuitBreaker;
use super::dispatch::{Dispatcher, Drained, Pace};
use super::retry::Retries;
use crate::delivery::Delivery;
use crate::error::BoxError;
use crate::inbox::Inbox;
use crate::store::{StoreError, Terms, Topic};

impl Inbox {
    /// A worker that hands this inbox's deliveries to `handler`: [`Handlers`](crate::Handlers),
    /// `tower::service_fn` or any other service. It needs no webhook secret.
    pub fn worker<S>(&self, handler: S) -> Worker<S>
    where
        S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    {
        Worker {
            handler,
            runner: Runner {
                inbox: self.clone(),
                retries: Retries::default(),
                handler_timeout: Duration::from_secs(600),
            },
            pace: Pace {
                concurrency: 8,
                memory: 256 << 20,
                topics: None,
                lease: Terms::default().lease,
                poll_interval: Duration::from_millis(250),
                grace: Duration::from_secs(25),
                breaker: None,
            },
        }
    }
}

/// A worker's settings; [`run_until`](Self::run_until) starts it. Any number, in any number of processes, can share an inbox.
#[derive(Debug, Clone)]
#[must_use = "a worker does nothing until `run_until` or `drain` is awaited"]
pub struct Worker<S> {
    handler: S,
    runner: Runner,
    pace: Pace,
}

impl<S> Worker<S>
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    /// How many deliveries run at once; at least one. The default is 8.
    pub fn concurrency(mut self, deliveries: u32) -> Self {
        self.pace.concurrency = deliveries.max(1);
        self
    }

    /// Claims nothing more while the bodies of its running deliveries add up to this. The default is 256 MiB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.pace.memory = bytes.max(1);
        self
    }

    /// Claims only these, each written `event` or `event.action`, and leaves the rest to other workers.
    pub fn events(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut topics = Vec::new();
        for pattern in patterns {
            // Some senders' event names hold dots, so a pattern stands for both readings.
            let pattern = pattern.as_ref();
            topics.push(Topic {
                event: pattern.to_owned(),
                action: None,
            });
            topics.extend(pattern.split_once('.').map(|(event, action)| Topic {
                event: event.to_owned(),
                action: Some(action.to_owned()),
            }));
        }
        self.pace.topics = Some(topics.into());
        self
    }

    /// Attempts before a delivery becomes a dead letter. The default is 25.
    ///
    /// They count at the claim, so a delivery that kills the process runs out of them too. When the
    /// process died during the last attempt and it is unclear which delivery killed it, each gets one more, alone.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.runner.retries.max_attempts = attempts;
        self
    }

    /// The wait doubles from `first` up to `longest`, and jitter adds up to a tenth. The default is 1 second to 1 hour.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (
            self.runner.retries.first_delay,
            self.runner.retries.longest_delay,
        ) = (first, longest);
        self
    }

    /// How long a crashed worker's deliveries wait for another. It is renewed while a handler runs,
    /// and a handler whose lease runs out is cancelled. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.pace.lease = lease;
        self
    }

    /// When to cancel a handler and count a failure. The default is 10 minutes.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.runner.handler_timeout = timeout;
        self
    }

    /// How often an idle worker looks for due retries and for work that no wake-up announced. The default is 250 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.pace.poll_interval = interval;
        self
    }

    /// How long running handlers may finish at shutdown. Those cancelled then get their attempt back.
    /// The default is 25 seconds, inside the 30 that most orchestrators allow.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.pace.grace = grace;
        self
    }

    /// Probes a failing destination instead of spending every delivery's attempts on it.
    pub fn circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.pace.breaker = Some(breaker);
        self
    }

    /// Works, and prunes old receipts, until `shutdown` resolves; then lets running handlers finish.
    ///
    /// It rides out store outages, and fails only if the last results could not be recorded.
    pub async fn run_until(self, shutdown: impl Future) -> Result<(), StoreError> {
        let inbox = self.runner.inbox.clone();
        let prune = async {
            let retention = inbox.settings.retention;
            loop {
                // Bounded, in case the store's connection hangs; the next round carries on.
                crate::runtime::within(Duration::from_secs(600), inbox.prune(retention))
                    .await
                    .transpose()
                    .inspect_err(StoreError::report)
                    .ok();
                tokio::time::sleep(
                    retention.clamp(Duration::from_millis(100), Duration::from_secs(60)),
                )
                .await;
            }
        };
        tokio::select! {
            result = self.dispatcher().run(Some(shutdown)) => result.map(drop),
            never = prune => never,
        }
    }

    /// Works until nothing is running and nothing is due, for tests. It does not wait for retries;
    /// with a [`backoff`](Self::backoff) of zero they are due at once.
    pub async fn drain(self) -> Result<Drained, StoreError> {
        self.dispatcher()
            .run(None::<std::future::Pending<()>>)
            .await
    }

    fn dispatcher(self) -> Dispatcher<S> {
        Dispatcher::new(self.handler, Arc::new(self.runner), self.pace)
    }
}
