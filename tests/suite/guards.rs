//! The allowlist of source addresses, and the rate limit.

use std::net::SocketAddr;

use axum::Router;
use tower_webhook::rate_limit::RateLimitLayer;
use tower_webhook::source::SourceLayer;
use tower_webhook::verify::{Tenant, Tenants, VerifyLayer};

use crate::support::*;

#[tokio::test]
async fn x_forwarded_for_is_trusted_only_from_listed_proxies() {
    let app = app_with_allowlist();
    for (peer, forwarded_for, expected) in [
        ("192.0.2.1", &[][..], 200),
        ("::ffff:192.0.2.1", &[], 200),
        ("2001:db8::1", &[], 200),
        ("203.0.113.1", &["192.0.2.1"], 403),
        ("198.51.100.1", &[], 403),
        (
            "198.51.100.1",
            &["203.0.113.1, 192.0.2.1:443", "198.51.100.2"],
            200,
        ),
        ("198.51.100.1", &["192.0.2.1, 203.0.113.1"], 403),
        ("198.51.100.1", &["192.0.2.1", "unknown"], 403),
    ] {
        let mut request = request_from(peer);
        for value in forwarded_for {
            request = request.adding("x-forwarded-for", value);
        }
        let answer = app.send(request).await;
        assert_eq!(answer.status, expected, "{peer} {forwarded_for:?}");
    }
}

#[tokio::test]
async fn an_unlisted_source_is_refused_without_reading_the_body() {
    let request = request_from("203.0.113.1").map(|_| unreadable());
    app_with_allowlist()
        .refuses(request, 403, "source address")
        .await;
}

#[tokio::test]
async fn a_request_without_a_peer_address_is_a_server_error() {
    let request = push(1).signed(&secrets());
    app_with_allowlist()
        .refuses(request, 500, "peer's address")
        .await;
}

#[test]
fn an_invalid_or_empty_allowlist_is_an_error() {
    assert!(SourceLayer::new(["192.0.2.0/33"]).is_err());
    assert!(SourceLayer::new(Vec::<&str>::new()).is_err());
}

#[tokio::test]
async fn the_source_layer_works_alone_behind_axum() {
    let source = SourceLayer::new(["127.0.0.1"]).unwrap();
    let router = Router::new().fallback(async || "in").layer(source.clone());
    let addr = serve(router).await;
    assert_eq!(Http::new().get(addr, "/").await.text, "in");

    source.replace(["192.0.2.1"]).unwrap();
    assert_eq!(Http::new().get(addr, "/").await.status, 403);
}

#[cfg(feature = "recovery")]
#[tokio::test]
async fn the_allowlist_follows_the_github_api_and_keeps_the_last_valid_list() {
    use tower_webhook::recovery::{Credential, GitHubApi};

    let reply = Arc::new(Mutex::new(r#"{"hooks":["192.0.2.0/24"]}"#));
    let calls = Arc::new(AtomicUsize::new(0));
    let meta = axum::routing::get({
        let reply = reply.clone();
        let calls = calls.clone();
        async move || {
            calls.fetch_add(1, SeqCst);
            *reply.lock().unwrap()
        }
    });
    let addr = serve(Router::new().route("/meta", meta)).await;
    let api = GitHubApi::new(&format!("http://{addr}"), Credential::anonymous()).unwrap();
    let source = api.source_layer(ms(5)).await.unwrap();
    let app = App::new(github().source(source));

    for (next_reply, allowed, denied) in [
        ("<html>", "192.0.2.1", "203.0.113.1"),
        (r#"{"hooks":[]}"#, "192.0.2.1", "203.0.113.1"),
        (
            r#"{"hooks":["203.0.113.0/24"]}"#,
            "203.0.113.1",
            "192.0.2.1",
        ),
    ] {
        *reply.lock().unwrap() = next_reply;
        // Once a second call has begun, the reply to the first has been applied.
        let calls_before = calls.load(SeqCst);
        eventually(async || calls.load(SeqCst) >= calls_before + 2).await;

        assert_eq!(app.send(request_from(allowed)).await.status, 200);
        assert_eq!(app.send(request_from(denied)).await.status, 403);
    }
}

#[tokio::test]
async fn each_repository_has_a_quota_that_forgeries_do_not_spend() {
    let limit = RateLimitLayer::per_repository(2, HOUR).unwrap();
    let app = App::new(github().rate_limit(limit));
    for number in 0..2 {
        let forged = push(number).tampered(&secrets());
        app.refuses(forged, 401, "wrong").await;
        assert_eq!(app.outcome(&push(number)).await, Outcome::Processed);
    }

    let over_quota = push(2).signed(&secrets());
    app.refuses(over_quota.clone(), 429, "redeliver").await;
    let answer = app.send(over_quota).await;
    let retry_after = answer.headers["retry-after"].to_str().unwrap();
    // At two deliveries an hour, the next one is allowed in just under half an hour.
    let seconds: u64 = retry_after.parse().unwrap();
    assert!((1600..=1800).contains(&seconds), "{seconds}");

    let to_other_repository = push_to(3, 2);
    assert_eq!(app.outcome(&to_other_repository).await, Outcome::Processed);
}

#[tokio::test]
async fn each_tenant_has_a_quota_when_the_layer_is_used_alone() {
    let tenants = Tenants::lookup(async |hook| Ok(Some(Tenant::new(hook.path(), secrets()))));
    let service = ServiceBuilder::new()
        .layer(VerifyLayer::new(Provider::github(), tenants).unwrap())
        .layer(RateLimitLayer::per_tenant(1, HOUR).unwrap())
        .service(Seen::default());
    for (number, path, expected) in [(0, "/a", 200), (1, "/a", 429), (2, "/b", 200)] {
        // Each push names a repository of its own, so only the tenant can be what they share.
        let request = push_to(number, number).to(path).signed(&secrets());
        assert_eq!(answer(service.clone(), request).await.status, expected);
    }
}

fn app_with_allowlist() -> App {
    let source = SourceLayer::new(["192.0.2.0/24", "2001:db8::1"])
        .unwrap()
        .trust_proxies(["198.51.100.0/24"])
        .unwrap();
    App::new(github().source(source))
}

/// Returns a signed request with `peer` as its address extension. No socket is involved.
fn request_from(peer: &str) -> Request<Buffered> {
    let mut request = event("custom", json!({})).signed(&secrets());
    let addr = SocketAddr::new(peer.parse().unwrap(), 1);
    request.extensions_mut().insert(addr);
    request
}
