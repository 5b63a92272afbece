//! A receiver on plain hyper, with the layers stacked one by one.
//!
//! Run it with `WEBHOOK_SECRET=… cargo run --example hyper`.

use std::convert::Infallible;

use http::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_webhook::authorize::AuthorizeLayer;
use tower_webhook::body::Buffered;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::events::EventsLayer;
use tower_webhook::store::MemoryStore;
use tower_webhook::verify::VerifyLayer;
use tower_webhook::{BoxError, Delivery, Policy, Provider, Secrets};

const DEFAULT_ADDR: &str = "127.0.0.1:3000";

async fn handle(request: Request<Buffered>) -> Result<Response<String>, Infallible> {
    let delivery: &Delivery = request
        .extensions()
        .get()
        .expect("`VerifyLayer` adds the delivery to every request that it lets through");
    println!("{}: {}", delivery.id(), delivery.event());
    Ok(Response::new("handled\n".to_owned()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let secrets = Secrets::from_env("WEBHOOK_SECRET")?;
    // Verification comes first, because the other layers act on the verified delivery.
    // Deduplication comes last, so that only accepted deliveries take up room in the store.
    let service = ServiceBuilder::new()
        .layer(VerifyLayer::new(Provider::github(), secrets)?)
        .layer(EventsLayer::new(["push"]))
        .layer(AuthorizeLayer::new(Policy::new().refs(["main"])))
        .layer(DedupeLayer::new("hyper-example", MemoryStore::new()))
        .service_fn(handle);

    let addr = std::env::var("WEBHOOK_ADDR").unwrap_or_else(|_| DEFAULT_ADDR.to_owned());
    let listener = TcpListener::bind(addr).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);

    loop {
        let (stream, _peer) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await
        });
    }
}
