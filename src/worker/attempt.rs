//! Runs one claimed delivery, from its stored bytes to a report of how it ended.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tower_service::Service;
use tracing::Instrument;

use super::builder::Config;
use super::ending::{Ending, Health, Report};
use super::failure::FailureKind;
use super::readiness::{NotReady, panic_message, poll_ready};
use super::retry::RetryPolicy;
use super::scheduler::SERVICE_BACKOFF;
use crate::delivery::{Attempt, Delivery};
use crate::error::{BoxError, one_line};
use crate::inbox::{Inbox, Unreadable};
use crate::store::{Job, StoreErrorKind};
use crate::telemetry::{self, AttemptLog, AttemptOutcome};

/// How long a delivery waits when the store has failed to hand over its payload.
const UNREAD_DELAY: Duration = Duration::from_secs(1);

/// What all attempts of one worker share.
pub(super) struct Runner {
    inbox: Inbox,
    retries: RetryPolicy,
    handler_timeout: Duration,
    log: AttemptLog,
}

/// Why a running handler is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cancel {
    /// The store did not renew the lease in time. That is no fault of the delivery's.
    LeaseLost,
    /// The worker was held up until the lease ran out, perhaps by a handler that blocks its thread.
    Stalled,
    Shutdown,
}

impl Runner {
    pub(super) fn new(inbox: Inbox, config: &Config) -> Self {
        Self {
            inbox,
            retries: config.retries,
            handler_timeout: config.handler_timeout,
            log: AttemptLog::new(),
        }
    }

    /// Runs the job. If it is a probe and fails, it waits for `probe_delay` and no attempt is
    /// spent.
    pub(super) async fn run<S>(
        &self,
        service: S,
        job: Job,
        probe_delay: Option<Duration>,
        mut cancelled: oneshot::Receiver<Cancel>,
    ) -> Report
    where
        S: Service<Delivery, Error: Into<BoxError>>,
    {
        let ticket = job.ticket;
        let number = job.attempt;
        let opened = tokio::select! {
            biased;
            Ok(_) = &mut cancelled => Err(Ending::Released),
            opened = self.open(job) => opened,
        };
        let delivery = match opened {
            Ok(delivery) => delivery,
            Err(ending) => {
                return Report {
                    ticket,
                    ending,
                    health: Health::Unknown,
                };
            }
        };
        delivery.facts().attempt.get_or_init(|| Attempt {
            number,
            ticket: Some(ticket),
        });

        let span = telemetry::attempt_span(&delivery);
        let started = Instant::now();
        let call = self.call(service, delivery.clone());
        let result = tokio::select! {
            biased;
            Ok(reason) = cancelled => Err(Fault::Cancelled(reason)),
            result = call.instrument(span.clone()) => result,
        };
        let elapsed = started.elapsed();

        let _entered = span.enter();
        let Err(fault) = result else {
            self.log
                .record(&delivery, AttemptOutcome::Completed, elapsed);
            return Report {
                ticket,
                ending: Ending::Completed,
                health: Health::Up,
            };
        };
        let kind = fault.name();
        let error = &fault.message();
        let ending = self.after_fault(&fault, number, probe_delay);
        let outcome = match ending {
            Ending::Snoozed { .. } => AttemptOutcome::Snoozed { cause: error },
            Ending::Dead { .. } => AttemptOutcome::Dead { kind, error },
            _ => AttemptOutcome::Failed { kind, error },
        };
        self.log.record(&delivery, outcome, elapsed);
        Report {
            ticket,
            ending,
            health: fault.health(),
        }
    }

    /// Returns the job's delivery, or how the job ends if that cannot be read.
    async fn open(&self, mut job: Job) -> Result<Delivery, Ending> {
        let opened = match self.inbox.payload(&mut job).await {
            Ok(Some(payload)) => self.inbox.open(job, payload).await,
            Ok(None) => Err(Unreadable::Damaged),
            Err(error) if error.kind() == StoreErrorKind::Damaged => {
                error.report();
                Err(Unreadable::Damaged)
            }
            Err(error) => {
                error.report();
                return Err(Ending::Postponed {
                    delay: UNREAD_DELAY,
                    error: format!("the payload could not be read: {error}"),
                });
            }
        };
        opened.map_err(unreadable)
    }

