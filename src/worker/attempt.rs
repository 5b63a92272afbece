//! One claimed delivery, from its stored bytes to what the store should be told.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tower_service::Service;
use tracing::Instrument;

use super::failure::FailureKind;
use super::retry::Retries;
use crate::delivery::{Attempt, Delivery};
use crate::error::{BoxError, one_line, printable};
use crate::inbox::{Inbox, Unreadable};
use crate::runtime::{offload, within};
use crate::store::{Job, Next, Settlement, Ticket};
use crate::telemetry;

#[derive(Debug, Clone)]
pub(super) struct Runner {
    pub(super) inbox: Inbox,
    pub(super) retries: Retries,
    pub(super) handler_timeout: Duration,
}

/// Why a running handler is told to stop.
#[derive(Clone, Copy)]
pub(super) enum Cancel {
    LeaseLost,
    Shutdown,
}

pub(super) struct Ended {
    pub(super) settlement: Settlement,
    /// What the attempt says of the destination, for the circuit breaker.
    pub(super) is_destination_up: Option<bool>,
}

enum Fault {
    Error(BoxError),
    Panic(String),
    Timeout,
    Cancelled(Cancel),
}

/// Settles a claim as if it had not been made.
pub(super) fn give_back(ticket: Ticket) -> Settlement {
    Settlement {
        ticket,
        next: Next::Retry(Duration::ZERO),
        error: None,
        counts: false,
    }
}

impl Runner {
    /// `probe_penalty` is given while the circuit is open: then a failure costs that wait and no attempt.
    pub(super) async fn run<S>(
        &self,
        handler: S,
        job: Job,
        probe_penalty: Option<Duration>,
        cancel: oneshot::Receiver<Cancel>,
    ) -> Ended
    where
        S: Service<Delivery, Error: Into<BoxError>>,
    {
        let Job {
            ticket,
            key,
            attempt,
            payload,
            size,
            ..
        } = job;
        let inbox = self.inbox.clone();
        let delivery = match offload(size as usize, move || inbox.decode(&payload, key)).await {
            Ok(delivery) => delivery,
            Err(cause) => {
                return Ended {
                    settlement: unreadable(ticket, cause),
                    is_destination_up: None,
                };
            }
        };
        delivery.facts().attempt.get_or_init(|| Attempt {
            number: attempt,
            ticket: Some(ticket),
        });

        let handle = async {
            let started = Instant::now();
            let Err(fault) = self.call(handler, delivery.clone(), cancel).await else {
                telemetry::attempted(&delivery, "completed", None, started.elapsed());
                let settlement = Settlement {
                    ticket,
                    next: Next::Complete,
                    error: None,
                    counts: true,
                };
                return Ended {
                    settlement,
                    is_destination_up: Some(true),
                };
            };
            let (kind, error) = fault.describe();
            let advice = if let Fault::Error(error) = &fault {
                FailureKind::of(&**error)
            } else {
                FailureKind::ORDINARY
            };
            let blames_destination = matches!(advice, FailureKind::Transient { .. })
                && !matches!(fault, Fault::Cancelled(_));
            let (next, counts) = match (fault, probe_penalty, advice) {
                (Fault::Cancelled(Cancel::Shutdown), _, _) => (Next::Retry(Duration::ZERO), false),
                (_, Some(penalty), FailureKind::Transient { least_delay })
                    if blames_destination =>
                {
                    (Next::Retry(penalty.max(least_delay)), false)
                }
                (_, _, FailureKind::Snooze(delay)) => (Next::Retry(delay), false),
                _ => (self.retries.after(attempt, advice), true),
            };
            telemetry::attempted(
                &delivery,
                if next == Next::Dead {
                    "dead"
                } else if matches!(advice, FailureKind::Snooze(_)) {
                    "snoozed"
                } else {
                    "failed"
                },
                Some((kind, &error)),
                started.elapsed(),
            );
            let settlement = Settlement {
                ticket,
                next,
                error: Some(error),
                counts,
            };
            Ended {
                settlement,
                is_destination_up: blames_destination.then_some(false),
            }
        };
        handle.instrument(telemetry::attempt_span(&delivery)).await
    }

    async fn call<S>(
        &self,
        mut handler: S,
        delivery: Delivery,
        cancel: oneshot::Receiver<Cancel>,
    ) -> Result<(), Fault>
    where
        S: Service<Delivery, Error: Into<BoxError>>,
    {
        let handling = async move {
            std::future::poll_fn(|cx| handler.poll_ready(cx))
                .await
                .map_err(Into::into)?;
            handler.call(delivery).await.map(drop).map_err(Into::into)
        };
        tokio::select! {
            biased;
            Ok(reason) = cancel => Err(Fault::Cancelled(reason)),
            handled = within(self.handler_timeout, AssertUnwindSafe(handling).catch_unwind()) => match handled {
                Some(Ok(result)) => result.map_err(Fault::Error),
                Some(Err(panic)) => {
                    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                    Err(Fault::Panic(printable(text.unwrap_or("no message"), 1024)))
                }
                None => Err(Fault::Timeout),
            },
        }
    }
}

impl Fault {
    /// Its kind and its text.
    fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Error(error) => ("error", one_line(&**error)),
            Self::Panic(text) => ("panic", format!("the handler panicked: {text}")),
            Self::Timeout => ("timeout", "the handler timed out".to_owned()),
            Self::Cancelled(Cancel::LeaseLost) => {
                ("lease", "the lease could not be renewed".to_owned())
            }
            Self::Cancelled(Cancel::Shutdown) => ("shutdown", "the worker shut down".to_owned()),
        }
    }
}

/// What this process cannot read, one with the right key or version can: it waits and loses no attempt.
fn unreadable(ticket: Ticket, cause: Unreadable) -> Settlement {
    telemetry::outage("a stored delivery cannot be read", &cause.to_string());
    let next = if cause == Unreadable::Damaged {
        Next::Dead
    } else {
        Next::Retry(Duration::from_secs(10))
    };
    Settlement {
        ticket,
        next,
        error: Some(cause.to_string()),
        counts: false,
    }
}
