//! `serve`: a whole receiver, assembled from flags.

mod args;
mod handler;
mod metrics;
mod routes;
mod senders;
mod server;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tower_layer::Layer;
use tower_webhook::Inbox;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;
use tower_webhook::worker::{CircuitBreaker, Worker};

pub use self::args::Args;
use self::args::OrderingKey;
use self::handler::{FOR_ANY_HANDLER, Handler, Inline, Queued};
use self::routes::Routes;
use self::senders::Sender;
use crate::options::stop_signal;
use crate::stores::{DEFAULT_INBOX, StoreUrl};

/// How long inline handlers may run on after the server has stopped, which takes up to ten seconds.
const INLINE_GRACE: Duration = Duration::from_secs(15);

pub async fn run(args: Args) -> Result<()> {
    let has_live_view = std::io::stdout().is_terminal() && !args.json;
    crate::logging::init(has_live_view);
    let senders = senders::configure(&args).await?;
    let handler = Handler::new(&args, &senders, has_live_view)?;

    if let Some(url) = &args.dedupe {
        return serve_inline(&args, StoreUrl::parse(url)?, senders, handler).await;
    }
    let url = args.inbox.as_deref().unwrap_or(DEFAULT_INBOX);
    serve_inbox(&args, StoreUrl::parse(url)?, senders, handler).await
}

async fn serve_inline(
    args: &Args,
    store: StoreUrl<'_>,
    senders: Vec<Sender>,
    handler: Handler,
) -> Result<()> {
    let name = store.name(args.name.as_deref())?;
    let mut dedupe = DedupeLayer::try_new(name, store.receipts().await?)?;
    if let Some(lease) = args.lease {
        dedupe = dedupe.lease(lease);
    }
    if let Some(retention) = args.retention {
        dedupe = dedupe.retention(retention);
    }
    let routes = Routes::new(senders, |builder| {
        let webhook = builder.dedupe_with(dedupe.clone()).build()?;
        Ok(webhook.layer(Inline(handler.clone())))
    })?;

    if let Some(addr) = &args.metrics_addr {
        metrics::start(addr, None).await?;
    }
    let stop = stop_signal()?;
    let listener = server::listen(&args.addr, "/webhook").await?;
    server::serve(listener, server::max_connections(), routes, stop).await;

    if tokio::time::timeout(INLINE_GRACE, dedupe.idle())
        .await
        .is_err()
    {
        tracing::warn!("stopping with handlers still running; their deliveries can be redelivered");
    }
    Ok(())
}

async fn serve_inbox(
    args: &Args,
    store: StoreUrl<'_>,
    senders: Vec<Sender>,
    handler: Handler,
) -> Result<()> {
    let has_worker = !args.inbox_only.no_worker;
    let tag = if has_worker {
        handler.tag()
    } else {
        FOR_ANY_HANDLER
    };
    let inbox = open_inbox(args, store).await?.tag(tag);
    let routes = Routes::new(senders, |builder| Ok(builder.inbox(&inbox)?))?;
    let handler = Queued::new(handler, &inbox).await?;

    if let Some(addr) = &args.metrics_addr {
        metrics::start(addr, Some(inbox.clone())).await?;
    }
    let stop = stop_signal()?.shared();
    let listener = server::listen(&args.addr, "/webhook").await?;
    let mut working = None;
    if has_worker {
        working = Some(tokio::spawn(
            worker(args, &inbox, handler).run_until(stop.clone()),
        ));
    }
    server::serve(listener, server::max_connections(), routes, stop).await;

    if let Some(working) = working {
        working.await??;
    }
    Ok(())
}

async fn open_inbox(args: &Args, store: StoreUrl<'_>) -> Result<Inbox> {
    let name = store.name(args.name.as_deref())?;
    let mut inbox = args
        .encryption
        .apply(Inbox::try_new(name, store.inbox().await?)?)?;
    if let Some(retention) = args.retention {
        inbox = inbox.retention(retention);
    }
    if let Some(key) = args.inbox_only.order_by {
        inbox = inbox.order_by(match key {
            OrderingKey::Repository => OrderBy::repository(),
            OrderingKey::Owner => OrderBy::owner(),
        });
    }
    if args.inbox_only.keep_payloads {
        inbox = inbox.keep_payloads();
    }
    Ok(inbox)
}

fn worker(args: &Args, inbox: &Inbox, handler: Queued) -> Worker<Queued> {
    let mut worker = inbox.worker(handler);
    if let Some(lease) = args.lease {
        worker = worker.lease(lease);
    }
    if let Some(attempts) = args.inbox_only.max_attempts {
        worker = worker.max_attempts(attempts.get());
    }
    if let Some(deliveries) = args.inbox_only.concurrency {
        worker = worker.concurrency(deliveries.get());
    }
    if args.inbox_only.circuit_breaker {
        worker = worker.circuit_breaker(CircuitBreaker::new());
    }
    worker
}
