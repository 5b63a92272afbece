//! A receiver on axum: `cargo run --example quickstart`.
//!
//! It reads the secret from `WEBHOOK_SECRET` and the address to listen on from `WEBHOOK_ADDR`.
//! If no secret is set, it generates one and prints a signed request for you to try.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::post;
use tokio::net::TcpListener;
use tower_webhook::store::MemoryStore;
use tower_webhook::testing::TestDelivery;
use tower_webhook::{BoxError, Delivery, PayloadError, Secrets, Webhook};

const DEFAULT_ADDR: &str = "127.0.0.1:3000";

/// The part of a push's payload that the handler needs.
#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

async fn handle(delivery: Delivery) -> Result<&'static str, PayloadError> {
    match delivery.event() {
        "push" => {
            let push: Push = delivery.json()?;
            println!("{}: pushed {:?}", delivery.id(), push.after);
        }
        event => println!("{}: {event}", delivery.id()),
    }
    Ok("handled\n")
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();

    let has_secret = std::env::var_os("WEBHOOK_SECRET").is_some();
    let secrets = if has_secret {
        Secrets::from_env("WEBHOOK_SECRET")?
    } else {
        Secrets::new(Secrets::generate())?
    };

    let webhook = Webhook::github(secrets.clone())
        .events(["push", "pull_request.opened"])
        .dedupe("quickstart", MemoryStore::new())
        .build()?;
    let app = Router::new().route("/webhook", post(handle).route_layer(webhook));

    let addr = std::env::var("WEBHOOK_ADDR").unwrap_or_else(|_| DEFAULT_ADDR.to_owned());
    let listener = TcpListener::bind(addr).await?;
    let addr = listener.local_addr()?;
    eprintln!("listening on http://{addr}/webhook");
    if !has_secret {
        println!(
            "WEBHOOK_SECRET is not set, so this run has a throwaway secret. Try this, twice:\n"
        );
        println!("{}\n", curl_command(addr, &secrets)?);
    }

    axum::serve(listener, app).await?;
    Ok(())
}

/// Returns a shell command that sends a signed push to `addr`.
fn curl_command(addr: SocketAddr, secrets: &Secrets) -> Result<String, BoxError> {
    const PUSH: &str = r#"{"ref":"refs/heads/main","after":"4f2a9c1"}"#;

    let request = TestDelivery::new("push", PUSH).signed(secrets);
    let mut command = format!("curl http://{addr}/webhook");
    for (name, value) in request.headers() {
        command += &format!(" -H '{name}: {}'", value.to_str()?);
    }
    Ok(format!("{command} -d '{PUSH}'"))
}
