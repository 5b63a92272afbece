//! What `tower-webhook serve` does with deliveries, and which arguments it accepts.

use std::path::Path;

use axum::Router;
use axum::routing::post;
use tokio::sync::Notify;

use crate::support::*;

#[tokio::test]
async fn each_allowed_delivery_is_printed_once() {
    let dir = scratch();
    for (store, accepted) in [
        ("--dedupe memory", 200),
        ("--dedupe sqlite:inline.db", 200),
        ("", 202),
    ] {
        let arguments = format!("serve {store} --events push,issues.opened");
        let mut command = cli(dir.path(), &arguments);
        command.env("WEBHOOK_REPOS", "Acme/App1, 2");
        let mut server = Process::listening(&mut command).await;

        let http1 = Http::version(1);
        let http2 = Http::version(2);
        for (delivery, expected) in [
            (push(1), accepted),
            (push_to(2, 2).form(), accepted),
            (push_to(3, 3), 403),
            (event("fork", json!({})), 200),
        ] {
            assert_eq!(http2.deliver(server.addr, &delivery).await.status, expected);
            // This copy must not be printed.
            http1.deliver(server.addr, &delivery).await;
        }
        eventually(async || server.handled().len() == 2).await;
        server.terminate().await;

        let first_line = json!({
            "id": "id-1",
            "event": "push",
            "action": null,
            "repository": "acme/app1",
            "bytes": push(1).delivery().payload().len(),
        });
        let stdout = server.stdout();
        assert_eq!(server.handled().len(), 2, "{stdout}");
        assert!(json_lines(&stdout).contains(&first_line), "{stdout}");
    }
    // Without a store argument, `serve` keeps an inbox in this file.
    assert!(dir.path().join("webhooks.db").exists());
}

#[tokio::test]
async fn get_is_allowed_for_the_health_check_but_not_for_the_webhook() {
    let dir = scratch();
    for store in ["--dedupe memory", "--dedupe sqlite:inline.db", ""] {
        let server = start_serve(dir.path(), store).await;
        let http = Http::new();
        assert_eq!(http.get(server.addr, "/healthz").await.status, 200);
        assert_eq!(http.get(server.addr, "/webhook").await.status, 405);
    }
}

#[tokio::test]
async fn sigterm_lets_a_running_delivery_finish_even_when_its_sender_hung_up() {
    const FORWARD_SECRET: &str = "theirs";

    for store in ["--dedupe", "--inbox"] {
        // The destination holds each request until it is released.
        let arrived = Seen::default();
        let release = Arc::new(Notify::new());
        let hold = post({
            let arrived = arrived.clone();
            let release = release.clone();
            async move |delivery: Delivery| {
                arrived.note(&delivery);
                release.notified().await;
            }
        });
        let webhook = Webhook::github(Secrets::new(FORWARD_SECRET).unwrap())
            .all_events()
            .without_dedupe()
            .build()
            .unwrap();
        let destination = serve(Router::new().route("/", hold.route_layer(webhook))).await;

        let dir = scratch();
        let arguments = format!("serve {store} sqlite:x.db --forward http://{destination}/");
        let mut command = cli(dir.path(), &arguments);
        command.env("FORWARD_SECRET", FORWARD_SECRET);
        let mut server = Process::listening(&mut command).await;

        let addr = server.addr;
        let sender = tokio::spawn(async move { Http::new().deliver(addr, &push(1)).await });
        eventually(async || arrived.count() == 1).await;
        sender.abort();
        let release_during_shutdown = async {
            sleep(ms(300)).await;
            release.notify_one();
        };
        tokio::join!(server.terminate(), release_during_shutdown);

        let restarted = Process::listening(&mut command).await;
        let again = Http::new().deliver(restarted.addr, &push(1)).await;
        assert!(again.text.starts_with("duplicate"), "{store}: {again:?}");
    }
}

