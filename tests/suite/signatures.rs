//! GitHub's signatures, rotation of secrets, and tenants.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tower_webhook::verify::{Tenant, Tenants, verify, verify_signature};

use crate::support::*;

const HEADER: &str = "x-hub-signature-256";

#[tokio::test]
async fn a_missing_or_malformed_signature_is_refused_with_the_body_unread() {
    let app = App::new(github());
    let request = || push(1).signed(&secrets()).map(|_| unreadable());
    app.refuses(request().without(HEADER), 401, "missing").await;
    app.refuses(request().with(HEADER, ""), 401, "missing")
        .await;
    let sha1 = format!("sha1={}", "a".repeat(40));
    let only_sha1 = request().without(HEADER).with("x-hub-signature", sha1);
    app.refuses(only_sha1, 401, "missing").await;

    let good = request().headers()[HEADER].to_str().unwrap().to_owned();
    let digits = &good["sha256=".len()..];
    for bad in [
        "a",
        "sha256=",
        &good[..70],
        &format!("{good}0"),
        digits,
        &format!("sha1={digits}"),
        &format!("sha256=0x{digits}"),
        &format!("{good}, {good}"),
    ] {
        app.refuses(request().with(HEADER, bad), 401, "malformed")
            .await;
    }
    let not_ascii = [&good.as_bytes()[..70], b"\xff"].concat();
    app.refuses(request().with(HEADER, not_ascii), 401, "malformed")
        .await;
    app.refuses(request().adding(HEADER, &good), 401, "repeated")
        .await;
}

#[tokio::test]
async fn a_wrong_signature_is_told_from_a_missing_one() {
    let app = App::new(github());
    let another = Secrets::new("another").unwrap();
    app.refuses(push(1).signed(&another), 401, "wrong").await;
    app.refuses(push(1).tampered(&secrets()), 401, "wrong")
        .await;
    app.refuses(event("ping", json!({})).tampered(&secrets()), 401, "wrong")
        .await;
}

#[tokio::test]
async fn bad_id_and_event_headers_are_malformed() {
    let app = App::new(github());
    let request = || push(1).signed(&secrets());
    for (name, cause) in [
        ("x-github-delivery", "delivery id"),
        ("x-github-event", "event name"),
    ] {
        for bad in [
            request().without(name),
            request().adding(name, "push"),
            request().with(name, "push, push"),
            request().with(name, ""),
            request().with(name, "a".repeat(257)),
            request().with(name, b"\xe9"),
            request().with(name, "a\tb"),
        ] {
            app.refuses(bad, 400, cause).await;
        }
        assert_eq!(
            app.send(request().with(name, "a".repeat(256))).await.status,
            200
        );
    }
}

#[tokio::test]
async fn a_repeated_header_crowds_out_no_other_kept_one() {
    let app = App::new(github());
    let mut request = push(1).signed(&secrets());
    for id in 0..6 {
        request = request.adding("x-github-hook-id", id.to_string());
    }
    app.send(request.with("x-github-enterprise-host", "acme"))
        .await;

    let delivery = &app.seen.all()[0];
    assert_eq!(delivery.header("x-github-hook-id").unwrap(), "0");
    assert_eq!(delivery.header("x-github-enterprise-host").unwrap(), "acme");
}

#[tokio::test]
async fn only_post_is_answered() {
    let mut request = push(1).signed(&secrets());
    *request.method_mut() = http::Method::GET;
    let answer = App::new(github()).send(request).await;
    assert_eq!(answer.status, 405);
    assert_eq!(answer.headers["allow"], "POST");
}

/// One change to a signed request.
#[derive(Debug, Clone)]
enum Change {
    FlipBit(u8),
    Truncate,
    Insert(u8),
    Remove,
    /// Flips these bits of one byte of the MAC.
    Signature(u8),
}

fn change() -> impl Strategy<Value = Change> {
    prop_oneof![
        (0..8_u8).prop_map(Change::FlipBit),
        Just(Change::Truncate),
        any::<u8>().prop_map(Change::Insert),
        Just(Change::Remove),
        (1..=u8::MAX).prop_map(Change::Signature),
    ]
}

fn changed(delivery: &TestDelivery, change: Change, position: Index) -> Request<Buffered> {
    let (head, body) = delivery.signed(&secrets()).into_parts();
    let mut body = body.into_bytes().to_vec();
    let mut mac = const_hex::decode(&head.headers[HEADER].as_bytes()["sha256=".len()..]).unwrap();
    let at = position.index(body.len());
    match change {
        Change::FlipBit(bit) => body[at] ^= 1 << bit,
        Change::Truncate => body.truncate(at),
        Change::Insert(byte) => body.insert(at, byte),
        Change::Remove => {
            body.remove(at);
        }
        Change::Signature(bits) => *position.get_mut(&mut mac) ^= bits,
    }
    let signature = format!("sha256={}", const_hex::encode(mac));
    Request::from_parts(head, Bytes::from(body).into()).with(HEADER, signature)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_change_to_a_signed_body_or_its_signature_is_refused(
        number in 0..2000_usize,
        is_form: bool,
        change in change(),
        position: Index,
    ) {
        let delivery = if is_form { push(number).form() } else { push(number) };
        let request = changed(&delivery, change, position);
        block_on(async { App::new(github()).refuses(request, 401, "wrong").await });
    }
}

