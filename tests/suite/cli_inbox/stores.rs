//! How the program finds a store, and that looking at one leaves it as it is.

use std::fs;

use super::{Operator, ids};
use crate::support::*;

#[tokio::test]
async fn looking_neither_creates_nor_migrates_a_file() {
    let operator = Operator::new();
    let path = operator.dir.path().join("webhooks.db");
    let unrelated = rusqlite::Connection::open(&path).unwrap();
    unrelated.execute_batch("CREATE TABLE own (x)").unwrap();
    drop(unrelated);
    let unrelated = fs::read(&path).unwrap();
    let format_1 = include_bytes!("../../formats/v1.sqlite").to_vec();

    for contents in [unrelated, format_1] {
        fs::write(&path, &contents).unwrap();
        assert_looking_fails(&operator, "sqlite:webhooks.db").await;
        assert!(fs::read(&path).unwrap() == contents, "the file has changed");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn looking_creates_nothing_in_postgres() {
    let database = Database::new().await;
    assert_looking_fails(&Operator::new(), &database.url).await;
    let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname = 'tower_webhook'";
    assert_eq!(database.number(schemas).await, 0);
}

#[tokio::test]
async fn a_sqlite_url_means_what_it_means_to_sqlx() {
    let operator = Operator::new();
    for (url, cause) in [
        ("sqlite://a.db?mode=rw", "no such file"),
        ("sqlite://a.db?mode=ro", "mode must be"),
        ("sqlite://a.db?vfs=unix-none", "`vfs` is not supported"),
        ("sqlite://a.db?mode=memory", "must be durable"),
        ("sqlite::memory:", "must be durable"),
        ("sqlite://?mode=rwc", "bad store URL"),
    ] {
        let mut serve = operator.command(&format!("serve --inbox {url}"));
        run(&mut serve).await.fails_with(cause);
    }
    assert_eq!(fs::read_dir(&operator.dir).unwrap().count(), 0);

    let mut serve = operator.command("serve --inbox sqlite://a%20b.db?mode=rwc&cache=shared");
    let mut server = Process::listening(&mut serve).await;
    Http::new().deliver(server.addr, &push(1)).await;
    server.terminate().await;
    assert!(operator.dir.path().join("a b.db").exists());
    let listed = operator.list("--inbox sqlite:a%20b.db?mode=rw").await;
    assert_eq!(listed, ["id-1"]);
}

#[tokio::test]
async fn a_file_that_is_named_after_a_whole_url_keeps_its_deliveries() {
    let operator = Operator::new();
    let path = operator.dir.path().join("a.db?mode=rwc");
    let inbox = Inbox::new("default", SqliteStore::open(path).await.unwrap());
    inbox.accept(&push(1).delivery()).await.unwrap();

    let listed = operator
        .inbox("list --json --inbox sqlite://a.db?mode=rwc")
        .await;
    assert!(listed.stderr.contains("`a.db?mode=rwc`"), "{listed:?}");
    assert_eq!(ids(listed), ["id-1"]);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn postgres_can_be_named_by_keywords() {
    let database = Database::new().await;
    let inbox = Inbox::new("default", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();

    let config: tokio_postgres::Config = database.url.parse().unwrap();
    let [tokio_postgres::config::Host::Tcp(host)] = config.get_hosts() else {
        panic!("the test server must have one TCP address");
    };
    let password = str::from_utf8(config.get_password().unwrap_or(b"un:used")).unwrap();
    let keywords = format!(
        "host={host} port={} user={} password={password} dbname={}",
        config.get_ports().first().unwrap_or(&5432),
        config.get_user().unwrap(),
        database.name
    );
    let store = [("WEBHOOK_INBOX", keywords.as_str())];
    let listed = Operator::new().inbox_with(&store, "list --json").await;
    assert_eq!(ids(listed), ["id-1"]);
}

/// Checks that `inbox` and `recover` refuse this store, and give the same cause.
async fn assert_looking_fails(operator: &Operator, url: &str) {
    let stats = operator.inbox(&format!("stats --inbox {url}")).await;
    assert_eq!(stats.code, 1, "{stats:?}");

    let api_url = GitHub::default().start().await;
    for flag in ["--inbox", "--dedupe"] {
        let arguments = format!("{flag} {url} --name test --api-url {api_url}");
        operator.recover(&arguments).await.fails_with(&stats.stderr);
    }
}
