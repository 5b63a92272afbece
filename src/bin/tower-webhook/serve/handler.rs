//! What `serve` does with a delivery: print a line, or post it on.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tower_service::Service;
use tower_webhook::body::Buffered;
use tower_webhook::worker::Forward;
use tower_webhook::{BoxError, Delivery, Identity};

use super::args::Args;
use super::senders::Sender;
use crate::{options, print};

#[derive(Clone)]
pub enum Handler {
    Print,
    /// The live view prints the line.
    Show,
    /// By the sender's name, since each has its own secret.
    Forward(Arc<[(String, Forward)]>),
}

impl Handler {
    pub fn new(args: &Args, senders: &[Sender], has_live_view: bool) -> Result<Self> {
        let Some(url) = &args.forward else {
            return Ok(if has_live_view {
                Self::Show
            } else {
                Self::Print
            });
        };
        let own = options::secrets(args.forward_secret_file.as_slice(), "FORWARD_SECRET")?;
        let forward = |sender: &Sender| {
            let secrets = own.as_ref().unwrap_or(&sender.secrets).clone();
            Ok((
                sender.name.clone(),
                Forward::new(url, secrets).context("bad --forward")?,
            ))
        };
        Ok(Self::Forward(
            senders.iter().map(forward).collect::<Result<_>>()?,
        ))
    }

    /// The line is out before the delivery counts as handled, so a crash can repeat one but never lose one.
    async fn handle(self, delivery: Delivery) -> Result<(), BoxError> {
        match self {
            Self::Print => Ok(print(line(&delivery)?)?),
            Self::Show => Ok(()),
            Self::Forward(by_sender) => {
                let forward = by_sender
                    .iter()
                    .find(|(name, _)| name == delivery.provider().name());
                forward
                    .ok_or("this delivery is from a provider that this process does not serve")?
                    .1
                    .clone()
                    .call(delivery)
                    .await
            }
        }
    }
}

fn line(delivery: &Delivery) -> serde_json::Result<String> {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        id: &'a str,
        event: &'a str,
        action: Option<&'a str>,
        repository: Option<&'a str>,
        bytes: usize,
    }
    let repository = delivery.repository().and_then(Identity::name);
    serde_json::to_string(&Line {
        id: delivery.id(),
        event: delivery.event(),
        action: delivery.action(),
        repository,
        bytes: delivery.payload().len(),
    })
}

/// For the worker.
impl Service<Delivery> for Handler {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, delivery: Delivery) -> Self::Future {
        match self {
            // A reader that stalls must hold up the worker only, never the receiver.
            Self::Print => Box::pin(async move {
                Ok(tokio::task::spawn_blocking(move || print(line(&delivery)?)).await??)
            }),
            _ => Box::pin(self.clone().handle(delivery)),
        }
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
        let (handler, delivery) = (
            self.0.clone(),
            request.extensions_mut().remove::<Delivery>(),
        );
        let on_failure = if matches!(handler, Handler::Forward(_)) {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Box::pin(async move {
            let Err(error) = async {
                handler
                    .handle(delivery.ok_or("no verified delivery")?)
                    .await
            }
            .await
            else {
                return Ok(text(StatusCode::OK, "processed: handled\n"));
            };
            tracing::warn!(
                error = format!("{:#}", anyhow::Error::from_boxed(error)),
                "the handler failed"
            );
            Ok(text(
                on_failure,
                "failed: the delivery could not be passed on; see the receiver's log, then redeliver\n",
            ))
        })
    }
}

pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Buffered> {
    let mut response = Response::new(text.into().into());
    *response.status_mut() = status;
    response
}
