use crate::support::*;

#[tokio::test]
async fn it_prints_one_line_for_each_allowed_first_delivery() {
    let dir = scratch();
    for (store, accepted) in [
        ("--dedupe memory", 200),
        ("--dedupe sqlite:inline.db", 200),
        ("", 202),
    ] {
        let mut server = Process::listening(
            cli(
                dir.path(),
                &format!("serve {store} --events push,issues.opened"),
            )
            .env("WEBHOOK_REPOS", "Acme/App1, 2"),
        )
        .await;
        let (http, h2) = (Http::new(), Http::version(2));
        assert_eq!(
            (
                http.get(server.addr, "/healthz").await.status,
                http.get(server.addr, "/webhook").await.status
            ),
            (200, 405)
        );
        for (delivery, expected) in [
            (push(1), accepted),
            (push_to(2, 2).form(), accepted),
            (push_to(3, 3), 403),
            (event("fork", json!({})), 200),
        ] {
            assert_eq!(h2.deliver(server.addr, &delivery).await.status, expected);
            http.deliver(server.addr, &delivery).await;
        }
        eventually(async || server.handled().len() == 2).await;
        server.terminate().await;
        let first = json!({"id": "id-1", "event": "push", "action": null, "repository": "acme/app1", "bytes": push(1).delivery().payload().len()});
        assert!(
            server.handled().len() == 2 && json_lines(&server.stdout()).contains(&first),
            "{}",
            server.stdout()
        );
    }
    assert!(dir.path().join("webhooks.db").exists());
}

#[tokio::test]
async fn sigterm_lets_a_running_delivery_finish_even_when_its_sender_hung_up() {
    for store in ["--dedupe", "--inbox"] {
        let (dir, calls, release) = (
            scratch(),
            Seen::default(),
            Arc::new(tokio::sync::Notify::new()),
        );
        let (seen, released, theirs) = (
            calls.clone(),
            release.clone(),
            Secrets::new("theirs").unwrap(),
        );
        let slow = axum::routing::post(async move |delivery: Delivery| {
            (seen.note(&delivery), released.notified().await).1
        });
        let destination = serve(
            axum::Router::new().route(
                "/",
                slow.route_layer(
                    Webhook::github(theirs)
                        .all_events()
                        .without_dedupe()
                        .build()
                        .unwrap(),
                ),
            ),
        )
        .await;
        let start = async || {
            Process::listening(
                cli(
                    dir.path(),
                    &format!("serve {store} sqlite:x.db --forward http://{destination}/"),
                )
                .env("FORWARD_SECRET", "theirs"),
            )
            .await
        };

        let mut server = start().await;
        let addr = server.addr;
        let sender = tokio::spawn(async move { Http::new().deliver(addr, &push(1)).await });
        eventually(async || calls.count() == 1).await;
        sender.abort();
        tokio::join!(server.terminate(), async {
            (sleep(ms(300)).await, release.notify_one())
        });
        let server = start().await;
        assert!(
            Http::new()
                .deliver(server.addr, &push(1))
                .await
                .text
                .starts_with("duplicate"),
            "{store}"
        );
    }
}