#[test]
fn the_plain_function_verifies_json_and_forms() {
    let github = Provider::github();
    for sent in [push(1), push(1).form()] {
        let (head, body) = sent.signed(&secrets()).into_parts();
        let body = body.into_bytes();
        let delivery = verify(&github, &secrets(), &head.headers, body.clone()).unwrap();
        assert_eq!(delivery.id(), "id-1");
        assert_eq!(delivery.raw_body(), &body);
        assert_eq!(delivery.payload(), push(1).delivery().payload());

        let refusal = verify_signature(&github, &secrets(), &head.headers, "other").unwrap_err();
        assert_eq!(refusal.outcome(), Outcome::Unauthorized);
        assert_eq!(refusal.status(), StatusCode::UNAUTHORIZED);
    }
}

#[tokio::test]
async fn either_secret_of_a_rotation_matches_and_says_which() {
    let new = Secrets::new("the new one").unwrap().labelled("new");
    let old = Secrets::new("the old one").unwrap().labelled("old");
    let app = App::new(Webhook::github(new.clone().and(old.clone())).all_events());
    app.send(push(1).signed(&old)).await;
    app.send(push(2).signed(&new)).await;
    let seen = app.seen.all();
    let labels: Vec<_> = seen.iter().map(Delivery::secret_label).collect();
    assert_eq!(labels, ["old", "new"]);

    let redelivered = app.send(push(1).signed(&new)).await;
    assert_eq!(redelivered.outcome, Some(Outcome::Duplicate));
}

fn tenant_secret(name: &str) -> Secrets {
    Secrets::new(format!("{name}'s secret")).unwrap()
}

fn tenants() -> Tenants {
    Tenants::lookup(|hook| async move {
        match hook.header("x-github-hook-id").unwrap_or(&hook.path()[1..]) {
            name @ ("acme" | "zeta") => Ok(Some(
                Tenant::new(name, tenant_secret(name)).policy(Policy::new().owners([name])),
            )),
            "broken" => Err("inner-error-text".into()),
            "slow" => std::future::pending().await,
            _ => Ok(None),
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_tenant_has_its_own_secret_policy_and_receipts() {
    let app = App::new(Webhook::builder(Provider::github(), tenants()).all_events());
    let acme = tenant_secret("acme");
    let zeta = tenant_secret("zeta");
    let about = |owner: &str| {
        let repository = json!({"id": 1, "owner": {"login": owner}});
        event("star", json!({"repository": repository})).id("one")
    };
    let by_path = about("acme").to("/acme").signed(&acme);
    let by_header = about("zeta").signed(&zeta).with("x-github-hook-id", "zeta");
    app.send(by_path).await;
    app.send(by_header).await;
    let seen = app.seen.all();
    let tenants: Vec<_> = seen.iter().map(Delivery::tenant).collect();
    assert_eq!(tenants, [Some("acme"), Some("zeta")]);

    for (path, status, cause) in [("/acme", 403, "owner"), ("/zeta", 401, "wrong")] {
        let request = about("zeta").to(path).signed(&acme);
        app.refuses(request, status, cause).await;
    }
    for (path, status, cause) in [
        ("/nobody", 401, "wrong"),
        ("/broken", 503, "lookup"),
        ("/slow", 503, "lookup"),
    ] {
        let request = push(1).to(path).signed(&secrets()).map(|_| unreadable());
        app.refuses(request, status, cause).await;
    }
}

#[tokio::test]
async fn the_verify_layer_alone_enforces_a_tenants_policy() {
    let seen = Seen::default();
    let layer = verify::VerifyLayer::new(Provider::github(), tenants()).unwrap();
    let service = layer.layer(seen.clone());
    // The push is about a repository that acme owns.
    for (tenant, status) in [("zeta", 403), ("acme", 200)] {
        let request = push(1)
            .to(&format!("/{tenant}"))
            .signed(&tenant_secret(tenant));
        assert_eq!(answer(service.clone(), request).await.status, status);
    }
    assert_eq!(seen.count(), 1);
}

#[tokio::test]
async fn a_lookup_changes_secrets_without_a_restart() {
    let old = tenant_secret("old");
    let new = tenant_secret("new");
    let current = Arc::new(Mutex::new(old.clone()));
    let shared = current.clone();
    let lookup = Tenants::lookup(move |_| {
        let tenant = Tenant::new("only", shared.lock().unwrap().clone());
        std::future::ready(Ok(Some(tenant)))
    });
    let app = App::new(Webhook::builder(Provider::github(), lookup).all_events());
    assert_eq!(app.send(push(1).signed(&old)).await.status, 200);

    *current.lock().unwrap() = new.clone();
    app.refuses(push(2).signed(&old), 401, "wrong").await;
    assert_eq!(app.send(push(2).signed(&new)).await.status, 200);
}
