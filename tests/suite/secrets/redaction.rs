//! No secret shows in `Debug` output, an error, a log or a reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::from_file;
use crate::support::*;

/// Asserts that neither `shown` nor the log holds the test secret, in any usual encoding.
#[track_caller]
fn assert_hides_the_secret(shown: impl std::fmt::Debug) {
    let shown = format!("{shown:?} {}", logs());
    let as_list = format!("{:?}", SECRET.as_bytes());
    for encoded in [
        SECRET,
        as_list.trim_matches(['[', ']']),
        &const_hex::encode(SECRET),
        &STANDARD_NO_PAD.encode(SECRET),
    ] {
        assert!(!shown.contains(encoded), "{encoded} in {shown}");
    }
}

#[tokio::test]
async fn no_debug_output_error_log_or_reply_shows_a_secret_signature_or_payload_value() {
    capture_logs();
    let sent = event("custom", json!({"number": "payload-canary"}));
    let app = App::new(github());
    let mut answers = Vec::new();
    for request in [
        sent.signed(&Secrets::new("wrong").unwrap()),
        sent.signed(&secrets()).with("x-github-hook-secret", SECRET),
        sent.signed(&secrets()),
    ] {
        answers.push(app.send(request).await);
    }
    let delivery = &app.seen.all()[0];
    assert_eq!(delivery.header("x-github-hook-secret"), None);

    let inbox = Inbox::new("test", MemoryInbox::new());
    inbox.accept(delivery).await.unwrap();
    let error = delivery
        .json::<std::collections::HashMap<String, u64>>()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the payload does not fit at `number`: expected u64"
    );

    let request = sent.signed(&secrets());
    let verify_layer = verify::VerifyLayer::new(Provider::github(), secrets()).unwrap();
    let not_svix = Webhook::builder(Provider::svix(), secrets())
        .all_events()
        .without_dedupe();
    let shown = [
        format!("{answers:?} {sent:?} {delivery:?} {error:?}"),
        format!("{:?}", secrets()),
        format!("{:?}", request.body()),
        format!("{:?}", verify::Tenant::new("acme", secrets())),
        format!("{:?}", verify_layer.layer(())),
        format!("{:?}", github()),
        format!("{:?}", github().inbox(&inbox)),
        format!("{:?}", inbox.worker(Handlers::new())),
        format!("{:?}", entries(&inbox).await),
        format!("{:?}", from_file(format!("{SECRET},"))),
        format!("{:?}", not_svix.build()),
        logs(),
    ]
    .concat();

    assert_hides_the_secret(&shown);
    let signature = request.headers()["x-hub-signature-256"].to_str().unwrap();
    for canary in [&signature["sha256=".len()..], "payload-canary"] {
        assert!(!shown.contains(canary), "{canary} in {shown}");
    }
}

#[cfg(feature = "recovery")]
#[tokio::test]
async fn recovery_shows_no_token() {
    capture_logs();
    let (_socket, addr) = refusing_port();
    let credential = recovery::Credential::token(secrets());
    let api = recovery::GitHubApi::new(&format!("http://{addr}"), credential).unwrap();
    let mut recovery = recovery::Recovery::new(api, recovery::HookId::app());
    assert_hides_the_secret(recovery.sweep().await);
    assert_hides_the_secret(recovery);
}

#[cfg(feature = "forward")]
#[tokio::test]
async fn forwarding_shows_no_secret_from_its_url() {
    capture_logs();
    let (_socket, addr) = refusing_port();
    for url in [
        format!("http://{addr}/{SECRET}?token={SECRET}"),
        format!("http://user:{SECRET}@{addr}/"),
    ] {
        assert_hides_the_secret(worker::Forward::new(&url, secrets()));
    }
}

/// Store URLs with the test secret as their password, each of which fails in another way.
#[cfg(any(feature = "postgres", feature = "redis"))]
fn failing_urls(scheme: &str, refusing: std::net::SocketAddr) -> [String; 3] {
    [
        format!("{scheme}://user:{SECRET}@{refusing}/0"),
        format!("{scheme}://user:{SECRET}@{refusing}/0?sslmode=bad"),
        format!("{scheme}://user:{SECRET}@127.0.0.1:port/0"),
    ]
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres_shows_no_password() {
    capture_logs();
    let (_socket, addr) = refusing_port();
    for url in failing_urls("postgres", addr) {
        assert_hides_the_secret(PostgresStore::connect(&url).await.unwrap_err());
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn redis_shows_no_password() {
    capture_logs();
    let (_socket, addr) = refusing_port();
    for url in failing_urls("redis", addr) {
        assert_hides_the_secret(RedisStore::connect(&url).await.unwrap_err());
    }
}

#[cfg(feature = "encryption")]
#[test]
fn encryption_shows_no_key() {
    capture_logs();
    let inbox = Inbox::new("test", MemoryInbox::new());
    assert_hides_the_secret(inbox.encrypt_with(&secrets()));
}
