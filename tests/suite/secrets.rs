use base64::Engine;

use crate::support::*;

fn is_the_test_secret(loaded: &Secrets) -> bool {
    let (head, body) = push(1).signed(&secrets()).into_parts();
    verify::verify(
        &Provider::github(),
        loaded,
        &head.headers,
        body.into_bytes(),
    )
    .is_ok()
}

fn from_file(text: impl AsRef<[u8]>) -> Result<Secrets, ConfigError> {
    let dir = scratch();
    std::fs::write(dir.path().join("hook"), text).unwrap();
    Secrets::from_file(dir.path().join("hook"))
}

#[test]
fn blank_secrets_are_refused() {
    assert!(Secrets::new("").is_err() && Secrets::new("  ").is_err());
    assert!(
        Secrets::from_list([""; 0]).is_err() && Secrets::from_list("good,".split(',')).is_err()
    );
    for text in ["", "\n", " \r\n", "good,", ",good\n"] {
        assert!(from_file(text).is_err(), "{text:?}");
    }
    assert!(
        Secrets::from_env("TOWER_WEBHOOK_UNSET")
            .unwrap_err()
            .to_string()
            .contains("TOWER_WEBHOOK_UNSET is not set")
    );
}

#[test]
fn loaders_drop_line_endings_and_the_bytes_constructor_alters_nothing() {
    for (before, after) in [
        ("", ""),
        ("", "\n"),
        ("", "\r\n"),
        ("\u{feff}", "\r\n\r\n"),
        ("other\n", "\n"),
    ] {
        assert!(is_the_test_secret(
            &from_file(format!("{before}{SECRET}{after}")).unwrap()
        ));
    }
    assert!(!is_the_test_secret(
        &Secrets::new(format!("{SECRET}\n")).unwrap()
    ));
    assert!(
        !is_the_test_secret(&from_file(format!("{SECRET},other")).unwrap()),
        "a comma split a secret"
    );
    assert!(
        from_file(b"\xff\xfes\0")
            .unwrap_err()
            .to_string()
            .contains("UTF-8")
    );
    assert_eq!(
        format!("{:?}", from_file("a\nb\n").unwrap()),
        r#"Secrets["hook", "hook:2"]"#
    );
}

#[test]
fn spaces_around_a_loaded_secret_count_and_are_pointed_out() {
    capture_logs();
    assert!(
        is_the_test_secret(&from_file(format!("{SECRET}\r\n")).unwrap())
            && !logs().contains("whitespace")
    );
    assert!(!is_the_test_secret(
        &from_file(format!("{SECRET} \n")).unwrap()
    ));
    assert!(
        logs().contains("starts or ends with whitespace") && !logs().contains(SECRET),
        "{}",
        logs()
    );
}

#[tokio::test]
async fn no_debug_output_error_log_or_reply_shows_a_secret_signature_or_payload_value() {
    capture_logs();
    let sent = event("custom", json!({"number": "payload-canary"}));
    let signature = sent.signed(&secrets()).headers()["x-hub-signature-256"]
        .to_str()
        .unwrap()[7..]
        .to_owned();
    let (app, inbox) = (App::new(github()), Inbox::new("test", MemoryInbox::new()));
    let mut shown = String::new();
    for request in [
        sent.signed(&Secrets::new("wrong").unwrap()),
        sent.signed(&secrets()).with("x-github-hook-secret", SECRET),
        sent.signed(&secrets()),
    ] {
        shown += &format!("{:?}", app.send(request).await);
    }
    let delivery = &app.seen.all()[0];
    inbox.accept(delivery).await.unwrap();
    let error = delivery
        .json::<std::collections::HashMap<String, u64>>()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the payload does not fit at `number`: expected u64"
    );
    assert_eq!(delivery.header("x-github-hook-secret"), None);

    let tenant = verify::Tenant::new("acme", secrets());
    let verification = verify::VerifyLayer::new(Provider::github(), secrets()).unwrap();
    shown += &format!(
        "{:?}",
        (
            secrets(),
            &sent,
            delivery,
            error,
            tenant,
            verification.layer(()),
            github(),
            github().inbox(&inbox),
            sent.signed(&secrets()).body()
        )
    );
    shown += &format!(
        "{:?}",
        (
            inbox.worker(Handlers::new()),
            entries(&inbox).await,
            from_file(format!("{SECRET},"))
        )
    );
    shown += &format!(
        "{:?}",
        Webhook::builder(Provider::svix(), secrets())
            .all_events()
            .without_dedupe()
            .build()
    );
    #[cfg(feature = "cli")]
    {
        let (_socket, addr) = refusing_port();
        let api = recovery::GitHubApi::new(
            &format!("http://{addr}"),
            recovery::Credential::token(secrets()),
        )
        .unwrap();
        let mut recovery = recovery::Recovery::new(api, recovery::HookId::app());
        shown += &format!("{:?} {recovery:?}", recovery.sweep().await);
        for url in [
            format!("http://{addr}/{SECRET}?token={SECRET}"),
            format!("http://user:{SECRET}@{addr}/"),
        ] {
            shown += &format!("{:?}", worker::Forward::new(&url, secrets()));
        }
        for rest in [
            format!("{addr}/0"),
            format!("{addr}/0?sslmode=bad"),
            "127.0.0.1:port/0".to_owned(),
        ] {
            shown += &format!(
                "{:?}",
                PostgresStore::connect(&format!("postgres://user:{SECRET}@{rest}"))
                    .await
                    .unwrap_err()
            );
            shown += &format!(
                "{:?}",
                RedisStore::connect(&format!("redis://user:{SECRET}@{rest}"))
                    .await
                    .unwrap_err()
            );
        }
        shown += &format!("{:?}", inbox.clone().encrypt_with(&secrets()));
    }
    shown += &logs();

    let as_list = format!("{:?}", SECRET.as_bytes());
    let base64 = base64::engine::general_purpose::STANDARD_NO_PAD.encode(SECRET);
    for canary in [
        SECRET,
        &as_list[1..as_list.len() - 1],
        &const_hex::encode(SECRET),
        &base64,
        &signature,
        "payload-canary",
    ] {
        assert!(!shown.contains(canary), "{canary} in {shown}");
    }
}
