//! A receiver on plain hyper, with the layers stacked by hand: `WEBHOOK_SECRET=… cargo run --example hyper`.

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

async fn handle(request: Request<Buffered>) -> Result<Response<String>, Infallible> {
    let delivery: &Delivery = request
        .extensions()
        .get()
        .expect("verification is in front");
    println!("{}: {}", delivery.id(), delivery.event());
    Ok(Response::new("handled\n".to_owned()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let service = ServiceBuilder::new()
        .layer(VerifyLayer::new(
            Provider::github(),
            Secrets::from_env("WEBHOOK_SECRET")?,
        )?)
        .layer(EventsLayer::new(["push"]))
        .layer(AuthorizeLayer::new(Policy::new().refs(["main"])))
        .layer(DedupeLayer::new("hyper-example", MemoryStore::new()))
        .service_fn(handle);

    let listener =
        TcpListener::bind(std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    loop {
        let (stream, service) = (
            TokioIo::new(listener.accept().await?.0),
            TowerToHyperService::new(service.clone()),
        );
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(stream, service)
                .await
        });
    }
}
