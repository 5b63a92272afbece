//! What `serve` does with a delivery: print a line, or forward it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tower_service::Service;
use tower_webhook::body::Buffered;
use tower_webhook::store::{Filter, State};
use tower_webhook::worker::Forward;
use tower_webhook::{BoxError, Delivery, Failure, Identity, Inbox};

use super::args::Args;
use super::routes::text;
use super::senders::Sender;
use crate::output::print_confirmed;
use crate::{describe, options};

/// An inbox stores one of these tags with each delivery, to say what it was accepted for.
const FOR_FORWARDING: &str = "forward";
const FOR_PRINTING: &str = "print";
pub const FOR_ANY_HANDLER: &str = "any";

/// How long a delivery that this process must leave alone waits until a worker sees it again.
const SNOOZE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Handler {
    Print,
    /// Does nothing, since the live view prints a line for each delivery.
    LiveView,
    /// One for each sender's name, since each sender has its own secret.
    Forward(Arc<HashMap<String, Forward>>),
}

impl Handler {
    pub fn new(args: &Args, senders: &[Sender], has_live_view: bool) -> Result<Self> {
        let Some(url) = &args.forward else {
            return Ok(if has_live_view {
                Self::LiveView
            } else {
                Self::Print
            });
        };
        let own_secrets = options::secrets(args.forward_secret_file.as_slice(), "FORWARD_SECRET")?;
        let mut forwards = HashMap::new();
        for sender in senders {
            let secrets = own_secrets.as_ref().unwrap_or(&sender.secrets);
            let forward = Forward::new(url, secrets.clone()).context("bad --forward")?;
            forwards.insert(sender.name.clone(), forward);
        }
        Ok(Self::Forward(Arc::new(forwards)))
    }

    /// The tag for the deliveries that are accepted for this handler.
    pub fn tag(&self) -> &'static str {
        match self {
            Self::Print | Self::LiveView => FOR_PRINTING,
            Self::Forward(_) => FOR_FORWARDING,
        }
    }

    fn is_forward(&self) -> bool {
        matches!(self, Self::Forward(_))
    }

    /// The line is written before the delivery counts as handled, so a crash can repeat a line but
    /// never lose one.
    async fn handle(&self, delivery: Delivery) -> Result<(), BoxError> {
        match self {
            Self::Print => Ok(print_confirmed(json_line(&delivery)?).await?),
            Self::LiveView => Ok(()),
            Self::Forward(forwards) => match forwards.get(delivery.provider().name()) {
                Some(forward) => forward.clone().call(delivery).await,
                None => Err(leave_alone(
                    "it is from a provider that --provider does not list",
                )),
            },
        }
    }
}

/// The handler in a worker.
#[derive(Clone)]
pub struct Queued {
    handler: Handler,
    /// Printing never fails an attempt. So if the inbox held failed deliveries at the start, its
    /// backlog belongs to another handler.
    found_failures: bool,
    /// The same, counting dead letters and attempts that were cut off too.
    found_attempts: bool,
}

impl Queued {
    pub async fn new(handler: Handler, inbox: &Inbox) -> Result<Self> {
        let holds = async |state| {
            let first = Filter::new().state(state).limit(1);
            anyhow::Ok(!handler.is_forward() && !inbox.list(&first).await?.is_empty())
        };
        let found_failures = holds(State::Failed).await?;
        let found_attempts =
            found_failures || holds(State::Dead).await? || holds(State::Processing).await?;
        Ok(Self {
            handler,
            found_failures,
            found_attempts,
        })
    }

    async fn handle(self, delivery: Delivery) -> Result<(), BoxError> {
        if self.handler.is_forward() {
            return self.handler.handle(delivery).await;
        }
        self.check_may_print(&delivery)?;
        // A reader that stalls is not the delivery's fault, so that costs no attempt.
        let printed = self.handler.handle(delivery).await;
        printed.map_err(|error| leave_alone(&format!("it cannot be printed: {error}")))
    }

    /// Printing completes a delivery and erases its payload, so it must not take another handler's.
    fn check_may_print(&self, delivery: &Delivery) -> Result<(), BoxError> {
        match delivery.tag() {
            Some(FOR_PRINTING) => Ok(()),
            Some(FOR_FORWARDING) => Err(leave_alone(
                "it was accepted for forwarding; start `serve` with --forward, or discard it",
            )),
            Some(FOR_ANY_HANDLER) if !self.found_failures => Ok(()),
            // Another program accepted it, so any sign of an earlier attempt is reason enough.
            None if delivery.attempt() == 1 && !self.found_attempts => Ok(()),
            _ => Err(leave_alone(
                "it belongs to another handler, such as --forward; run that handler, or discard it",
            )),
        }
    }
}

impl Service<Delivery> for Queued {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, delivery: Delivery) -> Self::Future {
        Box::pin(self.clone().handle(delivery))
    }
}

/// The handler inside a request.
#[derive(Clone)]
pub struct Inline(pub Handler);

impl Service<Request<Buffered>> for Inline {
    type Response = Response<Buffered>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Buffered>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Buffered>) -> Self::Future {
        let handler = self.0.clone();
        let delivery = request.extensions_mut().remove::<Delivery>();
        Box::pin(async move {
            let handled = match delivery {
                Some(delivery) => handler.handle(delivery).await,
                None => Err("the request has no verified delivery".into()),
            };
            let Err(error) = handled else {
                return Ok(text(StatusCode::OK, "processed: handled\n"));
            };
            tracing::warn!(error = describe(&*error), "the handler failed");
            let status = match handler {
                Handler::Forward(_) => StatusCode::BAD_GATEWAY,
                Handler::Print | Handler::LiveView => StatusCode::INTERNAL_SERVER_ERROR,
            };
            Ok(text(
                status,
                "failed: the delivery could not be passed on; see the receiver's log, then redeliver\n",
            ))
        })
    }
}

/// Keeps a delivery in the inbox without spending an attempt.
fn leave_alone(reason: &str) -> BoxError {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            reason,
            "leaving a delivery in the inbox; `inbox list` shows all that wait"
        );
    });
    Failure::snooze(SNOOZE, reason).into()
}

fn json_line(delivery: &Delivery) -> serde_json::Result<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        id: &'a str,
        event: &'a str,
        action: Option<&'a str>,
        repository: Option<&'a str>,
        bytes: usize,
    }
    let mut line = serde_json::to_vec(&Line {
        id: delivery.id(),
        event: delivery.event(),
        action: delivery.action(),
        repository: delivery.repository().and_then(Identity::name),
        bytes: delivery.payload().len(),
    })?;
    line.push(b'\n');
    Ok(line)
}
