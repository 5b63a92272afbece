//! The `inbox` subcommand.

mod stores;

use std::process::Command;

use futures_util::future::try_join_all;

use crate::support::*;

/// A folder for an inbox, and the key that its payloads are encrypted with.
struct Operator {
    dir: tempfile::TempDir,
    key: String,
}

impl Operator {
    fn new() -> Self {
        Self {
            dir: scratch(),
            key: Secrets::generate(),
        }
    }

    /// The dead letters are `id-1`, `id-2`, and `odd`, whose action holds terminal escapes.
    async fn with_dead_letters() -> Self {
        let operator = Self::new();
        let (_socket, nobody) = refusing_port();
        let serve = format!("serve --max-attempts 1 --forward http://{nobody}/");
        let mut server = Process::listening(&mut operator.command(&serve)).await;
        let odd = event("custom", json!({"action": "\u{1b}[2J\u{9b}"})).id("odd");
        let http = Http::new();
        for delivery in [push(1), push_to(2, 2), odd] {
            http.deliver(server.addr, &delivery).await;
        }
        eventually(async || operator.count("dead").await == 3).await;
        server.terminate().await;
        operator
    }

    /// Stores a push that waits for a worker.
    async fn receive(&self, receiver: &str, number: usize) {
        let store = SqliteStore::open(self.dir.path().join("webhooks.db"))
            .await
            .unwrap();
        Inbox::new(receiver, store)
            .accept(&push(number).delivery())
            .await
            .unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = cli(self.dir.path(), arguments);
        command.env("WEBHOOK_ENCRYPTION_KEY", &self.key);
        command
    }

    async fn inbox(&self, arguments: &str) -> Finished {
        self.inbox_with(&[], arguments).await
    }

    async fn inbox_with(&self, variables: &[(&str, &str)], arguments: &str) -> Finished {
        let mut command = self.command(&format!("inbox {arguments}"));
        run(command.envs(variables.iter().copied())).await
    }

    async fn recover(&self, arguments: &str) -> Finished {
        let arguments = format!("recover --org acme --hook 7 --dry-run {arguments}");
        run(self.command(&arguments).env("GITHUB_TOKEN", "token")).await
    }

    async fn list(&self, filter: &str) -> Vec<String> {
        ids(self.inbox(&format!("list --json {filter}")).await)
    }

    async fn count(&self, state: &str) -> u64 {
        let stats = json_lines(&self.inbox("stats --json").await.ok());
        stats[0][state].as_u64().unwrap()
    }
}

