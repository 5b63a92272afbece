//! `serve`: a whole receiver, assembled from flags.

mod args;
mod handler;
mod metrics;
mod senders;
mod server;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tower_layer::Layer;
use tower_webhook::Inbox;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;
use tower_webhook::worker::{CircuitBreaker, Worker};

pub use self::args::Args;
use self::handler::{Handler, Inline};
use self::senders::Sender;
use crate::options::stop_signal;
use crate::stores::{DEFAULT_INBOX, StoreUrl};

pub async fn run(args: Args) -> Result<()> {
    let has_live_view = std::io::stdout().is_terminal() && !args.json;
    crate::logging::init(has_live_view);
    let senders = senders::configure(&args).await?;
    let handler = Handler::new(&args, &senders, has_live_view)?;
    match &args.dedupe {
        Some(url) => inline(&args, StoreUrl::parse(url)?, senders, handler).await,
        None => {
            durable(
                &args,
                StoreUrl::parse(args.inbox.as_deref().unwrap_or(DEFAULT_INBOX))?,
                senders,
                handler,
            )
            .await
        }
    }
}

async fn inline(
    args: &Args,
    store: StoreUrl<'_>,
    senders: Vec<Sender>,
    handler: Handler,
) -> Result<()> {
    let mut dedupe = DedupeLayer::new(store.name(args.name.as_deref())?, store.receipts().await?);
    dedupe = args.lease.into_iter().fold(dedupe, DedupeLayer::lease);
    dedupe = args
        .retention
        .into_iter()
        .fold(dedupe, DedupeLayer::retention);
    let routes = senders::routes(senders, |builder| {
        Ok(builder
            .dedupe_with(dedupe.clone())
            .build()?
            .layer(Inline(handler.clone())))
    })?;

    metrics::start(args.metrics_addr.as_deref(), None).await?;
    let stop = stop_signal()?;
    server::serve_routes(server::listen(&args.addr, "/webhook").await?, routes, stop).await;
    if tokio::time::timeout(Duration::from_secs(15), dedupe.idle())
        .await
        .is_err()
    {
        tracing::warn!("stopping with handlers still running; their deliveries can be redelivered");
    }
    Ok(())
}

async fn durable(
    args: &Args,
    store: StoreUrl<'_>,
    senders: Vec<Sender>,
    handler: Handler,
) -> Result<()> {
    let mut inbox = args.encryption.apply(Inbox::new(
        store.name(args.name.as_deref())?,
        store.inbox().await?,
    ))?;
    inbox = args.retention.into_iter().fold(inbox, Inbox::retention);
    if let Some(key) = &args.inbox_only.order_by {
        inbox = inbox.order_by(if key == "owner" {
            OrderBy::owner()
        } else {
            OrderBy::repository()
        });
    }
    if args.inbox_only.keep_payloads {
        inbox = inbox.keep_payloads();
    }
    let routes = senders::routes(senders, |builder| Ok(builder.inbox(&inbox)?))?;

    metrics::start(args.metrics_addr.as_deref(), Some(inbox.clone())).await?;
    let stop = stop_signal()?.shared();
    let listener = server::listen(&args.addr, "/webhook").await?;
    let worker = (!args.inbox_only.no_worker)
        .then(|| tokio::spawn(worker(args, &inbox, handler).run_until(stop.clone())));
    server::serve_routes(listener, routes, stop).await;
    OptionFuture::from(worker).await.transpose()?.transpose()?;
    Ok(())
}

fn worker(args: &Args, inbox: &Inbox, handler: Handler) -> Worker<Handler> {
    let flags = &args.inbox_only;
    let mut worker = args
        .lease
        .into_iter()
        .fold(inbox.worker(handler), Worker::lease);
    worker = flags
        .max_attempts
        .map(u32::from)
        .into_iter()
        .fold(worker, Worker::max_attempts);
    worker = flags
        .concurrency
        .map(u32::from)
        .into_iter()
        .fold(worker, Worker::concurrency);
    if flags.circuit_breaker {
        worker.circuit_breaker(CircuitBreaker::new())
    } else {
        worker
    }
}
