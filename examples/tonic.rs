//! gRPC and a webhook on one port: `WEBHOOK_SECRET=… cargo run --example tonic`.

use axum::routing::post;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower_webhook::store::MemoryStore;
use tower_webhook::{BoxError, Delivery, Secrets, Webhook};

const DEFAULT_ADDR: &str = "127.0.0.1:3000";

async fn handle(delivery: Delivery) -> &'static str {
    println!("{}: {}", delivery.id(), delivery.event());
    "handled\n"
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let webhook = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(["push"])
        .dedupe("tonic-example", MemoryStore::new())
        .build()?;

    // Put the layer on the webhook's route alone. With `Server::layer`, it would demand a signature
    // from gRPC calls too.
    let (_reporter, health) = tonic_health::server::health_reporter();
    let router = Routes::new(health)
        .into_axum_router()
        .route("/webhook", post(handle).route_layer(webhook));

    let addr = std::env::var("WEBHOOK_ADDR").unwrap_or_else(|_| DEFAULT_ADDR.to_owned());
    let incoming = TcpIncoming::bind(addr.parse()?)?;
    eprintln!("listening on http://{}/webhook", incoming.local_addr()?);

    // GitHub sends webhooks over HTTP/1.1, which tonic refuses by default.
    Server::builder()
        .accept_http1(true)
        .add_routes(router.into())
        .serve_with_incoming(incoming)
        .await?;
    Ok(())
}