fn ids(listed: Finished) -> Vec<String> {
    let lines = json_lines(&listed.ok());
    lines
        .iter()
        .map(|line| line["id"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn a_missing_store_or_selection_is_an_error() {
    let operator = Operator::new();
    operator.inbox("stats").await.fails_with("no such file");
    for action in ["replay", "discard", "show"] {
        assert_eq!(operator.inbox(action).await.code, 2, "{action}");
    }
}

#[tokio::test]
async fn list_filters_and_pages() {
    let operator = Operator::with_dead_letters().await;
    let listed = operator
        .inbox("list --state dead --json --inbox sqlite:webhooks.db")
        .await;
    let first = &json_lines(&listed.ok())[0];
    assert_eq!(first["id"], "id-1");
    assert_eq!(first["state"], "dead");
    assert_eq!(first["attempts"], 1);

    for (filter, expected) in [
        ("--event push", &["id-1", "id-2"][..]),
        ("--repo 2", &["id-2"]),
        ("--until 1h", &[]),
        (
            "--since 1h --secret-label WEBHOOK_SECRET --limit 1",
            &["id-1"],
        ),
    ] {
        assert_eq!(operator.list(filter).await, expected, "{filter}");
    }

    let hint = operator.inbox("list --limit 2").await.stderr;
    let next_page = hint.trim().strip_prefix("there are more: add ").unwrap();
    assert_eq!(operator.list(next_page).await, ["odd"]);
}

#[tokio::test]
async fn show_gives_the_error_and_payload_without_terminal_escapes() {
    let operator = Operator::with_dead_letters().await;
    for arguments in ["list", "show odd"] {
        let text = operator.inbox(arguments).await.ok();
        assert!(
            text.contains("refused") || text.contains("Connect"),
            "{text}"
        );
        assert!(
            !text.replace('\n', "").contains(char::is_control),
            "{text:?}"
        );
    }
    let shown = json_lines(&operator.inbox("show id-1 --json").await.ok());
    assert_eq!(shown[0]["payload"]["after"], "1");

    let mut without_key = cli(operator.dir.path(), "inbox show id-1");
    run(&mut without_key)
        .await
        .fails_with("a key that this process does not have");
}

#[tokio::test]
async fn dead_letters_are_discarded_or_replayed_and_then_pruned() {
    let operator = Operator::with_dead_letters().await;
    assert_eq!(operator.inbox("discard odd").await.ok(), "discarded 1\n");
    operator.inbox("replay odd").await.fails_with("left alone");
    operator
        .inbox("replay nobody")
        .await
        .fails_with("no such delivery: nobody");
    let replayed = operator.inbox("replay --state dead --json").await;
    assert_eq!(replayed.ok(), "{\"replayed\":2}\n");

    let app = App::new(github());
    let destination = serve(axum::Router::new().route_service("/", app.service.clone())).await;
    let forward = format!("serve --forward http://{destination}/");
    let mut server = Process::listening(&mut operator.command(&forward)).await;
    eventually(async || app.seen.count() == 2).await;
    server.terminate().await;
    let table = operator.inbox("stats").await.ok();
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row, ["default", "0", "0", "0", "0", "2", "1", "-"]);

    assert_eq!(operator.inbox("prune").await.ok(), "pruned 0\n");
    let pruned = operator.inbox("prune --older-than 0s").await;
    assert_eq!(pruned.ok(), "pruned 3\n");
}

#[tokio::test]
async fn discarding_what_is_not_dead_needs_a_yes() {
    let operator = Operator::with_dead_letters().await;
    operator.receive("default", 3).await;
    operator.receive("other", 4).await;

    for (selection, warning) in [
        ("--state received", "2 deliveries for good, including 2"),
        ("id-3", "1 delivery for good, including 1"),
        ("id-1 id-3", "2 deliveries for good, including 1"),
    ] {
        let arguments = format!("discard {selection}");
        let refused = operator
            .inbox_with(&[("WEBHOOK_YES", "1")], &arguments)
            .await;
        refused.fails_with(warning).fails_with("--yes");
    }
    assert_eq!(operator.count("discarded").await, 0);

    let dead = operator.inbox("discard --state dead").await;
    assert_eq!(dead.ok(), "discarded 3\n");
    let waiting = operator.inbox("discard --state received --yes").await;
    assert_eq!(waiting.ok(), "discarded 2\n");
    assert_eq!(operator.count("discarded").await, 5);
}

#[tokio::test]
async fn no_variable_selects_deliveries_or_changes_the_output() {
    let operator = Operator::with_dead_letters().await;
    operator.inbox("discard odd").await.ok();
    let variables = [
        ("WEBHOOK_REPO", "acme/other"),
        ("WEBHOOK_EVENT", "star"),
        ("WEBHOOK_STATE", "dead"),
        ("WEBHOOK_SECRET_LABEL", "other"),
        ("WEBHOOK_UNTIL", "1h"),
        ("WEBHOOK_LIMIT", "1"),
        ("WEBHOOK_JSON", "1"),
        ("WEBHOOK_OLDER_THAN", "0s"),
        ("WEBHOOK_DEDUPE", "memory"),
    ];
    for arguments in ["list", "show id-1", "prune"] {
        let expected = operator.inbox(arguments).await.ok();
        assert_eq!(
            operator.inbox_with(&variables, arguments).await.ok(),
            expected
        );
    }
    assert_eq!(operator.inbox_with(&variables, "discard").await.code, 2);
}

#[tokio::test]
async fn a_name_from_the_environment_is_pointed_out() {
    let operator = Operator::new();
    operator.receive("a", 1).await;
    operator.receive("b", 2).await;
    let name = [("WEBHOOK_NAME", "a")];

    let listed = operator.inbox_with(&name, "list --json").await;
    assert!(listed.stderr.contains("WEBHOOK_NAME"), "{listed:?}");
    assert_eq!(ids(listed), ["id-1"]);

    let missing = operator.inbox_with(&name, "show id-2").await;
    assert_eq!(missing.code, 1);
    assert!(
        missing
            .stderr
            .contains("no such delivery: id-2 (WEBHOOK_NAME"),
        "{missing:?}"
    );

    for arguments in ["list --json --name b", "--name=b list --json"] {
        let listed = operator.inbox_with(&name, arguments).await;
        assert_eq!(listed.stderr, "");
        assert_eq!(ids(listed), ["id-2"]);
    }
}

#[tokio::test]
async fn a_mistyped_name_is_an_error_that_lists_the_receivers() {
    let operator = Operator::new();
    operator.receive("billing", 1).await;
    operator.receive("deploys", 2).await;
    for action in [
        "stats",
        "list",
        "show id-1",
        "replay --state dead",
        "discard --state dead",
        "prune",
    ] {
        let finished = operator.inbox(&format!("{action} --name typo")).await;
        finished.fails_with("no receiver named `typo`; it has `billing`, `deploys`");
    }
}

#[tokio::test]
async fn before_the_first_delivery_any_name_has_nothing() {
    let operator = Operator::new();
    let mut server = Process::listening(&mut operator.command("serve --name new")).await;
    let listed = operator.inbox("list --json --name new").await;
    assert!(listed.stderr.contains("it has none yet"), "{listed:?}");
    assert_eq!(listed.ok(), "");
    server.terminate().await;
}

#[tokio::test]
async fn recover_warns_of_an_unknown_name_and_still_asks_for_redeliveries() {
    let operator = Operator::new();
    operator.receive("billing", 1).await;
    let github = GitHub::default();
    github.tried(2, 502, HOUR);
    let api_url = github.start().await;

    for (name, is_known) in [("billing", true), ("new", false)] {
        let arguments = format!("--inbox sqlite:webhooks.db --name {name} --api-url {api_url}");
        let finished = operator.recover(&arguments).await;
        let has_warned = finished.stderr.contains("; it has `billing`");
        assert_eq!(has_warned, !is_known, "{finished:?}");
        assert!(finished.ok().contains("would request 1,"));
    }
}

#[tokio::test]
async fn pages_merge_receivers_whose_backlogs_differ_in_size() {
    const TOTAL: usize = 2100;

    let operator = Operator::new();
    let path = operator.dir.path().join("webhooks.db");
    let store = SqliteStore::open(path).await.unwrap();
    let small = Inbox::new("small", store.clone());
    let large = Inbox::new("large", store);
    let deliveries = Vec::from_iter((0..TOTAL).map(|number| push(number).delivery()));
    for group in deliveries.chunks(100) {
        small.accept(&group[0]).await.unwrap();
        let accepts = group[1..].iter().map(|delivery| large.accept(delivery));
        try_join_all(accepts).await.unwrap();
    }

    let mut stored = entries(&small).await;
    stored.extend(entries(&large).await);
    stored.sort_by_key(|entry| (entry.received_at, entry.number));
    let expected = Vec::from_iter(stored.into_iter().map(|entry| entry.summary.id));
    assert_eq!(operator.list("").await, expected);

    let discarded = operator.inbox("discard --state received --yes").await;
    assert_eq!(discarded.ok(), format!("discarded {TOTAL}\n"));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn on_postgres_it_spans_receivers_unless_a_name_narrows_it() {
    let operator = Operator::new();
    let database = Database::new().await;
    for (number, name) in ["a", "b", "a"].into_iter().enumerate() {
        let inbox = Inbox::new(name, database.store().await);
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    let store = [("WEBHOOK_INBOX", database.url.as_str())];
    let all = operator.inbox_with(&store, "list --json").await;
    assert_eq!(ids(all), ["id-0", "id-1", "id-2"]);
    let narrowed = operator.inbox_with(&store, "list --json --name a").await;
    assert_eq!(ids(narrowed), ["id-0", "id-2"]);
}
