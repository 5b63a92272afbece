//! A receiver on axum: `cargo run --example quickstart`.
//!
//! It reads `WEBHOOK_SECRET` and `WEBHOOK_ADDR`. Without a secret it makes one and prints a request to try.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::post;
use tokio::net::TcpListener;
use tower_webhook::store::MemoryStore;
use tower_webhook::testing::TestDelivery;
use tower_webhook::{BoxError, Delivery, PayloadError, Secrets, Webhook};

#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

async fn handle(delivery: Delivery) -> Result<&'static str, PayloadError> {
    match delivery.event() {
        "push" => println!(
            "{}: pushed {:?}",
            delivery.id(),
            delivery.json::<Push>()?.after
        ),
        event => println!("{}: {event}", delivery.id()),
    }
    Ok("handled\n")
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let is_trial = std::env::var_os("WEBHOOK_SECRET").is_none();
    let secrets = if is_trial {
        Secrets::new(Secrets::generate())?
    } else {
        Secrets::from_env("WEBHOOK_SECRET")?
    };

    let webhook = Webhook::github(secrets.clone())
        .events(["push", "pull_request.opened"])
        .dedupe("quickstart", MemoryStore::new())
        .build()?;
    let app = Router::new().route("/webhook", post(handle).route_layer(webhook));

    let listener =
        TcpListener::bind(std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    if is_trial {
        println!(
            "WEBHOOK_SECRET is not set, so this run has a throwaway secret. Try this, twice:\n"
        );
        println!("{}\n", curl(listener.local_addr()?, &secrets)?);
    }
    Ok(axum::serve(listener, app).await?)
}

fn curl(addr: SocketAddr, secrets: &Secrets) -> Result<String, BoxError> {
    const PUSH: &str = r#"{"ref":"refs/heads/main","after":"4f2a9c1"}"#;
    let mut line = format!("curl http://{addr}/webhook");
    for (name, value) in TestDelivery::new("push", PUSH).signed(secrets).headers() {
        line += &format!(" -H '{name}: {}'", value.to_str()?);
    }
    Ok(format!("{line} -d '{PUSH}'"))
}
