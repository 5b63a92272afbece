//! The SQLite store.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::rusqlite::Connection;

use crate::support::*;

async fn open(dir: &Path) -> SqliteStore {
    SqliteStore::open(dir.join("webhooks.db")).await.unwrap()
}

async fn execute(store: &SqliteStore, sql: &'static str) {
    let executed = store.transaction(|db| Ok(db.execute_batch(sql)?));
    executed.await.unwrap();
}

/// Runs a query that selects one value.
async fn select<T>(store: &SqliteStore, sql: &'static str) -> T
where
    T: rusqlite::types::FromSql + Send + 'static,
{
    let selected = store.transaction(|db| Ok(db.query_row(sql, [], |row| row.get(0))?));
    selected.await.unwrap()
}

#[tokio::test]
async fn it_conforms() {
    let dir = scratch();
    let store = open(dir.path()).await;
    testing::conformance::receipts(store.clone()).await;
    testing::conformance::inbox(store.clone()).await;
    let complete = |ticket| store.complete_with(ticket, |_| Ok(()));
    testing::conformance::completion(store.clone(), complete).await;
}

#[tokio::test]
async fn its_files_are_private_and_its_commits_synced() {
    const SYNCHRONOUS_FULL: i64 = 2;
    let dir = scratch();
    let store = open(dir.path()).await;

    let files = dir.path().read_dir().unwrap();
    let modes: Vec<_> = files
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 3]);
    let journal_mode: String = select(&store, "SELECT * FROM pragma_journal_mode").await;
    assert_eq!(journal_mode, "wal");
    let synchronous: i64 = select(&store, "SELECT * FROM pragma_synchronous").await;
    assert_eq!(synchronous, SYNCHRONOUS_FULL);
}

/// Gives `webhooks.db` a newer schema, and creates `corrupt.db`.
async fn create_unusable_files(dir: &Path) {
    execute(&open(dir).await, "INSERT INTO webhook_schema VALUES (99)").await;
    std::fs::write(dir.join("corrupt.db"), "not a database".repeat(100)).unwrap();
}

#[tokio::test]
async fn a_failure_to_open_has_a_kind_and_a_source() {
    let dir = scratch();
    create_unusable_files(dir.path()).await;
    let error_of = async |file| SqliteStore::open(dir.path().join(file)).await.unwrap_err();

    let newer = error_of("webhooks.db").await;
    assert_eq!(newer.kind(), StoreErrorKind::NewerSchema);

    let corrupt = error_of("corrupt.db").await;
    assert_eq!(corrupt.kind(), StoreErrorKind::Other);
    let text = corrupt.to_string();
    assert!(text.starts_with("cannot open "), "{text}");
    assert!(
        text.contains("corrupt.db: file is not a database"),
        "{text}"
    );
    assert!(find_source::<rusqlite::Error>(&corrupt).is_some());

    let missing = error_of("none/x.db").await;
    let cause = find_source::<std::io::Error>(&missing).unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
}

#[tokio::test]
async fn every_call_in_a_failed_batch_gets_the_drivers_error() {
    let dir = scratch();
    let store = open(dir.path()).await;
    execute(&store, "DROP TABLE webhook_receipts").await;

    let calls = (0..20).map(|byte| store.is_completed(Digest([byte; 16])));
    for result in join_all(calls).await {
        let error = result.unwrap_err();
        assert!(find_source::<rusqlite::Error>(&error).is_some(), "{error}");
    }
}

#[tokio::test]
async fn eight_openers_migrate_one_file_at_once() {
    let dir = scratch();
    let stores = join_all((0..8).map(|_| open(dir.path()))).await;
    let versions: i64 = select(&stores[0], "SELECT count(*) FROM webhook_schema").await;
    assert_eq!(versions, 2);
}

fn insert_effect(db: &Connection) -> Result<(), BoxError> {
    db.execute("INSERT INTO effects VALUES (1)", [])?;
    Ok(())
}

fn insert_then_fail(db: &Connection) -> Result<(), BoxError> {
    insert_effect(db)?;
    Err("undone".into())
}

fn insert_then_panic(db: &Connection) -> Result<(), BoxError> {
    insert_effect(db)?;
    panic!("undone");
}

