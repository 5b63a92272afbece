//! The SQLite store.

mod clock;
mod damage;
mod disk;
mod files;
mod migration;
mod opening;
mod transactions;
mod waiting;

use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::join_all;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::store::rusqlite::Connection;

use crate::support::*;

/// The file that the program uses by default.
const FILE: &str = "webhooks.db";
const LOG: &str = "webhooks.db-wal";
const LOG_INDEX: &str = "webhooks.db-shm";

async fn open(dir: &Path) -> SqliteStore {
    SqliteStore::open(dir.join(FILE)).await.unwrap()
}

/// Opens the inbox that the program uses by default.
async fn open_inbox(dir: &Path) -> Inbox {
    Inbox::new("default", open(dir).await)
}

/// Opens a connection that is not the store's.
fn plain_connection(dir: &Path) -> Connection {
    Connection::open(dir.join(FILE)).unwrap()
}

/// Accepts the pushes with these numbers, all at once.
async fn accept_pushes(inbox: &Inbox, numbers: Range<usize>) {
    let accepts = numbers.map(async |number| inbox.accept(&push(number).delivery()).await);
    for admission in join_all(accepts).await {
        assert_eq!(admission.unwrap(), Admission::Stored);
    }
}

/// Like [`push`], with `size` bytes of text that does not compress.
fn large_push(number: usize, size: usize) -> TestDelivery {
    event("push", json!({"after": noise(number, size)})).id(format!("id-{number}"))
}

fn noise(seed: usize, size: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    (0..size).map(|_| rng.alphanumeric()).collect()
}

/// Returns where `text` first occurs in a file, if the file exists.
fn find_in_file(path: &Path, text: &str) -> Option<usize> {
    memchr::memmem::find(&std::fs::read(path).ok()?, text.as_bytes())
}

async fn drain(inbox: &Inbox) -> worker::Drained {
    let worker = inbox.worker(Seen::default().succeeding()).concurrency(64);
    worker.drain().await.unwrap()
}

async fn execute(store: &SqliteStore, sql: &str) {
    let sql = sql.to_owned();
    let executed = store.transaction(move |db| Ok(db.execute_batch(&sql)?));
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
async fn a_write_that_fails_does_not_fail_the_others_in_its_batch() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let refuse_one = "
        CREATE TRIGGER refuse BEFORE INSERT ON webhook_history WHEN new.id = 'id-17'
        BEGIN SELECT raise(ABORT, 'refused'); END";
    execute(&store, refuse_one).await;
    let inbox = Inbox::new("default", store);

    let accepts = (0..100).map(async |number| inbox.accept(&push(number).delivery()).await);
    for (number, result) in join_all(accepts).await.into_iter().enumerate() {
        assert_eq!(result.is_err(), number == 17, "{number}: {result:?}");
    }
    assert_eq!(count(&inbox, State::Received).await, 99);
}

#[tokio::test]
async fn what_completed_inline_stays_completed_in_the_inbox_and_back() {
    let dir = scratch();
    completions_survive_a_change_of_mode(open(dir.path()).await).await;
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
