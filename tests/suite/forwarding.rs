//! `Forward`, against destinations on loopback.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::response::{AppendHeaders, Redirect};
use axum::routing::post;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tower_webhook::provider::{CustomHmac, Location};
use tower_webhook::worker::{CircuitBreaker, Forward};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

fn forward_to(addr: SocketAddr) -> Forward {
    let forward = Forward::new(&format!("http://{addr}/hook"), secrets());
    forward.unwrap().timeout(HOUR)
}

/// Starts a destination that always answers with this status and these headers.
async fn answering(status: u16, headers: Vec<(&'static str, String)>) -> SocketAddr {
    let status = StatusCode::from_u16(status).unwrap();
    serve(Router::new().fallback(async move || (status, AppendHeaders(headers)))).await
}

/// Makes one attempt at the delivery, and returns its entry in the inbox afterwards.
async fn attempt(forward: Forward, delivery: TestDelivery) -> Entry {
    let inbox = Inbox::new("test", MemoryInbox::new());
    inbox.accept(&delivery.delivery()).await.unwrap();
    let worker = inbox.worker(forward).backoff(MINUTE, HOUR);
    worker.drain().await.unwrap();
    entries(&inbox).await.remove(0)
}

#[track_caller]
fn assert_outcome(entry: &Entry, state: State, cause: &str) {
    assert_eq!(entry.state, state, "{entry:?}");
    assert!(entry.error.as_ref().unwrap().contains(cause), "{entry:?}");
}

#[tokio::test]
async fn a_forwarded_delivery_is_json_signed_again_with_only_kept_headers() {
    let (sender, mut requests) = tokio::sync::mpsc::unbounded_channel();
    let record = async move |headers: HeaderMap, body: Bytes| sender.send((headers, body)).unwrap();
    let addr = serve(Router::new().fallback(record)).await;
    let their_secrets = Secrets::new("whsec_dGhlaXJz").unwrap();
    let forward = Forward::new(&format!("http://{addr}/hook"), their_secrets.clone()).unwrap();

    let acme = CustomHmac::new("acme", "x-sig")
        .prefix("v=")
        .id(Location::header("x-id"))
        .event(Location::header("x-event"));
    for (provider, sent) in [
        (Provider::github(), push(1).form()),
        (Provider::gitea(), push(1).form()),
        (Provider::custom(acme).unwrap(), push(1)),
    ] {
        let inbox = Inbox::new("test", MemoryInbox::new());
        let receiver = Webhook::builder(provider.clone(), secrets())
            .all_events()
            .inbox(&inbox)
            .unwrap();
        let sent = sent.provider(provider.clone());
        let request = sent
            .signed(&secrets())
            .with("x-github-hook-id", "7")
            .with("cookie", "x");
        answer(receiver, request).await;
        let drained = inbox.worker(forward.clone()).drain().await.unwrap();
        assert_eq!(drained.completed, 1);

        let (headers, body) = requests.try_recv().unwrap();
        let forwarded = verify::verify(&provider, &their_secrets, &headers, body).unwrap();
        assert_eq!(forwarded.id(), "id-1");
        assert_eq!(forwarded.event(), "push");
        assert_eq!(forwarded.raw_body(), sent.delivery().payload());
        let is_github = provider.name() == "github";
        assert_eq!(headers.contains_key("x-github-hook-id"), is_github);
        assert!(!headers.contains_key("cookie"));
    }
}

#[tokio::test]
async fn an_answer_that_no_retry_can_change_makes_a_dead_letter() {
    for status in [400, 405, 406, 410, 411, 413, 414, 415, 422, 431, 451] {
        let entry = attempt(forward_to(answering(status, vec![]).await), push(1)).await;
        assert_outcome(&entry, State::Dead, &status.to_string());
    }
}

#[tokio::test]
async fn any_other_failure_is_retried() {
    let client_errors = [401, 402, 403, 404, 407, 408, 409, 421, 423, 425, 429, 499];
    for status in client_errors.into_iter().chain([301, 500, 501, 503]) {
        let entry = attempt(forward_to(answering(status, vec![]).await), push(1)).await;
        assert_outcome(&entry, State::Failed, &status.to_string());
    }
}

#[tokio::test]
async fn no_answer_is_retried() {
    let silent = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let entry = attempt(forward_to(silent).timeout(ms(50)), push(1)).await;
    assert_outcome(&entry, State::Failed, "no answer");

    let (_socket, nobody) = refusing_port();
    let entry = attempt(forward_to(nobody), push(1)).await;
    assert_outcome(&entry, State::Failed, "refused");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let router = Router::new()
        .route("/hook", post(async || Redirect::temporary("/ok")))
        .route("/ok", post(async || StatusCode::NO_CONTENT));
    let entry = attempt(forward_to(serve(router).await), push(1)).await;
    assert_outcome(&entry, State::Failed, "307");
}

#[tokio::test]
async fn a_secret_that_cannot_sign_for_the_sender_is_retried() {
    let addr = answering(200, vec![]).await;
    let not_base64 = Secrets::new("whsec_!").unwrap();
    let forward = Forward::new(&format!("http://{addr}/"), not_base64).unwrap();
    let delivery = event("user.created", json!({ "type": "user.created" }));
    let entry = attempt(forward, delivery.provider(Provider::svix())).await;
    assert_outcome(&entry, State::Failed, "secret");
}

#[tokio::test]
async fn retry_after_is_obeyed_in_seconds_or_as_a_date_whatever_the_status() {
    let date = httpdate::fmt_http_date(SystemTime::now() + MINUTE * 30);
    for status in [413, 429, 503] {
        for value in ["1800", &date] {
            let addr = answering(status, vec![("retry-after", value.to_owned())]).await;
            let entry = attempt(forward_to(addr), push(1)).await;
            assert_outcome(&entry, State::Failed, &status.to_string());
            let earliest = entry.received_at + Duration::from_secs(1700);
            assert!(entry.due_at.unwrap() > earliest, "{value}: {entry:?}");
        }
    }
}

#[tokio::test]
async fn a_429_opens_no_circuit() {
    let inbox = Inbox::new("test", MemoryInbox::new());
    for number in 0..20 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    let worker = inbox
        .worker(forward_to(answering(429, vec![]).await))
        .concurrency(1)
        .backoff(HOUR, HOUR)
        .circuit_breaker(CircuitBreaker::new().failures(2).probe_every(HOUR));

    let running = start(worker);
    eventually(async || count(&inbox, State::Failed).await == 20).await;
    running.stop().await;
}

#[tokio::test]
async fn a_body_that_stays_open_holds_neither_the_worker_nor_the_connection() {
    for (status, state) in [
        (StatusCode::OK, State::Completed),
        (StatusCode::BAD_REQUEST, State::Dead),
        (StatusCode::BAD_GATEWAY, State::Failed),
    ] {
        let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
        let destination = async move |_: Bytes| {
            // The server drops the stream, and with it `guard`, when the connection closes.
            let (guard, closed) = tokio::sync::oneshot::channel::<()>();
            sender.send(closed).unwrap();
            let never = stream::once(async move {
                let _guard = guard;
                std::future::pending().await
            });
            let chunks = stream::iter([Ok::<_, Infallible>("working")]).chain(never);
            (status, Body::from_stream(chunks))
        };
        let addr = serve(Router::new().fallback(destination)).await;

        // The timeout is an hour, so a worker that waited for the body would hang here.
        let entry = tokio::time::timeout(MINUTE * 2, attempt(forward_to(addr), push(1))).await;
        assert_eq!(entry.expect("the worker was held").state, state);

        let closed = tokio::time::timeout(MINUTE * 2, bodies.try_recv().unwrap()).await;
        closed.expect("the connection stayed open").unwrap_err();
    }
}

#[tokio::test]
async fn a_connection_is_reused_when_its_body_ends_after_the_attempt() {
    let (sender, mut requests) = tokio::sync::mpsc::unbounded_channel();
    let destination = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>, _: Bytes| {
        let (finish_body, body) = tokio::sync::oneshot::channel::<&str>();
        sender.send((peer, finish_body)).unwrap();
        Body::from_stream(stream::once(body))
    };
    let forward = forward_to(serve(Router::new().fallback(destination)).await);

    let mut peers = HashSet::new();
    eventually(async || {
        forward.clone().oneshot(push(1).delivery()).await.unwrap();
        let (peer, finish_body) = requests.try_recv().unwrap();
        let _ = finish_body.send("thanks");
        // Stop before a port can come round again for a new connection.
        assert!(peers.len() < 500, "no connection was reused");
        !peers.insert(peer)
    })
    .await;
}

#[tokio::test]
async fn a_test_delivery_posts_itself() {
    let inbox = Inbox::new("test", MemoryInbox::new());
    let receiver = github().inbox(&inbox).unwrap();
    let addr = serve(Router::new().fallback_service(receiver)).await;
    let delivery = push(1).to(&format!("http://{addr}/webhook"));

    let wrong = Secrets::new("another secret").unwrap();
    assert_eq!(delivery.post(&wrong).await.unwrap().status(), 401);
    let accepted = delivery.post(&secrets()).await.unwrap();
    assert_eq!(accepted.status(), 202);
    assert!(accepted.body().starts_with(b"accepted"), "{accepted:?}");

    let without_a_host = push(1).post(&secrets()).await.unwrap_err();
    assert!(without_a_host.is::<ConfigError>());
}

#[test]
fn a_url_with_a_bad_port_is_refused() {
    for url in [
        "http://127.0.0.1:99999/",
        "http://127.0.0.1:x/",
        "http://[::1]:x/",
    ] {
        assert!(worker::Forward::new(url, secrets()).is_err(), "{url}");
    }
    for url in ["http://127.0.0.1/", "http://[::1]/", "http://[::1]:8080/"] {
        assert!(worker::Forward::new(url, secrets()).is_ok(), "{url}");
    }
}