    async fn call<S>(&self, mut service: S, delivery: Delivery) -> Result<(), Fault>
    where
        S: Service<Delivery, Error: Into<BoxError>>,
    {
        // The service was ready before the claim. But a limiter that reserves nothing in
        // `poll_ready` reports every clone as ready, so readiness is checked again before the call.
        poll_fn(|cx| poll_ready(&mut service, cx))
            .await
            .map_err(Fault::NotReady)?;

        let handle = AssertUnwindSafe(async move {
            match service.call(delivery).await {
                Ok(_) => Ok(()),
                Err(error) => Err(Fault::Error(error.into())),
            }
        });
        match timeout(self.handler_timeout, handle.catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Fault::Panic(panic_message(&*panic))),
            Err(_elapsed) => Err(Fault::Timeout),
        }
    }

    fn after_fault(&self, fault: &Fault, attempt: u32, probe_delay: Option<Duration>) -> Ending {
        let error = fault.message();
        let delay = match (fault, fault.failure_kind(), probe_delay) {
            (Fault::Cancelled(Cancel::Shutdown | Cancel::LeaseLost), ..) => Duration::ZERO,
            (Fault::NotReady(_), ..) => SERVICE_BACKOFF,
            (_, FailureKind::Transient { least_delay }, Some(probe_delay))
                if fault.health() == Health::Down =>
            {
                probe_delay.max(least_delay)
            }
            (_, kind, _) => return self.retries.after_failure(attempt, kind, error),
        };
        Ending::Postponed { delay, error }
    }
}

/// Why a handler did not succeed.
enum Fault {
    Error(BoxError),
    Panic(String),
    Timeout,
    NotReady(NotReady),
    Cancelled(Cancel),
}

impl Fault {
    fn failure_kind(&self) -> FailureKind {
        match self {
            Self::Error(error) => FailureKind::of(&**error),
            _ => FailureKind::ORDINARY,
        }
    }

    fn health(&self) -> Health {
        match (self, self.failure_kind()) {
            (Self::NotReady(_) | Self::Cancelled(_), _) => Health::Unknown,
            (_, FailureKind::Transient { .. }) => Health::Down,
            _ => Health::Unknown,
        }
    }

    /// The `error_kind` in the log.
    fn name(&self) -> &'static str {
        match self {
            Self::Error(_) => "error",
            Self::Panic(_) => "panic",
            Self::Timeout => "timeout",
            Self::NotReady(_) => "not_ready",
            Self::Cancelled(Cancel::LeaseLost | Cancel::Stalled) => "lease",
            Self::Cancelled(Cancel::Shutdown) => "shutdown",
        }
    }

    fn message(&self) -> String {
        match self {
            Self::Error(error) => one_line(&**error),
            Self::Panic(message) => format!("the handler panicked: {message}"),
            Self::Timeout => "the handler timed out".to_owned(),
            Self::NotReady(error) => one_line(error),
            Self::Cancelled(Cancel::LeaseLost) => "the lease could not be renewed".to_owned(),
            Self::Cancelled(Cancel::Stalled) => "the worker stalled past its lease".to_owned(),
            Self::Cancelled(Cancel::Shutdown) => "the worker shut down".to_owned(),
        }
    }
}

fn unreadable(cause: Unreadable) -> Ending {
    let error = cause.to_string();
    telemetry::outage("a stored delivery cannot be read", &error);
    match cause {
        Unreadable::Damaged => Ending::Rejected { error },
        Unreadable::NoKey(id) => Ending::Unreadable {
            key_id: Some(id),
            error,
        },
        Unreadable::TooNew => Ending::Unreadable {
            key_id: None,
            error,
        },
    }
}
