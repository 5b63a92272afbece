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
    app.refuses(
        request()
            .without(HEADER)
            .with("x-hub-signature", format!("sha1={}", "a".repeat(40))),
        401,
        "missing",
    )
    .await;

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
    app.refuses(
        request().with(HEADER, [&good.as_bytes()[..70], b"\xff"].concat()),
        401,
        "malformed",
    )
    .await;
    app.refuses(request().adding(HEADER, &good), 401, "repeated")
        .await;
}

#[tokio::test]
async fn a_wrong_signature_is_told_from_a_missing_one() {
    let app = App::new(github());
    app.refuses(
        push(1).signed(&Secrets::new("another").unwrap()),
        401,
        "wrong",
    )
    .await;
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
    let repeated = (0..6).fold(push(1).signed(&secrets()), |request, id| {
        request.adding("x-github-hook-id", id.to_string())
    });
    app.send(repeated.with("x-github-enterprise-host", "acme"))
        .await;
    let kept = ["x-github-hook-id", "x-github-enterprise-host"]
        .map(|name| app.seen.all()[0].header(name).cloned());
    assert_eq!(
        kept,
        ["0", "acme"].map(|value| Some(http::HeaderValue::from_static(value)))
    );
}

#[tokio::test]
async fn only_post_is_answered() {
    let mut request = push(1).signed(&secrets());
    *request.method_mut() = http::Method::GET;
    let answer = App::new(github()).send(request).await;
    assert_eq!(
        (answer.status, answer.headers["allow"].as_bytes()),
        (405, &b"POST"[..])
    );
}

#[tokio::test]
async fn any_change_to_a_signed_body_or_its_signature_is_refused() {
    let (app, mut rng) = (App::new(github()), fastrand::Rng::with_seed(1));
    for round in 0..2000 {
        let (head, body) = if rng.bool() {
            push(round)
        } else {
            push(round).form()
        }
        .signed(&secrets())
        .into_parts();
        let (mut body, mut signature) = (
            body.into_bytes().to_vec(),
            head.headers[HEADER].as_bytes().to_vec(),
        );
        let at = rng.usize(..body.len());
        match rng.u8(..5) {
            0 => body[at] ^= 1 << rng.u8(..8),
            1 => body.truncate(at),
            2 => body.insert(at, rng.u8(..)),
            3 => drop(body.remove(at)),
            _ => {
                let digit = &mut signature[rng.usize(7..71)];
                *digit = rng
                    .choice(
                        b"0123456789abcdef"
                            .iter()
                            .copied()
                            .filter(|other| other != digit)
                            .collect::<Vec<_>>(),
                    )
                    .unwrap();
            }
        }
        app.refuses(
            Request::from_parts(head, Buffered::from(Bytes::from(body))).with(HEADER, signature),
            401,
            "wrong",
        )
        .await;
    }
}

#[tokio::test]
async fn the_plain_function_verifies_json_and_forms() {
    for sent in [push(1), push(1).form()] {
        let (head, body) = sent.signed(&secrets()).into_parts();
        let body = body.into_bytes();
        let delivery =
            verify(&Provider::github(), &secrets(), &head.headers, body.clone()).unwrap();
        assert_eq!(
            (delivery.id(), delivery.raw_body(), delivery.payload()),
            ("id-1", &body, push(1).delivery().payload())
        );
        let refusal = verify_signature(&Provider::github(), &secrets(), &head.headers, "other")
            .map(drop)
            .unwrap_err();
        assert_eq!(
            (refusal.outcome(), refusal.status()),
            (Outcome::Unauthorized, StatusCode::UNAUTHORIZED)
        );
    }
}

#[tokio::test]
async fn either_secret_of_a_rotation_matches_and_says_which() {
    let [new, old] = ["new", "old"].map(|label| {
        Secrets::new(format!("the {label} one"))
            .unwrap()
            .labelled(label)
    });
    let app = App::new(Webhook::github(new.clone().and(old.clone())).all_events());
    app.send(push(1).signed(&old)).await;
    app.send(push(2).signed(&new)).await;
    assert_eq!(
        app.seen
            .all()
            .iter()
            .map(Delivery::secret_label)
            .collect::<Vec<_>>(),
        ["old", "new"]
    );
    assert_eq!(
        app.send(push(1).signed(&new)).await.outcome,
        Some(Outcome::Duplicate)
    );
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
    let about = |owner: &str| {
        event(
            "star",
            json!({"repository": {"id": 1, "owner": {"login": owner}}}),
        )
        .id("one")
    };
    app.send(about("acme").to("/acme").signed(&tenant_secret("acme")))
        .await;
    app.send(
        about("zeta")
            .signed(&tenant_secret("zeta"))
            .with("x-github-hook-id", "zeta"),
    )
    .await;
    assert_eq!(
        app.seen
            .all()
            .iter()
            .map(Delivery::tenant)
            .collect::<Vec<_>>(),
        [Some("acme"), Some("zeta")]
    );

    app.refuses(
        about("zeta").to("/acme").signed(&tenant_secret("acme")),
        403,
        "owner",
    )
    .await;
    app.refuses(
        about("zeta").to("/zeta").signed(&tenant_secret("acme")),
        401,
        "wrong",
    )
    .await;
    for (path, status, cause) in [
        ("/nobody", 401, "wrong"),
        ("/broken", 503, "lookup"),
        ("/slow", 503, "lookup"),
    ] {
        app.refuses(
            push(1).to(path).signed(&secrets()).map(|_| unreadable()),
            status,
            cause,
        )
        .await;
    }
}

#[tokio::test]
async fn the_verify_layer_alone_enforces_a_tenants_policy() {
    let seen = Seen::default();
    let service = verify::VerifyLayer::new(Provider::github(), tenants())
        .unwrap()
        .layer(seen.clone());
    assert_eq!(
        answer(
            service.clone(),
            push(1).to("/zeta").signed(&tenant_secret("zeta"))
        )
        .await
        .status,
        403
    );
    assert_eq!(
        answer(service, push(1).to("/acme").signed(&tenant_secret("acme")))
            .await
            .status,
        200
    );
    assert_eq!(seen.count(), 1);
}

#[tokio::test]
async fn a_lookup_changes_secrets_without_a_restart() {
    let current = Arc::new(Mutex::new(tenant_secret("old")));
    let shared = current.clone();
    let lookup = Tenants::lookup(move |_| {
        std::future::ready(Ok(Some(Tenant::new(
            "only",
            shared.lock().unwrap().clone(),
        ))))
    });
    let app = App::new(Webhook::builder(Provider::github(), lookup).all_events());
    assert_eq!(
        app.send(push(1).signed(&tenant_secret("old"))).await.status,
        200
    );
    *current.lock().unwrap() = tenant_secret("new");
    app.refuses(push(2).signed(&tenant_secret("old")), 401, "wrong")
        .await;
    assert_eq!(
        app.send(push(2).signed(&tenant_secret("new"))).await.status,
        200
    );
}
