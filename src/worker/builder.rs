//! A worker's settings, and the two ways to run it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tower_service::Service;

use super::breaker::CircuitBreaker;
use super::driver::Driver;
use super::handlers::Handlers;
use super::retry::RetryPolicy;
use super::scheduler::Drained;
use crate::delivery::{Delivery, EventPattern};
use crate::error::BoxError;
use crate::inbox::Inbox;
use crate::store::{StoreError, Terms, Topic};

/// Without a pause between polls, an idle worker would never sleep.
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Passes the deliveries of an inbox to a service. [`Inbox::worker`] makes one, and
/// [`run_until`](Self::run_until) starts it.
///
/// Any number of workers, in any number of processes, can share an inbox.
///
/// # Backpressure
///
/// A worker claims a delivery only when a clone of its service is ready for it. So the time spent
/// waiting for a limiter in `poll_ready` costs no attempt, lease or handler timeout. Clones that a
/// claim does not need are dropped, which gives their permits back.
///
/// A `tower::buffer::Buffer` reports that it is ready while its queue has room, and the time in
/// that queue does count toward the [handler timeout](Self::handler_timeout). Keep it short.
/// `LoadShed` is always ready and fails the call instead, which spends an attempt. Do not use it.
///
/// If `poll_ready` returns an error or panics, no delivery loses an attempt. The worker logs the
/// error, and tries a new clone of the service a second later.
#[derive(Debug, Clone)]
#[must_use = "a worker does nothing until `run_until` or `drain` is awaited"]
pub struct Worker<S> {
    inbox: Inbox,
    handler: S,
    config: Config,
}

impl Inbox {
    /// Returns a worker that passes this inbox's deliveries to `handler`.
    ///
    /// The handler can be [`Handlers`], a `tower::service_fn` or any other service. A worker needs
    /// no webhook secret.
    pub fn worker<S>(&self, handler: S) -> Worker<S>
    where
        S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    {
        Worker {
            inbox: self.clone(),
            handler,
            config: Config::default(),
        }
    }
}

impl<S> Worker<S>
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    /// Sets how many deliveries can run at once. The default is 8, and the least is 1.
    pub fn concurrency(mut self, deliveries: u32) -> Self {
        self.config.concurrency = deliveries.max(1) as usize;
        self
    }

    /// Stops claiming while the bodies of the running deliveries add up to this many bytes.
    ///
    /// The default is 256 MiB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.config.memory = bytes.max(1);
        self
    }

    /// Claims only the deliveries that match one of these patterns, and leaves the rest to other
    /// workers. Patterns are written as for [`Handlers::on`].
    ///
    /// # Panics
    ///
    /// Panics if the list is empty, or if a pattern could never match, such as `issues.*`.
    #[track_caller]
    pub fn events(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        match EventPattern::parse_list(patterns) {
            Ok(patterns) => self.config.topics = Some(topics(&patterns)),
            Err(error) => panic!("{error}"),
        }
        self
    }

    /// Sets how many attempts a delivery gets before it becomes a dead letter. The default is 25.
    ///
    /// An attempt counts from the moment of its claim, so a delivery that kills the process also
    /// runs out of them. If several deliveries were running when the process died, each of them
    /// gets to run once more, alone, even if that was its last attempt.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.config.retries.max_attempts = attempts;
        self
    }

    /// Sets the wait before a retry, which starts at `first` and doubles up to `longest`.
    ///
    /// Jitter adds up to a tenth. The default is from 1 second to 1 hour.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.config.retries.first_delay = first;
        self.config.retries.longest_delay = longest;
        self
    }

    /// Sets how long the deliveries of a crashed worker wait before another can claim them.
    ///
    /// The lease is renewed while a handler runs. If it runs out anyway, the handler is cancelled.
    /// That spends an attempt only if the worker itself stalled, or if another claims the delivery
    /// before this one reaches the store again. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.lease = lease;
        self
    }

    /// Sets how long a handler can run before it is cancelled and its attempt has failed.
    ///
    /// The default is 10 minutes.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.config.handler_timeout = timeout;
        self
    }

    /// Sets how often an idle worker looks for work that the store has not announced, such as
    /// retries that have become due. The default is 250 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.config.poll_interval = interval.max(SHORTEST_POLL_INTERVAL);
        self
    }

    /// Sets how long running handlers get to finish at shutdown.
    ///
    /// Any that still run after that are cancelled, and their deliveries get the attempt back. The
    /// default is 25 seconds, which is within the 30 that most orchestrators allow.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.config.shutdown_grace = grace;
        self
    }

    /// Probes a failing destination instead of spending every delivery's attempts on it.
    pub fn circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.config.breaker = Some(breaker);
        self
    }

    /// Handles deliveries and prunes old receipts until `shutdown` resolves, and then lets the
    /// running handlers finish.
    ///
    /// The worker keeps running while the store is down. It returns an error only if the store is
    /// still failing at the end of the [grace period](Self::shutdown_grace), with results to
    /// record.
    pub async fn run_until(self, shutdown: impl Future) -> Result<(), StoreError> {
        let inbox = self.inbox.clone();
        tokio::select! {
            // A random order would make tests on a paused clock differ from run to run.
            biased;
            result = self.into_driver().run_until(shutdown) => result?,
            never = inbox.keep_pruning() => match never {},
        };
        Ok(())
    }

    /// Handles deliveries until nothing is running and nothing is due. This is meant for tests.
    ///
    /// It waits for the service to become ready, but not for retries. With a
    /// [`backoff`](Self::backoff) of zero, retries are due at once. A delivery that is
    /// [snoozed](crate::Failure::snooze) does not run again in the same drain.
    ///
    /// Returns an error as soon as the store or the service's `poll_ready` fails.
    pub async fn drain(self) -> Result<Drained, StoreError> {
        self.into_driver().drain().await
    }

    fn into_driver(self) -> Driver<S> {
        // Routes that are wrapped in a layer cannot be inspected here. They warn on their first
        // call.
        if self.inbox.has_several_senders()
            && let Some(handlers) = (&self.handler as &dyn Any).downcast_ref::<Handlers>()
        {
            handlers.warn_of_routes_without_sender();
        }
        Driver::new(self.inbox, self.handler, self.config)
    }
}

#[derive(Debug, Clone)]
pub(super) struct Config {
    pub(super) concurrency: usize,
    pub(super) memory: u64,
    pub(super) topics: Option<Arc<[Topic]>>,
    pub(super) retries: RetryPolicy,
    pub(super) lease: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) poll_interval: Duration,
    pub(super) shutdown_grace: Duration,
    pub(super) breaker: Option<CircuitBreaker>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            concurrency: 8,
            memory: 256 << 20,
            topics: None,
            retries: RetryPolicy::default(),
            lease: Terms::default().lease,
            handler_timeout: Duration::from_secs(600),
            poll_interval: Duration::from_millis(250),
            shutdown_grace: Duration::from_secs(25),
            breaker: None,
        }
    }
}

/// Translates patterns into what a store can select by.
fn topics(patterns: &[EventPattern]) -> Arc<[Topic]> {
    let mut topics = Vec::new();
    for pattern in patterns.iter().flat_map(EventPattern::spellings) {
        topics.push(Topic {
            event: pattern.to_owned(),
            action: None,
        });
        // Both events and actions can contain dots, so any dot may be the one between them.
        for (dot, _) in pattern.match_indices('.') {
            topics.push(Topic {
                event: pattern[..dot].to_owned(),
                action: Some(pattern[dot + 1..].to_owned()),
            });
        }
    }
    topics.into()
}