#[tokio::test]
async fn effects_commit_with_the_completion_or_not_at_all() {
    let dir = scratch();
    let store = open(dir.path()).await;
    execute(&store, "CREATE TABLE effects (id)").await;
    let inbox = Inbox::new("test", store.clone());
    inbox.accept(&push(1).delivery()).await.unwrap();

    let seen = Seen::default();
    let error_kinds = Arc::new(Mutex::new(Vec::new()));
    let handlers = seen.handlers({
        let store = store.clone();
        let seen = seen.clone();
        let error_kinds = error_kinds.clone();
        move |delivery| {
            let store = store.clone();
            let error_kinds = error_kinds.clone();
            let first_ticket = seen.all()[0].ticket().unwrap();
            async move {
                let ticket = delivery.ticket()?;
                let result = match delivery.attempt() {
                    1 => store.complete_with(ticket, insert_then_fail).await,
                    2 => store.complete_with(ticket, insert_then_panic).await,
                    3 => store.complete_with(first_ticket, insert_effect).await,
                    _ => {
                        store.complete_with(ticket, insert_effect).await?;
                        store.complete_with(ticket, insert_effect).await
                    }
                };
                if let Err(error) = &result {
                    let kind = error.downcast_ref().map(StoreError::kind);
                    error_kinds.lock().unwrap().push(kind);
                }
                result
            }
        }
    });
    let worker = inbox.worker(handlers).backoff(ms(0), ms(0));
    worker.drain().await.unwrap();

    assert_eq!(seen.count(), 4);
    let effects: i64 = select(&store, "SELECT count(*) FROM effects").await;
    assert_eq!(effects, 1);
    assert_eq!(count(&inbox, State::Completed).await, 1);
    let expected = [
        None,
        Some(StoreErrorKind::Other),
        Some(StoreErrorKind::TakenOver),
        Some(StoreErrorKind::TakenOver),
    ];
    assert_eq!(*error_kinds.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_completion_in_a_transaction_outlives_its_worker() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("test", store.clone()).order_by(OrderBy::repository());
    for number in [1, 2] {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }

    let seen = Seen::default();
    let committed = Arc::new(Notify::new());
    let commit_then_hang = seen.handlers({
        let committed = committed.clone();
        move |delivery| {
            let store = store.clone();
            let committed = committed.clone();
            async move {
                store.complete_with(delivery.ticket()?, |_| Ok(())).await?;
                committed.notify_one();
                std::future::pending().await
            }
        }
    });
    // The worker is dropped before it can settle the delivery.
    tokio::select! {
        () = committed.notified() => {}
        drained = inbox.worker(commit_then_hang).lease(ms(1000)).drain() => panic!("{drained:?}"),
    }

    let redelivery = inbox.accept(&push(1).delivery()).await.unwrap();
    assert_eq!(redelivery, Admission::Duplicate);
    let worker = start(inbox.worker(seen.succeeding()));
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
    assert_eq!(seen.ids(), ["id-1", "id-2"]);
}

#[tokio::test]
async fn what_completed_inline_stays_completed_in_the_inbox_and_back() {
    let dir = scratch();
    completions_survive_a_change_of_mode(open(dir.path()).await).await;
}

#[tokio::test]
async fn a_locked_file_gives_503_cancels_a_handler_at_its_lease_and_then_resumes() {
    let dir = scratch();
    let inbox = Inbox::new("test", open(dir.path()).await).store_timeout(ms(1000));
    let receiver = github().inbox(&inbox).unwrap();
    let deliver_second = async || answer(receiver.clone(), push(2).signed(&secrets())).await;

    // The first call takes the guard and hangs, so the guard is dropped when it is cancelled.
    let guard = Arc::new(());
    let first_call = Arc::downgrade(&guard);
    let guard = Mutex::new(Some(guard));
    let seen = Seen::default();
    let handlers = seen.handlers(move |_| {
        let guard = guard.lock().unwrap().take();
        async move {
            if guard.is_some() {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let worker = start(inbox.worker(handlers).lease(ms(1500)).backoff(ms(0), ms(0)));
    inbox.accept(&push(1).delivery()).await.unwrap();
    eventually(async || seen.count() == 1).await;

    let lock = Connection::open(dir.path().join("webhooks.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(deliver_second().await.status, 503);
    let error = inbox.accept(&push(2).delivery()).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Timeout);
    eventually(async || first_call.upgrade().is_none()).await;

    drop(lock);
    eventually(async || deliver_second().await.status < 300).await;
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
}

#[tokio::test]
async fn the_file_stops_growing_under_steady_load() {
    const PER_ROUND: usize = 300;
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("test", store.clone());
    let dedupe = DedupeLayer::new("inline", store.clone()).retention(Duration::ZERO);
    let webhook = github().dedupe_with(dedupe).build().unwrap();
    let inline = webhook.layer(Seen::default());

    let mut pages: Vec<i64> = Vec::new();
    for round in 0..10 {
        let numbers = round * PER_ROUND..(round + 1) * PER_ROUND;
        join_all(numbers.map(async |number| {
            inbox.accept(&push(number).delivery()).await.unwrap();
            answer(inline.clone(), push(number).signed(&secrets())).await;
        }))
        .await;
        let worker = inbox.worker(Seen::default().succeeding()).concurrency(64);
        worker.drain().await.unwrap();
        assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), PER_ROUND as u64);
        pages.push(select(&store, "PRAGMA page_count").await);
    }
    assert!(pages[9] <= pages[2] * 12 / 10, "{pages:?}");
}

#[cfg(feature = "cli")]
mod program {
    use std::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_newer_schema_a_corrupt_file_and_a_missing_folder_are_named_at_start_up() {
        let dir = scratch();
        create_unusable_files(dir.path()).await;
        for (file, cause) in [
            ("webhooks.db", "version 99, newer"),
            ("corrupt.db", "not a database"),
            ("none/x.db", "No such file"),
            (":memory:", "needs a file"),
        ] {
            let mut serve = cli(dir.path(), &format!("serve --inbox sqlite:{file}"));
            run(&mut serve).await.fails_with(cause);
        }
    }

    /// A limit on file size makes writes fail as a full disk does, and needs no mount.
    async fn limit_file_size(process: &Process, bytes: &str) {
        let mut prlimit = Command::new("prlimit");
        prlimit.arg(format!("--pid={}", process.pid()));
        prlimit.arg(format!("--fsize={bytes}:"));
        run(&mut prlimit).await.ok();
    }

    #[tokio::test]
    async fn a_full_disk_gives_503_and_service_resumes_with_nothing_lost() {
        let dir = scratch();
        let http = Http::new();
        // Unless SIGXFSZ is ignored, reaching the limit kills the process.
        let script = r#"trap '' XFSZ; exec "$0" serve --no-worker --addr 127.0.0.1:0"#;
        let mut serve = Command::new("sh");
        serve
            .args(["-c", script, env!("CARGO_BIN_EXE_tower-webhook")])
            .current_dir(dir.path())
            .env("WEBHOOK_SECRET", SECRET);
        let mut server = Process::listening(&mut serve).await;

        limit_file_size(&server, "400000").await;
        let mut acknowledged = Vec::new();
        for number in 0..40 {
            match http.deliver(server.addr, &push(number)).await.status {
                202 => acknowledged.push(number),
                status => assert_eq!(status, 503),
            }
        }
        assert_eq!(acknowledged.first(), Some(&0));
        assert!(acknowledged.len() < 40, "the disk never filled up");

        limit_file_size(&server, "unlimited").await;
        assert_eq!(http.deliver(server.addr, &push(40)).await.status, 202);
        acknowledged.push(40);
        server.kill();

        let stored = entries(&Inbox::new("default", open(dir.path()).await)).await;
        for number in acknowledged {
            let id = format!("id-{number}");
            assert!(
                stored.iter().any(|entry| entry.summary.id == id),
                "lost {id}"
            );
        }
    }

    #[tokio::test]
    async fn a_file_that_goes_missing_or_bad_gives_503_until_it_is_restored() {
        let dir = scratch();
        let file = dir.path().join("webhooks.db");
        let backup = dir.path().join("backup");
        let http = Http::new();
        let server = Process::listening(&mut cli(dir.path(), "serve --no-worker")).await;
        let status = async |number| http.deliver(server.addr, &push(number)).await.status;

        assert_eq!(status(1).await, 202);
        Connection::open(&file)
            .unwrap()
            .execute("VACUUM INTO ?", [backup.to_str()])
            .unwrap();

        for name in ["webhooks.db", "webhooks.db-wal", "webhooks.db-shm"] {
            std::fs::remove_file(dir.path().join(name)).unwrap();
        }
        assert_eq!(status(2).await, 503);
        std::fs::write(&file, "not a database".repeat(100)).unwrap();
        assert_eq!(status(2).await, 503);

        std::fs::rename(backup, &file).unwrap();
        eventually(async || status(2).await == 202).await;
        let inbox = Inbox::new("default", open(dir.path()).await);
        assert_eq!(entries(&inbox).await.len(), 2);
    }
}
