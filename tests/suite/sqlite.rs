use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tower_webhook::store::rusqlite::Connection;

use crate::support::*;

async fn open(dir: &Path) -> SqliteStore {
    SqliteStore::open(dir.join("webhooks.db")).await.unwrap()
}

async fn rows(store: &SqliteStore, table: &'static str) -> i64 {
    store
        .transaction(move |db| {
            Ok(
                db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| {
                    row.get(0)
                })?,
            )
        })
        .await
        .unwrap()
}

#[tokio::test]
async fn it_conforms() {
    let dir = scratch();
    let store = open(dir.path()).await;
    testing::conformance::receipts(store.clone()).await;
    testing::conformance::inbox(store).await;
}

#[tokio::test]
async fn its_files_are_private_and_its_commits_synced() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let modes: Vec<_> = dir
        .path()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 3]);
    let settings = store.transaction(|db| {
        Ok(db.query_row(
            "SELECT * FROM pragma_journal_mode, pragma_synchronous",
            [],
            |row| <(String, i64)>::try_from(row),
        )?)
    });
    assert_eq!(settings.await.unwrap(), ("wal".to_owned(), 2));
}

#[tokio::test]
async fn a_newer_schema_a_corrupt_file_and_a_missing_folder_are_named_at_start_up() {
    let dir = scratch();
    open(dir.path())
        .await
        .transaction(|db| Ok(db.execute("INSERT INTO webhook_schema VALUES (99)", [])?))
        .await
        .unwrap();
    std::fs::write(dir.path().join("corrupt.db"), "not a database".repeat(100)).unwrap();
    for (file, cause) in [
        ("webhooks.db", "version 99, newer"),
        ("corrupt.db", "not a database"),
        ("none/x.db", "No such file"),
        (":memory:", "needs a file"),
    ] {
        run(&mut cli(
            dir.path(),
            &format!("serve --inbox sqlite:{file}"),
        ))
        .await
        .fails_with(cause);
    }
}

#[tokio::test]
async fn eight_openers_migrate_one_file_at_once() {
    let dir = scratch();
    let stores = futures_util::future::join_all((0..8).map(|_| open(dir.path()))).await;
    assert_eq!(rows(&stores[0], "webhook_schema").await, 1);
}

#[tokio::test]
async fn effects_commit_with_the_completion_or_not_at_all() {
    let dir = scratch();
    let (store, seen) = (open(dir.path()).await, Seen::default());
    store
        .transaction(|db| Ok(db.execute("CREATE TABLE effects (id)", [])?))
        .await
        .unwrap();
    let inbox = Inbox::new("test", store.clone());
    inbox.accept(&push(1).delivery()).await.unwrap();

    let (shared, history) = (store.clone(), seen.clone());
    let handlers = seen.handlers(move |delivery| {
        let (store, stale) = (shared.clone(), history.all()[0].ticket().unwrap());
        let (attempt, insert) = (delivery.attempt(), |db: &Connection| {
            Ok(db.execute("INSERT INTO effects VALUES (1)", [])?)
        });
        async move {
            match attempt {
                1 => {
                    store
                        .complete_with(delivery.ticket()?, move |db| {
                            insert(db).and(Err("undone".into()))
                        })
                        .await
                }
                2 => {
                    store
                        .complete_with(delivery.ticket()?, move |db| {
                            insert(db).map(|_| panic!("undone"))
                        })
                        .await
                }
                3 => store.complete_with(stale, insert).await.map(drop),
                _ => store
                    .complete_with(delivery.ticket()?, insert)
                    .await
                    .and(store.complete_with(delivery.ticket()?, insert).await)
                    .map(drop),
            }
        }
    });
    inbox
        .worker(handlers)
        .backoff(Duration::ZERO, Duration::ZERO)
        .drain()
        .await
        .unwrap();
    assert_eq!(
        (
            seen.count(),
            rows(&store, "effects").await,
            count(&inbox, State::Completed).await
        ),
        (4, 1, 1)
    );
}

