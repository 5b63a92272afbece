//! The layers among other tower layers.

use axum::routing::post;
use http_body_util::BodyExt;
use tower_webhook::authorize::AuthorizeLayer;
use tower_webhook::body::{BodyLimitLayer, Limits};
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::events::EventsLayer;
use tower_webhook::verify::VerifyLayer;

use crate::support::*;

fn verification() -> VerifyLayer {
    VerifyLayer::new(Provider::github(), secrets()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_holds_no_permit_of_any_inner_layer() {
    let seen = Seen::default();
    let limit = || {
        ServiceBuilder::new()
            .buffer::<Request<Buffered>>(1)
            .concurrency_limit(1)
    };
    let by_hand = ServiceBuilder::new()
        .layer(BodyLimitLayer::new(Limits::new()))
        .layer(limit())
        .layer(verification())
        .layer(limit())
        .layer(EventsLayer::all())
        .layer(limit())
        .layer(AuthorizeLayer::new(Policy::new()))
        .layer(limit())
        .layer(DedupeLayer::new("test", MemoryStore::new()))
        .layer(limit())
        .service(seen.clone());
    let verified = verification().layer(limit().service(seen.clone()));
    let built = github()
        .dedupe("test", MemoryStore::new())
        .build()
        .unwrap()
        .layer(limit().service(seen.clone()));

    let slow = || push(0).signed(&secrets()).map(|_| stalling("{"));
    let _uploads = (
        tokio::spawn(by_hand.clone().oneshot(slow())),
        tokio::spawn(verified.clone().oneshot(slow())),
        tokio::spawn(built.clone().oneshot(slow())),
    );
    sleep(ms(1)).await;
    let started = tokio::time::Instant::now();
    for number in 1..=3 {
        let request = || push(number).signed(&secrets());
        tokio::join!(
            answer(by_hand.clone(), request()),
            answer(verified.clone(), request()),
            answer(built.clone(), request())
        );
    }
    assert_eq!((seen.count(), started.elapsed()), (9, Duration::ZERO));
}

#[tokio::test]
async fn stages_and_the_extractor_fail_closed_without_verification() {
    let (seen, request) = (Seen::default(), || push(1).signed(&secrets()));
    let route = axum::Router::new().route("/webhook", post(async |_: Delivery| "ran"));
    for answer in [
        answer(EventsLayer::all().layer(seen.clone()), request()).await,
        answer(
            AuthorizeLayer::new(Policy::new()).layer(seen.clone()),
            request(),
        )
        .await,
        answer(
            DedupeLayer::new("test", MemoryStore::new()).layer(seen.clone()),
            request(),
        )
        .await,
        answer(Inbox::new("test", MemoryInbox::new()), request()).await,
        answer(route, request()).await,
    ] {
        assert_eq!(
            (answer.status, answer.outcome),
            (500, Some(Outcome::Misconfigured))
        );
    }
}

#[tokio::test]
async fn one_layer_on_two_routes_has_one_state() {
    let webhook = github().dedupe("test", MemoryStore::new()).build().unwrap();
    let app = axum::Router::new()
        .route("/a", post(async || {}))
        .route("/b", post(async || {}))
        .route_layer(webhook);
    assert_eq!(
        answer(app.clone(), push(1).to("/a").signed(&secrets()))
            .await
            .outcome,
        Some(Outcome::Processed)
    );
    assert_eq!(
        answer(app, push(1).to("/b").signed(&secrets()))
            .await
            .outcome,
        Some(Outcome::Duplicate)
    );
}

#[tokio::test]
async fn trailers_pass_and_the_body_stays_unpin() {
    let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let sent = trailers.clone();
    let inner = service_fn(move |_| {
        std::future::ready(Ok::<_, BoxError>(Response::new(
            "body"
                .to_owned()
                .with_trailers(std::future::ready(Some(Ok(sent.clone())))),
        )))
    });
    let mut body = verification()
        .layer(inner)
        .oneshot(push(1).signed(&secrets()))
        .await
        .unwrap()
        .into_body();
    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        "body"
    );
    assert_eq!(
        body.frame()
            .await
            .unwrap()
            .unwrap()
            .into_trailers()
            .unwrap(),
        trailers
    );
}