#[tokio::test]
async fn one_process_serves_several_senders_into_one_inbox() {
    let dir = scratch();
    let mut command = cli(dir.path(), "serve --provider github,stripe");
    command.env("WEBHOOK_SECRET_GITHUB", "g");
    command.env("WEBHOOK_SECRET_STRIPE", "s");
    let server = Process::listening(&mut command).await;
    let send = async |path: &str, flags: &str, secret: &str| {
        let arguments = format!("send http://{}/webhook/{path} {flags}", server.addr);
        run(cli(dir.path(), &arguments).env("WEBHOOK_SECRET", secret)).await
    };

    let invoice = "--provider stripe --event invoice.paid";
    send("github", "--event push --id a", "g").await.ok();
    send("stripe", &format!("{invoice} --id b"), "s").await.ok();
    // One sender's secret is not valid on the other's path.
    send("stripe", invoice, "g").await.fails_with("401");

    eventually(async || server.handled().len() == 2).await;
    let stdout = server.stdout();
    assert!(
        stdout.contains(r#""id":"b","event":"invoice.paid""#),
        "{stdout}"
    );
}

#[tokio::test]
async fn flags_set_the_source_allowlist_and_the_rate_limit() {
    let dir = scratch();
    let flags =
        "--dedupe memory --allow-from 192.0.2.0/24 --trust-proxy 127.0.0.1 --rate-limit 1/1h";
    let server = start_serve(dir.path(), flags).await;
    let http = Http::new();

    assert_eq!(http.deliver(server.addr, &push(0)).await.status, 403);
    for (number, expected) in [(1, 200), (2, 429)] {
        let request = push(number)
            .signed(&secrets())
            .with("x-forwarded-for", "192.0.2.1");
        let answer = http.try_send(server.addr, request).await.unwrap();
        assert_eq!(answer.status, expected);
    }
}

#[tokio::test]
async fn unusable_settings_fail_with_one_line_that_shows_no_password() {
    let dir = scratch();
    let (_socket, closed_port) = refusing_port();
    for (arguments, cause) in [
        ("--secret-file none", "secret file none"),
        ("--forward nonsense", "bad --forward"),
        ("--dedupe mysql://user:hunter2@host", "bad store URL"),
        ("--inbox memory", "must be durable"),
        ("--provider nobody", "unknown provider"),
        (
            "--events installation --repos acme/app",
            "would deny every delivery",
        ),
        ("--provider stripe --repos acme/app", "names no repository"),
        ("--addr nonsense", "cannot listen"),
        (
            &format!("--inbox postgres://user:hunter2@{closed_port}/db"),
            "--name is required",
        ),
        (
            &format!("--name x --inbox postgres://user:hunter2@{closed_port}/db"),
            "refused",
        ),
        (
            &format!("--name x --dedupe redis://user:hunter2@{closed_port}"),
            "refused",
        ),
    ] {
        let finished = run(&mut cli(dir.path(), &format!("serve {arguments}"))).await;
        let stderr = finished.fails_with(cause).stderr;
        assert!(!stderr.contains("hunter2"), "{stderr}");
    }
}

#[tokio::test]
async fn a_blank_or_missing_secret_is_an_error() {
    let dir = scratch();
    for secret in ["", "  ", "good,"] {
        let finished = run(cli(dir.path(), "serve").env("WEBHOOK_SECRET", secret)).await;
        finished.fails_with("blank");
    }
    let finished = run(cli(dir.path(), "serve").env_remove("WEBHOOK_SECRET")).await;
    finished.fails_with("no secret");
}

#[tokio::test]
async fn conflicting_or_invalid_flags_are_usage_errors() {
    let dir = scratch();
    for arguments in [
        "--dedupe memory --inbox sqlite:x",
        "--dedupe memory --max-attempts 3",
        "--lease 0s",
        "--secret x",
    ] {
        let finished = run(&mut cli(dir.path(), &format!("serve {arguments}"))).await;
        assert_eq!(finished.code, 2, "{arguments}");
    }
}

#[tokio::test]
async fn pending_forwards_survive_a_restart_without_forward() {
    let dir = scratch();
    let http = Http::new();
    let (_socket, closed_port) = refusing_port();

    // The destination is down. Only the first delivery is tried, and the others wait behind it.
    let flags = format!("--order-by repository --forward http://{closed_port}/");
    let mut server = start_serve(dir.path(), &flags).await;
    for number in 1..=3 {
        assert_eq!(http.deliver(server.addr, &push(number)).await.status, 202);
    }
    server.says("failed").await;
    server.terminate().await;
    run(&mut cli(dir.path(), "inbox replay --state failed"))
        .await
        .ok();

    // Without `--forward`, only the new delivery is printed.
    let mut server = start_serve(dir.path(), "").await;
    http.deliver(server.addr, &push_to(4, 2)).await;
    server.says("accepted for forwarding").await;
    eventually(async || !server.handled().is_empty()).await;
    server.terminate().await;
    assert_eq!(server.handled(), ["id-4"]);

    // With a working destination, the backlog arrives in order.
    let arrived = Seen::default();
    let webhook = github().without_dedupe().build().unwrap();
    let receiver = webhook.layer(arrived.clone());
    let destination = serve(Router::new().route_service("/", receiver)).await;
    let _server = start_serve(dir.path(), &format!("--forward http://{destination}/")).await;
    eventually(async || arrived.count() == 3).await;
    assert_eq!(arrived.ids(), ["id-1", "id-2", "id-3"]);
}

#[tokio::test]
async fn a_backlog_that_another_handler_has_tried_is_not_printed() {
    let dir = scratch();
    let store = SqliteStore::open(dir.path().join("webhooks.db"))
        .await
        .unwrap();
    let inbox = Inbox::new("default", store);
    inbox.accept(&push(1).delivery()).await.unwrap();
    let failing = Seen::default().handlers(async |_| Err("down".into()));
    inbox
        .worker(failing)
        .backoff(ms(500), ms(500))
        .drain()
        .await
        .unwrap();
    inbox.accept(&push(2).delivery()).await.unwrap();

    let mut server = start_serve(dir.path(), "").await;
    Http::new().deliver(server.addr, &push(3)).await;
    eventually(async || {
        let errors = entries(&inbox)
            .await
            .into_iter()
            .filter_map(|entry| entry.error);
        errors
            .filter(|error| error.contains("another handler"))
            .count()
            == 2
    })
    .await;
    server.terminate().await;
    assert_eq!(server.handled(), ["id-3"]);
    assert_eq!(count(&inbox, State::Received).await, 1);
    assert_eq!(count(&inbox, State::Failed).await, 1);
}

/// Starts `serve` in `dir` and waits until it listens.
async fn start_serve(dir: &Path, flags: &str) -> Process {
    Process::listening(&mut cli(dir, &format!("serve {flags}"))).await
}