#[tokio::test]
async fn one_process_serves_several_senders_into_one_inbox() {
    let dir = scratch();
    let server = Process::listening(
        cli(dir.path(), "serve --provider github,stripe")
            .env("WEBHOOK_SECRET_GITHUB", "g")
            .env("WEBHOOK_SECRET_STRIPE", "s"),
    )
    .await;
    let send = async |arguments: &str, secret: &str| {
        run(cli(
            dir.path(),
            &format!("send http://{}/webhook{arguments}", server.addr),
        )
        .env("WEBHOOK_SECRET", secret))
        .await
    };
    send("/github --event push --id a", "g").await.ok();
    send("/stripe --provider stripe --event invoice.paid --id b", "s")
        .await
        .ok();
    send("/stripe --provider stripe --event invoice.paid", "g")
        .await
        .fails_with("401");
    eventually(async || server.handled().len() == 2).await;
    assert!(
        server
            .stdout()
            .contains(r#""id":"b","event":"invoice.paid""#)
    );
}

#[tokio::test]
async fn the_guards_have_flags() {
    let (dir, http) = (scratch(), Http::new());
    let server = Process::listening(&mut cli(
        dir.path(),
        "serve --dedupe memory --allow-from 192.0.2.0/24 --trust-proxy 127.0.0.1 --rate-limit 1/1h",
    ))
    .await;
    assert_eq!(http.deliver(server.addr, &push(0)).await.status, 403);
    for (number, expected) in [(1, 200), (2, 429)] {
        assert_eq!(
            http.try_send(
                server.addr,
                push(number)
                    .signed(&secrets())
                    .with("x-forwarded-for", "192.0.2.1")
            )
            .await
            .unwrap()
            .status,
            expected
        );
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_a_one_line_cause() {
    let (dir, (_socket, nobody)) = (scratch(), refusing_port());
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
            &format!("--inbox postgres://user:hunter2@{nobody}/db"),
            "--name is required",
        ),
        (
            &format!("--name x --inbox postgres://user:hunter2@{nobody}/db"),
            "refused",
        ),
        (
            &format!("--name x --dedupe redis://user:hunter2@{nobody}"),
            "refused",
        ),
    ] {
        assert!(
            !run(&mut cli(dir.path(), &format!("serve {arguments}")))
                .await
                .fails_with(cause)
                .stderr
                .contains("hunter2")
        );
    }
    for secret in ["", "  ", "good,"] {
        run(cli(dir.path(), "serve").env("WEBHOOK_SECRET", secret))
            .await
            .fails_with("blank");
    }
    run(cli(dir.path(), "serve").env_remove("WEBHOOK_SECRET"))
        .await
        .fails_with("no secret");
    for arguments in [
        "--dedupe memory --inbox sqlite:x",
        "--dedupe memory --max-attempts 3",
        "--lease 0s",
        "--secret x",
    ] {
        assert_eq!(
            run(&mut cli(dir.path(), &format!("serve {arguments}")))
                .await
                .code,
            2,
            "{arguments}"
        );
    }
}

#[tokio::test]
async fn pending_forwards_survive_a_restart_without_forward() {
    let (dir, http, arrived) = (scratch(), Http::new(), Seen::default());
    let (_socket, down) = refusing_port();
    let start =
        async |arguments: String| Process::listening(&mut cli(dir.path(), &arguments)).await;

    // Only the first is ever tried. The others wait behind it.
    let mut server = start(format!(
        "serve --order-by repository --forward http://{down}/"
    ))
    .await;
    for number in 1..=3 {
        assert_eq!(http.deliver(server.addr, &push(number)).await.status, 202);
    }
    server.says("failed").await;
    server.terminate().await;
    run(&mut cli(dir.path(), "inbox replay --state failed"))
        .await
        .ok();

    let mut server = start("serve".to_owned()).await;
    http.deliver(server.addr, &push_to(4, 2)).await;
    server.says("waits to be forwarded").await;
    eventually(async || !server.handled().is_empty()).await;
    server.terminate().await;
    assert_eq!(server.handled(), ["id-4"]);

    let receiver = github()
        .without_dedupe()
        .build()
        .unwrap()
        .layer(arrived.clone());
    let destination = serve(axum::Router::new().route_service("/", receiver)).await;
    let _server = start(format!("serve --forward http://{destination}/")).await;
    eventually(async || arrived.count() == 3).await;
    assert_eq!(arrived.ids(), ["id-1", "id-2", "id-3"]);
}

#[tokio::test]
async fn a_delivery_that_another_handler_has_tried_is_not_printed() {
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

    let mut server = Process::listening(&mut cli(dir.path(), "serve")).await;
    server.says("belongs to another handler").await;
    server.terminate().await;
    assert_eq!(server.handled(), ["id-2"]);
    assert_eq!(count(&inbox, State::Failed).await, 1);
}
