use std::net::SocketAddr;

use tower_webhook::rate_limit::RateLimitLayer;
use tower_webhook::source::SourceLayer;
use tower_webhook::verify::{Tenant, Tenants};

use crate::support::*;

/// A request that only claims to come from `peer`; nothing is sent anywhere.
fn from(peer: &str) -> Request<Buffered> {
    let mut request = event("custom", json!({})).signed(&secrets());
    request
        .extensions_mut()
        .insert(SocketAddr::new(peer.parse().unwrap(), 1));
    request
}

#[tokio::test]
async fn forwarded_headers_are_believed_only_from_named_proxies() {
    let source = SourceLayer::new(["192.0.2.0/24", "2001:db8::1"])
        .unwrap()
        .trust_proxies(["198.51.100.0/24"])
        .unwrap();
    let app = App::new(github().source(source));
    for (peer, forwarded, expected) in [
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
        let request = forwarded.iter().fold(from(peer), |request, line| {
            request.adding("x-forwarded-for", line)
        });
        assert_eq!(
            app.send(request).await.status,
            expected,
            "{peer} {forwarded:?}"
        );
    }
    app.refuses(
        from("203.0.113.1").map(|_| unreadable()),
        403,
        "source address",
    )
    .await;
    app.refuses(push(1).signed(&secrets()), 500, "peer's address")
        .await;
    assert!(SourceLayer::new(["192.0.2.0/33"]).is_err() && SourceLayer::new([""; 0]).is_err());
}

#[tokio::test]
async fn the_source_layer_works_alone_behind_axum() {
    let source = SourceLayer::new(["127.0.0.1"]).unwrap();
    let addr = serve(
        axum::Router::new()
            .fallback(async || "in")
            .layer(source.clone()),
    )
    .await;
    assert_eq!(Http::new().get(addr, "/").await.text, "in");
    source.replace(["192.0.2.1"]).unwrap();
    assert_eq!(Http::new().get(addr, "/").await.status, 403);
}

#[cfg(feature = "recovery")]
#[tokio::test]
async fn githubs_list_is_refreshed_and_the_last_good_one_kept() {
    let (reply, calls) = (
        Arc::new(Mutex::new(r#"{"hooks":["192.0.2.0/24"]}"#)),
        Arc::new(AtomicUsize::new(0)),
    );
    let (served, counter) = (reply.clone(), calls.clone());
    let meta =
        axum::routing::get(async move || (counter.fetch_add(1, SeqCst), *served.lock().unwrap()).1);
    let api = recovery::GitHubApi::new(
        &format!(
            "http://{}",
            serve(axum::Router::new().route("/meta", meta)).await
        ),
        recovery::Credential::anonymous(),
    );
    let app = App::new(github().source(api.unwrap().source_layer(ms(5)).await.unwrap()));
    for (next, expected) in [
        ("<html>", [200, 403]),
        (r#"{"hooks":[]}"#, [200, 403]),
        (r#"{"hooks":["203.0.113.0/24"]}"#, [403, 200]),
    ] {
        *reply.lock().unwrap() = next;
        let before = calls.load(SeqCst);
        eventually(async || calls.load(SeqCst) > before + 1).await;
        assert_eq!(
            [
                app.send(from("192.0.2.1")).await.status,
                app.send(from("203.0.113.1")).await.status
            ],
            expected
        );
    }
}

#[tokio::test]
async fn each_repository_has_a_quota_that_forgeries_do_not_spend() {
    let app = App::new(github().rate_limit(RateLimitLayer::per_repository(2, HOUR).unwrap()));
    for number in 0..2 {
        app.refuses(push(number).tampered(&secrets()), 401, "wrong")
            .await;
        assert_eq!(app.outcome(&push(number)).await, Outcome::Processed);
    }
    app.refuses(push(2).signed(&secrets()), 429, "redeliver")
        .await;
    let wait: u64 = app.send(push(2).signed(&secrets())).await.headers["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((1600..=1800).contains(&wait));
    assert_eq!(app.outcome(&push_to(3, 2)).await, Outcome::Processed);
}

#[tokio::test]
async fn the_rate_limit_works_alone_for_each_tenant() {
    let tenants = Tenants::lookup(async |hook| Ok(Some(Tenant::new(hook.path(), secrets()))));
    let layers = ServiceBuilder::new()
        .layer(verify::VerifyLayer::new(Provider::github(), tenants).unwrap())
        .layer(RateLimitLayer::per_tenant(1, HOUR).unwrap());
    let service = layers.service(Seen::default());
    for (number, (path, expected)) in [("/a", 200), ("/a", 429), ("/b", 200)]
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            answer(
                service.clone(),
                push_to(number, number).to(path).signed(&secrets())
            )
            .await
            .status,
            expected
        );
    }
}
