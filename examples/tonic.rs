//! gRPC and a webhook on one port: `WEBHOOK_SECRET=… cargo run --example tonic`.

use axum::routing::post;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower_webhook::store::MemoryStore;
use tower_webhook::{BoxError, Delivery, Secrets, Webhook};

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

    // The layer wraps one route, beside the gRPC services. `Server::layer` would put it in front of them too.
    let (_reporter, health) = tonic_health::server::health_reporter();
    let router = Routes::new(health)
        .into_axum_router()
        .route("/webhook", post(handle).route_layer(webhook));

    let incoming = TcpIncoming::bind(
        std::env::var("WEBHOOK_ADDR")
            .unwrap_or("127.0.0.1:3000".into())
            .parse()?,
    )?;
    eprintln!("listening on http://{}/webhook", incoming.local_addr()?);
    // GitHub speaks HTTP/1.1.
    Ok(Server::builder()
        .accept_http1(true)
        .add_routes(router.into())
        .serve_with_incoming(incoming)
        .await?)
}
