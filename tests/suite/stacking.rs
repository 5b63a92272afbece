//! The layers in combination with other tower layers and services.

use std::future::ready;

use axum::Router;
use axum::routing::post;
use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower_webhook::authorize::AuthorizeLayer;
use tower_webhook::body::{BodyLimitLayer, Limits};
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::events::EventsLayer;
use tower_webhook::verify::VerifyLayer;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_slow_upload_holds_no_permit_of_any_inner_layer() {
    let seen = Seen::default();
    let one_at_a_time = || {
        ServiceBuilder::new()
            .buffer::<Request<Buffered>>(1)
            .concurrency_limit(1)
    };
    let separate_layers = ServiceBuilder::new()
        .layer(BodyLimitLayer::new(Limits::new()))
        .layer(one_at_a_time())
        .layer(verify_layer())
        .layer(one_at_a_time())
        .layer(EventsLayer::all())
        .layer(one_at_a_time())
        .layer(AuthorizeLayer::new(Policy::new()))
        .layer(one_at_a_time())
        .layer(DedupeLayer::new("test", MemoryStore::new()))
        .layer(one_at_a_time())
        .service(seen.clone());
    let verify_only = verify_layer().layer(one_at_a_time().service(seen.clone()));
    let webhook = github().dedupe("test", MemoryStore::new()).build().unwrap();
    let from_builder = webhook.layer(one_at_a_time().service(seen.clone()));

    let stalled = || push(0).signed(&secrets()).map(|_| stalling("{"));
    tokio::spawn(separate_layers.clone().oneshot(stalled()));
    tokio::spawn(verify_only.clone().oneshot(stalled()));
    tokio::spawn(from_builder.clone().oneshot(stalled()));
    sleep(ms(1)).await;

    // The paused clock only advances if a request has to wait.
    let started = Instant::now();
    for number in 1..=3 {
        let request = push(number).signed(&secrets());
        tokio::join!(
            answer(separate_layers.clone(), request.clone()),
            answer(verify_only.clone(), request.clone()),
            answer(from_builder.clone(), request)
        );
    }
    assert_eq!(seen.count(), 9);
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn layers_the_inbox_and_the_extractor_refuse_unverified_requests() {
    let events = EventsLayer::all().layer(Seen::default());
    let authorize = AuthorizeLayer::new(Policy::new()).layer(Seen::default());
    let dedupe = DedupeLayer::new("test", MemoryStore::new()).layer(Seen::default());
    let inbox = Inbox::new("test", MemoryInbox::new());
    let extractor = Router::new().route("/webhook", post(async |_: Delivery| "ran"));

    let request = push(1).signed(&secrets());
    for answer in [
        answer(events, request.clone()).await,
        answer(authorize, request.clone()).await,
        answer(dedupe, request.clone()).await,
        answer(inbox, request.clone()).await,
        answer(extractor, request).await,
    ] {
        assert_eq!(answer.status, 500);
        assert_eq!(answer.outcome, Some(Outcome::Misconfigured));
    }
}

#[tokio::test]
async fn routes_under_one_layer_share_its_receipts() {
    let webhook = github().dedupe("test", MemoryStore::new()).build().unwrap();
    let app = Router::new()
        .route("/a", post(async || {}))
        .route("/b", post(async || {}))
        .route_layer(webhook);
    for (path, expected) in [("/a", Outcome::Processed), ("/b", Outcome::Duplicate)] {
        let request = push(1).to(path).signed(&secrets());
        assert_eq!(answer(app.clone(), request).await.outcome, Some(expected));
    }
}

#[tokio::test]
async fn response_trailers_pass_through_and_the_body_stays_unpin() {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let sent = trailers.clone();
    let inner = service_fn(move |_| {
        let body = String::from("body").with_trailers(ready(Some(Ok(sent.clone()))));
        ready(Ok::<_, BoxError>(Response::new(body)))
    });
    let service = verify_layer().layer(inner);
    let response = service.oneshot(push(1).signed(&secrets())).await.unwrap();

    // `frame` only compiles for a body that is `Unpin`.
    let mut body = response.into_body();
    let first = body.frame().await.unwrap().unwrap();
    assert_eq!(first.into_data().unwrap(), "body");
    let second = body.frame().await.unwrap().unwrap();
    assert_eq!(second.into_trailers().unwrap(), trailers);
}

fn verify_layer() -> VerifyLayer {
    VerifyLayer::new(Provider::github(), secrets()).unwrap()
}
