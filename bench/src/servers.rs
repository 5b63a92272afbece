//! The axum servers that the `inline` section compares.

use std::hint::black_box;

use anyhow::{Result, bail};
use axum::extract::DefaultBodyLimit;
use axum::routing::{MethodRouter, post, post_service};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, StatusCode};
use octoevents::{Dispatcher, EventMeta, Verifier, WebhookReceiverBuilder, WebhookSecret};
use tokio::net::TcpListener;
use tower_github_webhook::ValidateGitHubWebhookLayer;
use tower_webhook::store::MemoryStore;
use tower_webhook::{Delivery, Webhook};

use crate::payloads::{SECRET, SECRETS};

/// Runs the server of this kind on a free port, which it announces as `serve` does.
pub async fn serve(kind: &str) -> Result<()> {
    let mut route = match kind {
        "baseline" => post(check_hmac_only),
        "tower-webhook" => tower_webhook_route()?,
        "partial" => post(parse_partial).layer(ValidateGitHubWebhookLayer::new(SECRET)),
        "value" => post(parse_value).layer(ValidateGitHubWebhookLayer::new(SECRET)),
        "octoevents" => octoevents_route(),
        _ => bail!("unknown server `{kind}`"),
    };
    // tower-webhook lifts axum's body limit by itself.
    if kind != "tower-webhook" {
        route = route.layer(DefaultBodyLimit::disable());
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    let listener = listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
    });
    axum::serve(listener, Router::new().route("/webhook", route)).await?;
    Ok(())
}

/// The least that any receiver must do: read the body and check its HMAC.
async fn check_hmac_only(headers: HeaderMap, body: Bytes) -> StatusCode {
    let hex = &headers["x-hub-signature-256"].as_bytes()["sha256=".len()..];
    let signature: [u8; 32] = const_hex::decode_to_array(hex).unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(&body);
    if mac.verify_slice(&signature).is_ok() {
        StatusCode::OK
    } else {
        StatusCode::UNAUTHORIZED
    }
}

/// Takes its event and repository lists from the same variables as `serve`.
fn tower_webhook_route() -> Result<MethodRouter> {
    let repositories = std::env::var("WEBHOOK_REPOS")?
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<u64>, _>>()?;
    let webhook = Webhook::github(SECRETS.clone())
        .events(std::env::var("WEBHOOK_EVENTS")?.split(','))
        .repositories(repositories)
        .dedupe("bench", MemoryStore::new())
        .build()?;
    Ok(post(async |_: Delivery| ()).route_layer(webhook))
}

fn octoevents_route() -> MethodRouter {
    let dispatcher = Dispatcher::builder()
        .always(async |_: EventMeta| Ok::<_, octoevents::BoxError>(()))
        .build();
    let verifier = Verifier::new(WebhookSecret::new(SECRET));
    post_service(WebhookReceiverBuilder::new(verifier).build(dispatcher))
}

/// The fields that a handler needs in order to apply tower-webhook's rules by itself.
#[derive(serde::Deserialize)]
struct Partial {
    action: Option<String>,
    repository: Option<Id>,
    installation: Option<Id>,
}

#[derive(serde::Deserialize)]
struct Id {
    id: u64,
}

async fn parse_partial(Json(payload): Json<Partial>) {
    let repository = payload.repository.map(|repository| repository.id);
    black_box((payload.action, repository, payload.installation));
}

async fn parse_value(_: Json<serde_json::Value>) {}