#[tokio::test]
async fn a_completion_in_a_transaction_outlives_its_worker() {
    let dir = scratch();
    let (store, seen, committed) = (
        open(dir.path()).await,
        Seen::default(),
        Arc::new(tokio::sync::Notify::new()),
    );
    let inbox = Inbox::new("test", store.clone()).order_by(inbox::OrderBy::repository());
    for number in [1, 2] {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    let signal = committed.clone();
    let commit_then_hang = seen.handlers(move |delivery| {
        let (store, signal) = (store.clone(), signal.clone());
        async move {
            (
                store.complete_with(delivery.ticket()?, |_| Ok(())).await?,
                signal.notify_one(),
                std::future::pending().await,
            )
                .2
        }
    });
    tokio::select! {
        () = committed.notified() => {}
        drained = inbox.worker(commit_then_hang).lease(ms(1000)).drain() => panic!("{drained:?}"),
    }
    assert_eq!(
        inbox.accept(&push(1).delivery()).await.unwrap(),
        Admission::Duplicate
    );
    let worker = start(inbox.worker(seen.succeeding()));
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
    assert_eq!(seen.ids(), ["id-1", "id-2"]);
}

#[tokio::test]
async fn what_completed_inline_stays_completed_in_the_inbox_and_back() {
    let dir = scratch();
    let store = open(dir.path()).await;
    crate::replicas::completions_survive_a_change_of_mode(store).await;
}

#[tokio::test]
async fn a_locked_file_gives_503_cancels_a_handler_at_its_lease_and_then_resumes() {
    let dir = scratch();
    let (inbox, seen) = (
        Inbox::new("test", open(dir.path()).await).store_timeout(ms(1000)),
        Seen::default(),
    );
    let (receiver, cancelled) = (github().inbox(&inbox).unwrap(), Arc::new(()));
    let running = Arc::downgrade(&cancelled);
    let guard = Arc::new(Mutex::new(Some(cancelled)));
    let handlers = seen.handlers(move |_| {
        let first = guard.lock().unwrap().take();
        async move {
            if first.is_some() {
                std::future::pending().await
            } else {
                Ok(())
            }
        }
    });
    let worker = start(inbox.worker(handlers).lease(ms(1500)).backoff(ms(0), ms(0)));
    inbox.accept(&push(1).delivery()).await.unwrap();
    eventually(async || seen.count() == 1).await;

    let lock = Connection::open(dir.path().join("webhooks.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(
        answer(receiver.clone(), push(2).signed(&secrets()))
            .await
            .status,
        503
    );
    eventually(async || running.upgrade().is_none()).await;
    drop(lock);
    eventually(async || {
        answer(receiver.clone(), push(2).signed(&secrets()))
            .await
            .status
            < 300
    })
    .await;
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
}

#[tokio::test]
async fn a_full_disk_gives_503_and_service_resumes_with_nothing_lost() {
    let (dir, http) = (scratch(), Http::new());
    // A limit on file size makes writes fail as a full disk does, and needs no mount.
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        r#"trap '' XFSZ; exec "$0" serve --no-worker --addr 127.0.0.1:0"#,
        env!("CARGO_BIN_EXE_tower-webhook"),
    ]);
    let mut server = Process::listening(
        command
            .current_dir(dir.path())
            .env("WEBHOOK_SECRET", SECRET),
    )
    .await;
    let pid = server.pid().to_string();
    let limit = async |size: &str| {
        run(std::process::Command::new("prlimit").args([
            "--pid",
            &pid,
            &format!("--fsize={size}:"),
        ]))
        .await
        .ok()
    };
    limit("400000").await;
    let mut statuses = Vec::new();
    for number in 0..40 {
        statuses.push(http.deliver(server.addr, &push(number)).await.status);
    }
    assert!(
        statuses.starts_with(&[202])
            && statuses.contains(&503)
            && statuses.iter().all(|status| matches!(status, 202 | 503)),
        "{statuses:?}"
    );
    limit("unlimited").await;
    assert_eq!(http.deliver(server.addr, &push(40)).await.status, 202);
    server.kill();

    let stored = entries(&Inbox::new("default", open(dir.path()).await)).await;
    for number in (0..=40).filter(|&number| statuses.get(number) != Some(&503)) {
        assert!(
            stored
                .iter()
                .any(|entry| entry.summary.id == format!("id-{number}")),
            "lost {number}"
        );
    }
}

#[tokio::test]
async fn a_file_that_goes_missing_or_bad_gives_503_until_it_is_restored() {
    let (dir, http) = (scratch(), Http::new());
    let (server, file) = (
        Process::listening(&mut cli(dir.path(), "serve --no-worker")).await,
        dir.path().join("webhooks.db"),
    );
    assert_eq!(http.deliver(server.addr, &push(1)).await.status, 202);
    Connection::open(&file)
        .unwrap()
        .execute("VACUUM INTO ?1", [dir.path().join("backup").to_str()])
        .unwrap();
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(dir.path().join(format!("webhooks.db{suffix}"))).unwrap();
    }
    assert_eq!(http.deliver(server.addr, &push(2)).await.status, 503);
    std::fs::write(&file, "not a database".repeat(100)).unwrap();
    assert_eq!(http.deliver(server.addr, &push(2)).await.status, 503);
    std::fs::rename(dir.path().join("backup"), &file).unwrap();
    eventually(async || http.deliver(server.addr, &push(2)).await.status == 202).await;
    assert_eq!(
        entries(&Inbox::new("default", open(dir.path()).await))
            .await
            .len(),
        2
    );
}

#[tokio::test]
async fn the_file_stops_growing_under_steady_load() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("test", store.clone());
    let inline = github()
        .dedupe_with(dedupe::DedupeLayer::new("inline", store.clone()).retention(Duration::ZERO))
        .build()
        .unwrap()
        .layer(Seen::default());
    let mut pages = Vec::new();
    for round in 0..10 {
        let deliver = async |number| {
            (
                inbox.accept(&push(number).delivery()).await.unwrap(),
                answer(inline.clone(), push(number).signed(&secrets())).await,
            )
        };
        futures_util::future::join_all((round * 300..round * 300 + 300).map(deliver)).await;
        inbox
            .worker(Seen::default().succeeding())
            .concurrency(64)
            .drain()
            .await
            .unwrap();
        assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 300);
        pages.push(
            store
                .transaction(|db| {
                    Ok(db.query_row("PRAGMA page_count", [], |row| row.get::<_, i64>(0))?)
                })
                .await
                .unwrap(),
        );
    }
    assert!(pages[9] <= pages[2] * 12 / 10, "{pages:?}");
}
