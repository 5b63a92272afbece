use crate::support::*;

#[tokio::test]
async fn an_operator_finds_replays_discards_and_prunes() {
    let (dir, http, (_socket, nobody)) = (scratch(), Http::new(), refusing_port());
    let key = ("WEBHOOK_ENCRYPTION_KEY", Secrets::generate());
    let inbox = async |arguments: &str| {
        run(cli(dir.path(), &format!("inbox {arguments}")).envs([key.clone()])).await
    };
    let ids = async |arguments: &str| {
        Value::from_iter(
            json_lines(&inbox(&format!("list --json {arguments}")).await.ok())
                .into_iter()
                .map(|line| line["id"].clone()),
        )
    };
    inbox("stats").await.fails_with("no such file");

    let mut server = Process::listening(
        cli(
            dir.path(),
            &format!("serve --max-attempts 1 --forward http://{nobody}/"),
        )
        .envs([key.clone()]),
    )
    .await;
    for delivery in [
        push(1),
        push_to(2, 2),
        event("custom", json!({"action": "\u{1b}[2J\u{9b}"})).id("odd"),
    ] {
        http.deliver(server.addr, &delivery).await;
    }
    eventually(async || json_lines(&inbox("stats --json").await.ok())[0]["dead"] == 3).await;
    server.terminate().await;

    let first = json_lines(
        &inbox("list --state dead --json --inbox sqlite:webhooks.db")
            .await
            .ok(),
    )
    .remove(0);
    assert_eq!(
        (&first["id"], &first["state"], &first["attempts"]),
        (&json!("id-1"), &json!("dead"), &json!(1))
    );
    for (filter, expected) in [
        ("--event push", json!(["id-1", "id-2"])),
        ("--repo 2", json!(["id-2"])),
        ("--until 1h", json!([])),
        (
            "--since 1h --secret-label WEBHOOK_SECRET --limit 1",
            json!(["id-1"]),
        ),
        ("--name other", json!([])),
    ] {
        assert_eq!(ids(filter).await, expected, "{filter}");
    }
    let more = inbox("list --limit 2").await.stderr;
    assert_eq!(
        ids(more.trim().strip_prefix("there are more: add ").unwrap()).await,
        json!(["odd"])
    );
    for readable in [inbox("list").await.ok(), inbox("show odd").await.ok()] {
        assert!(
            readable.contains("refused") || readable.contains("Connect"),
            "{readable}"
        );
        assert!(
            !readable.contains(|character: char| character.is_control() && character != '\n'),
            "{readable:?}"
        );
    }
    assert_eq!(
        json_lines(&inbox("show id-1 --json").await.ok())[0]["payload"]["after"],
        "1"
    );
    run(&mut cli(dir.path(), "inbox show id-1"))
        .await
        .fails_with("a key that this process does not have");

    assert_eq!(inbox("discard odd").await.ok(), "discarded 1\n");
    inbox("replay odd").await.fails_with("left alone");
    inbox("replay nobody")
        .await
        .fails_with("no such delivery: nobody");
    assert_eq!(
        (
            inbox("replay").await.code,
            inbox("discard").await.code,
            inbox("show").await.code
        ),
        (2, 2, 2)
    );
    assert_eq!(
        inbox("replay --state dead --json").await.ok(),
        "{\"replayed\":2}\n"
    );
    let mut server = Process::listening(cli(dir.path(), "serve").envs([key.clone()])).await;
    eventually(async || server.handled().len() == 2).await;
    server.terminate().await;
    assert_eq!(
        inbox("stats")
            .await
            .ok()
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>(),
        ["default", "0", "0", "0", "0", "2", "1", "-"]
    );
    assert_eq!(
        [
            inbox("prune").await.ok(),
            inbox("prune --older-than 0s").await.ok()
        ],
        ["pruned 0\n", "pruned 3\n"]
    );
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn on_postgres_it_spans_receivers_unless_a_name_narrows_it() {
    let (dir, database) = (scratch(), Database::new().await);
    for (number, name) in ["a", "b", "a"].into_iter().enumerate() {
        Inbox::new(name, database.store().await)
            .accept(&push(number).delivery())
            .await
            .unwrap();
    }
    for (arguments, expected) in [("", "id-0 id-1 id-2"), ("--name a", "id-0 id-2")] {
        let listed = run(cli(dir.path(), &format!("inbox list --json {arguments}"))
            .env("WEBHOOK_INBOX", &database.url))
        .await
        .ok();
        assert_eq!(
            Vec::from_iter(
                json_lines(&listed)
                    .iter()
                    .map(|line| line["id"].as_str().unwrap())
            )
            .join(" "),
            expected
        );
    }
}
