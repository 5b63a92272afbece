use crate::support::*;

#[tokio::test]
async fn a_request_and_its_attempts_log_audit_fields_and_share_a_request_id() {
    capture_logs();
    let inbox = Inbox::new("test", MemoryInbox::new());
    let payload = json!({"action": "a\nb\u{1b}[31m", "repository": {"full_name": "acme/app"}, "installation": {"id": 5}});
    answer(
        github().inbox(&inbox).unwrap(),
        event("custom", payload).id("one").signed(&secrets()),
    )
    .await;
    let fails_once = Seen::default().handlers(async |delivery: Delivery| {
        if delivery.attempt() == 1 {
            Err("why".into())
        } else {
            Ok(())
        }
    });
    inbox
        .worker(fails_once)
        .backoff(ms(0), ms(0))
        .drain()
        .await
        .unwrap();

    let logs = logs();
    let request = logs
        .split("request=")
        .nth(1)
        .unwrap()
        .split('}')
        .next()
        .unwrap();
    let endings = [
        r#"attempt=1 outcome="accepted" status=202"#,
        r#"attempt=1 outcome="failed" error_kind="error" error="why""#,
        r#"attempt=2 outcome="completed""#,
    ];
    assert_eq!(logs.lines().count(), 3, "{logs}");
    for (line, ending) in logs.lines().zip(endings) {
        let fields = r#"id="one" event="custom" action="a\nb\u{1b}[31m" repository="acme/app" installation=5 secret="default""#;
        assert!(
            line.contains(&format!("request={request}"))
                && line.ends_with(&format!("{fields} {ending}")),
            "{line}"
        );
    }
}

#[tokio::test]
async fn metrics_are_on_their_own_address_with_bounded_labels_and_forgeries_do_not_flood_the_log() {
    let (dir, http, (_socket, nobody)) = (scratch(), Http::new(), refusing_port());
    let mut command = cli(
        dir.path(),
        &format!(
            "serve --events push --metrics-addr 127.0.0.1:0 --max-attempts 1 --forward http://{nobody}/"
        ),
    );
    let mut server =
        Process::listening(command.env("WEBHOOK_SECRET", format!("newer\n{SECRET}"))).await;
    let (metrics, mut rng) = (
        server.address_of("/metrics").await,
        fastrand::Rng::with_seed(5),
    );
    for _ in 0..1000 {
        let random = event(&format!("e{}", rng.u64(..)), json!({}));
        assert_eq!(
            http.deliver(
                server.addr,
                &random.clone().to(&format!("/{}", rng.u64(..)))
            )
            .await
            .status,
            404
        );
        assert_eq!(http.deliver(server.addr, &random).await.status, 200);
        http.try_send(server.addr, random.tampered(&secrets()))
            .await;
    }
    http.deliver(server.addr, &push(1)).await;
    eventually(async || {
        http.get(metrics, "/metrics")
            .await
            .text
            .contains("webhook_dead_letters{inbox=\"default\"} 1")
    })
    .await;

    let text = http.get(metrics, "/metrics").await.text;
    for line in [
        r#"webhook_requests_total{outcome="ignored",event="other"} 1000"#,
        r#"webhook_requests_total{outcome="unauthorized",event="unverified"} 1000"#,
        r#"webhook_requests_total{outcome="accepted",event="push"} 1"#,
        r#"webhook_secret_matches_total{secret="WEBHOOK_SECRET:2"} 1001"#,
        r#"webhook_attempts_total{outcome="dead",event="push"} 1"#,
        r#"webhook_backlog{inbox="default"} 0"#,
        r#"webhook_oldest_pending_seconds{inbox="default"} 0"#,
        "webhook_body_bytes_count 1001",
        "webhook_request_seconds_count 1001",
        "webhook_handler_seconds_count 1",
        "webhook_queue_seconds_count 1",
    ] {
        assert!(text.lines().any(|got| got == line), "{line} not in {text}");
    }
    assert!(text.lines().count() < 100 && http.get(server.addr, "/metrics").await.status == 404);
    assert!(
        (10..150).contains(&server.stderr().matches("unauthorized: ").count()),
        "{}",
        server.stderr()
    );
}

#[tokio::test]
async fn on_a_terminal_serve_shows_a_live_view() {
    let dir = scratch();
    let program = format!(
        "exec {} serve --dedupe memory --addr 127.0.0.1:0",
        env!("CARGO_BIN_EXE_tower-webhook")
    );
    let mut terminal = Process::spawn(
        std::process::Command::new("script")
            .args(["-qfec", &program, "/dev/null"])
            .current_dir(dir.path())
            .env("WEBHOOK_SECRET", SECRET)
            .env("NO_COLOR", "1"),
    );
    eventually(async || terminal.stdout().contains("/webhook")).await;
    let addr = terminal
        .stdout()
        .split('/')
        .nth(2)
        .unwrap()
        .parse()
        .unwrap();
    Http::new()
        .deliver(
            addr,
            &event(
                "custom",
                json!({"action": "\u{1b}[2J", "repository": {"full_name": "acme/app"}}),
            )
            .id("one"),
        )
        .await;
    Http::new()
        .try_send(addr, push(1).tampered(&secrets()))
        .await;
    eventually(async || terminal.stdout().lines().count() == 3).await;
    let lines: Vec<_> = terminal
        .stdout()
        .lines()
        .map(|line| {
            line.split_whitespace()
                .skip(1)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    assert_eq!(lines[1], r"200 processed custom.\u{1b}[2J acme/app one");
    assert!(
        lines[2].starts_with("401 unauthorized the signature is wrong"),
        "{lines:?}"
    );
    // A killed `script` could leave the program running.
    terminal.signal("TERM");
    eventually(async || !terminal.is_running()).await;
}
