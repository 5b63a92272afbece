//! What is logged and measured.

use crate::support::*;
use crate::workers::inbox_with;

/// The captured lines that have this level and this outcome.
fn logged(level: &str, outcome: &str) -> usize {
    let outcome = format!("outcome={outcome:?}");
    let is_wanted = |line: &&str| line.contains(level) && line.contains(&outcome);
    logs().lines().filter(is_wanted).count()
}

#[tokio::test]
async fn a_request_and_its_attempts_log_audit_fields_and_share_a_request_id() {
    capture_logs();
    let inbox = inbox_with([]).await;
    let payload = json!({
        "action": "a\nb\u{1b}[31m",
        "repository": {"full_name": "acme/app"},
        "installation": {"id": 5},
    });
    let request = event("custom", payload).id("one").signed(&secrets());
    answer(github().inbox(&inbox).unwrap(), request).await;
    let handlers = Seen::default().handlers(async |delivery: Delivery| match delivery.attempt() {
        1 => Err("why".into()),
        _ => Ok(()),
    });
    let worker = inbox.worker(handlers).backoff(ms(0), ms(0));
    worker.drain().await.unwrap();

    let logs = logs();
    let (_, rest) = logs.split_once("request=").unwrap();
    let (request_id, _) = rest.split_once('}').unwrap();
    let fields = concat!(
        r#"id="one" event="custom" action="a\nb\u{1b}[31m" "#,
        r#"repository="acme/app" installation=5 secret="default""#
    );
    let endings = [
        r#"attempt=1 outcome="accepted" status=202"#,
        r#"attempt=1 outcome="failed" error_kind="error" error="why""#,
        r#"attempt=2 outcome="completed""#,
    ];
    assert_eq!(logs.lines().count(), 3, "{logs}");
    for (line, ending) in logs.lines().zip(endings) {
        assert!(line.contains(&format!("request={request_id}")), "{line}");
        assert!(line.ends_with(&format!("{fields} {ending}")), "{line}");
    }
}

#[tokio::test]
async fn an_outage_causes_few_warnings_but_every_attempt_is_logged() {
    capture_logs();
    let inbox = inbox_with((0..300).map(push)).await;
    let handlers = Seen::default().handlers(async |_| Err("down".into()));
    let worker = inbox.worker(handlers).max_attempts(2);
    worker.backoff(ms(0), ms(0)).drain().await.unwrap();

    let warnings = logged("WARN", "failed");
    assert!((10..150).contains(&warnings), "{warnings} warnings");
    assert_eq!(warnings + logged("INFO", "failed"), 300);
    assert_eq!(logged("ERROR", "dead"), 300);
}

#[tokio::test]
async fn a_snooze_is_not_logged_as_a_failure() {
    capture_logs();
    let inbox = inbox_with([push(1)]).await;
    let handlers = Seen::default().handlers(async |_| Err(Failure::snooze(HOUR, "later").into()));
    inbox.worker(handlers).drain().await.unwrap();
    assert_eq!(logs().lines().count(), 1);
    assert_eq!(logged("INFO", "snoozed"), 1);
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn metrics_are_on_their_own_address_with_bounded_labels_and_forgeries_do_not_flood_the_log() {
    let dir = scratch();
    let http = Http::new();
    let (_socket, nobody) = refusing_port();
    let arguments = format!(
        "serve --events push --metrics-addr 127.0.0.1:0 --max-attempts 1 --forward http://{nobody}/"
    );
    let mut command = cli(dir.path(), &arguments);
    command.env(
        "WEBHOOK_SECRET",
        format!("newer-4b8d2f6a0c-secret\n{SECRET}"),
    );
    let mut server = Process::listening(&mut command).await;
    let metrics = server.address_of("/metrics").await;

    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let unlisted = event(&format!("e{}", rng.u64(..)), json!({}));
        let misdirected = unlisted.clone().to(&format!("/{}", rng.u64(..)));
        let forged = unlisted.tampered(&secrets());
        assert_eq!(http.deliver(server.addr, &misdirected).await.status, 404);
        assert_eq!(http.deliver(server.addr, &unlisted).await.status, 200);
        http.try_send(server.addr, forged).await;
    }
    http.deliver(server.addr, &push(1)).await;
    eventually(async || {
        let text = http.get(metrics, "/metrics").await.text;
        text.contains(r#"webhook_dead_letters{inbox="default"} 1"#)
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
    assert!(text.lines().count() < 100);
    assert_eq!(http.get(server.addr, "/metrics").await.status, 404);

    let log = server.stderr();
    let refusals = log.matches("unauthorized: ").count();
    assert!((10..150).contains(&refusals), "{log}");
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn on_a_terminal_serve_shows_a_live_view() {
    let dir = scratch();
    let program = env!("CARGO_BIN_EXE_tower-webhook");
    let program = format!("exec {program} serve --dedupe memory --addr 127.0.0.1:0");
    let mut terminal = Process::spawn(
        std::process::Command::new("script")
            .args(["-qfec", &program, "/dev/null"])
            .current_dir(dir.path())
            .env("WEBHOOK_SECRET", SECRET)
            .env("NO_COLOR", "1"),
    );
    eventually(async || terminal.stdout().contains("/webhook")).await;
    let banner = terminal.stdout();
    let addr = banner.split('/').nth(2).unwrap().parse().unwrap();

    let http = Http::new();
    let payload = json!({"action": "\u{1b}[2J", "repository": {"full_name": "acme/app"}});
    let delivery = event("custom", payload).id("one");
    http.deliver(addr, &delivery).await;
    http.try_send(addr, push(1).tampered(&secrets())).await;
    eventually(async || terminal.stdout().lines().count() == 3).await;

    let mut lines = Vec::new();
    for line in terminal.stdout().lines() {
        let after_the_time: Vec<_> = line.split_whitespace().skip(1).collect();
        lines.push(after_the_time.join(" "));
    }
    assert_eq!(lines[1], r"200 processed custom.\u{1b}[2J acme/app one");
    let refusal = "401 unauthorized the signature is wrong";
    assert!(lines[2].starts_with(refusal), "{lines:?}");

    // Killing `script` could leave the program running.
    terminal.signal("TERM");
    eventually(async || !terminal.is_running()).await;
}
