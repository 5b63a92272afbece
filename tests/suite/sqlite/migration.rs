//! Files of format 1 become format 2.

use tower_webhook::store::rusqlite::types::Value as Column;

use super::damage::zero_page_with;
use super::*;

/// It has twelve entries of the inbox `frozen`: in every state, and one encrypted.
pub(super) const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1.sqlite");
const FROZEN_ENTRIES: usize = 12;

/// Everything that format 1 knows about each entry.
const ENTRIES_IN_FORMAT_1: &str = "
    SELECT number, key, fingerprint, d.line, d.receiver, id, d.event, d.action, repository,
           repository_id, tenant, secret_label, d.size, received_at,
           d.state, d.attempts, finished_at,
           q.line, position, q.state, q.attempts, crashes, token, queued_at, due_at, error, payload,
           iif(hex(payload) LIKE '02%', substr(payload, 2, 8), NULL)
    FROM webhook_deliveries d
    LEFT JOIN webhook_queue q USING (number)
    LEFT JOIN webhook_payloads USING (number)
    ORDER BY number";

/// The same columns in format 2.
const ENTRIES_IN_FORMAT_2: &str = "
    SELECT h.number, r.key, fingerprint, h.ordering_key, receiver, id, h.event, h.action,
           repository, repository_id, tenant, secret_label, h.size, h.received_at,
           o.state, o.attempts, finished_at,
           j.ordering_key, position, j.state, j.attempts, crashes, token, queued_at, due_at, error,
           payload, j.key_id
    FROM webhook_history h
    JOIN webhook_inbox_receipts r USING (key, number)
    LEFT JOIN webhook_outcomes o USING (number)
    LEFT JOIN webhook_jobs j USING (number)
    LEFT JOIN webhook_payloads USING (number)
    ORDER BY h.number";

fn rows(dir: &Path, query: &str) -> Vec<Vec<Column>> {
    let connection = plain_connection(dir);
    let mut statement = connection.prepare(query).unwrap();
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| (0..columns).map(|i| row.get(i)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

/// Creates a file of format 1 with this many copies of each frozen entry.
fn create_format_1(dir: &Path, copies: usize) -> Connection {
    std::fs::copy(FORMAT_1, dir.join(FILE)).unwrap();
    let connection = plain_connection(dir);
    let statements = format!(
        "PRAGMA journal_mode = WAL;
         CREATE TEMP TABLE copies AS
         WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter)
         SELECT n, n * {FROZEN_ENTRIES} AS shift FROM counter LIMIT {copies} - 1;

         INSERT INTO webhook_deliveries
         SELECT number + shift, randomblob(16), randomblob(16), line, receiver, id || n, event,
                action, repository, repository_id, tenant, secret_label, size, received_at + n,
                state, attempts, finished_at
         FROM copies CROSS JOIN webhook_deliveries;

         INSERT INTO webhook_queue
         SELECT number + shift, receiver, event, action, size, line, position + shift, state,
                attempts, crashes, token, queued_at, due_at, error
         FROM copies CROSS JOIN webhook_queue;

         INSERT INTO webhook_payloads
         SELECT number + shift, payload FROM copies CROSS JOIN webhook_payloads;"
    );
    connection.execute_batch(&statements).unwrap();
    connection
}

/// Adds completed entries of the inbox `default`.
fn add_history(connection: &Connection, entries: usize) {
    let statement = format!(
        "WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter)
         INSERT INTO webhook_deliveries (
             key, receiver, id, event, secret_label, size, received_at, state, attempts, finished_at
         )
         SELECT randomblob(16), 'default', n, 'push', '', 2, unixepoch() * 1000000, 'completed', 1,
                unixepoch() * 1000000
         FROM counter LIMIT {entries}"
    );
    connection.execute_batch(&statement).unwrap();
}

/// Returns how many entries have not been moved, or `None` if the file has no table for them.
fn unmoved(connection: &Connection) -> Option<i64> {
    let query = "SELECT count(*) FROM webhook_deliveries_1";
    connection.query_row(query, [], |row| row.get(0)).ok()
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_migration_that_is_killed_again_and_again_ends_whole() {
    let mut kills = 0;
    while kills < rounds(4) {
        kills += migrate_under_kills().await;
    }
}

/// Checks that a file migrates whole, and returns how often the migration was killed midway.
#[cfg(feature = "cli")]
async fn migrate_under_kills() -> usize {
    let dir = scratch();
    let connection = create_format_1(dir.path(), 600);
    add_history(&connection, 8000);
    drop(connection);
    let expected = rows(dir.path(), ENTRIES_IN_FORMAT_1);

    let mut kills = 0;
    let mut left = Some(expected.len() as i64);
    while left.is_some() {
        let mut server = Process::spawn(&mut cli(dir.path(), "serve --no-worker"));
        let connection = plain_connection(dir.path());
        let has_progressed = || match unmoved(&connection) {
            Some(entries) => Some(entries) < left,
            None => server.stderr().contains("listening"),
        };
        eventually(async || has_progressed()).await;
        sleep(ms(fastrand::u64(0..30))).await;
        server.kill();
        left = unmoved(&connection);
        kills += usize::from(left.is_some());
    }

    assert!(rows(dir.path(), ENTRIES_IN_FORMAT_2) == expected);
    let check: String = select(&open(dir.path()).await, "PRAGMA integrity_check").await;
    assert_eq!(check, "ok");
    kills
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn three_processes_migrate_one_file_at_once() {
    let dir = scratch();
    drop(create_format_1(dir.path(), 600));
    let expected = rows(dir.path(), ENTRIES_IN_FORMAT_1);

    let serve = async || Process::listening(&mut cli(dir.path(), "serve --no-worker")).await;
    let (first, second, store) = tokio::join!(serve(), serve(), open(dir.path()));
    store.stats("frozen").await.unwrap();
    assert!(rows(dir.path(), ENTRIES_IN_FORMAT_2) == expected);

    for (number, server) in [first, second].iter().enumerate() {
        let answer = Http::new().deliver(server.addr, &push(number)).await;
        assert_eq!(answer.status, 202);
    }
}

/// Adds the pushes with these numbers as completed entries of the inbox `default`.
async fn add_completed_pushes(connection: &Connection, numbers: Range<usize>) {
    // The digests are the same in both formats, so a store of the current one can supply them.
    let source = scratch();
    let receiver = github().inbox(&open_inbox(source.path()).await).unwrap();
    for number in numbers {
        answer(receiver.clone(), push(number).signed(&secrets())).await;
    }
    let path = source.path().join(FILE);
    connection
        .execute("ATTACH ? AS source", [path.to_str()])
        .unwrap();
    let statements = "
        INSERT INTO webhook_deliveries (
            key, fingerprint, receiver, id, event, secret_label, size, received_at,
            state, attempts, finished_at
        )
        SELECT key, fingerprint, receiver, id, event, secret_label, size, received_at,
               'completed', 1, received_at
        FROM source.webhook_history JOIN source.webhook_inbox_receipts USING (key);
        DETACH source";
    connection.execute_batch(statements).unwrap();
}

/// Opens a file of format 1 that has pushes 0 to 2 at the end of a history that is still unmoved.
async fn open_with_unmoved_history(dir: &Path) -> SqliteStore {
    // Opening spends a second on the history, so a faster machine needs a longer one.
    let mut history = 30_000;
    loop {
        let connection = create_format_1(dir, 1);
        add_history(&connection, history);
        add_completed_pushes(&connection, 0..3).await;
        let store = open(dir).await;
        if unmoved(&connection) > Some(3) {
            return store;
        }
        history *= 4;
    }
}

#[tokio::test]
async fn duplicates_are_recognised_before_the_history_has_moved_and_a_worker_moves_it() {
    let dir = scratch();
    let store = open_with_unmoved_history(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    let receiver = github().inbox(&inbox).unwrap();
    let outcome = async |delivery: TestDelivery| {
        let answer = answer(receiver.clone(), delivery.signed(&secrets())).await;
        answer.outcome.unwrap()
    };

    assert_eq!(outcome(push(0)).await, Outcome::Duplicate);
    assert_eq!(outcome(push(1).id("new")).await, Outcome::Replay);
    assert_eq!(outcome(push(3)).await, Outcome::Accepted);
    let inline = github().dedupe("default", store.clone()).build().unwrap();
    let inline = answer(inline.layer(Seen::default()), push(2).signed(&secrets())).await;
    assert_eq!(inline.outcome, Some(Outcome::Duplicate));

    // None of these waits for the history.
    assert_eq!(store.receivers().await.unwrap(), ["default", "frozen"]);
    assert_eq!(store.backlog("frozen").await.unwrap().pending(), 7);
    let dead = Filter::new().state(State::Dead);
    assert_eq!(store.list("frozen", &dead).await.unwrap().len(), 1);
    assert_eq!(drain(&inbox).await.completed, 1);
    let connection = plain_connection(dir.path());
    assert!(unmoved(&connection) > Some(0));

    let worker = start(inbox.worker(Seen::default().succeeding()));
    eventually(async || unmoved(&connection).is_none()).await;
    worker.stop().await;
    for number in 0..4 {
        assert_eq!(outcome(push(number)).await, Outcome::Duplicate);
    }
}

#[tokio::test]
async fn an_operator_sees_the_whole_history() {
    let dir = scratch();
    drop(open_with_unmoved_history(dir.path()).await);

    let store = SqliteStore::open_existing(dir.path().join(FILE)).await;
    let filter = Filter::new().ids(["id-0", "id-1", "id-2"]);
    let listed = store.unwrap().list("default", &filter).await.unwrap();
    assert_eq!(listed.len(), 3);
    assert_eq!(unmoved(&plain_connection(dir.path())), None);
}

#[tokio::test]
async fn the_numbers_of_entries_that_format_1_pruned_are_not_reused() {
    for kept in [FROZEN_ENTRIES, 0] {
        let dir = scratch();
        let connection = create_format_1(dir.path(), 10);
        for table in ["deliveries", "queue", "payloads"] {
            let prune = format!("DELETE FROM webhook_{table} WHERE number > {kept}");
            connection.execute_batch(&prune).unwrap();
        }

        let inbox = open_inbox(dir.path()).await;
        accept_pushes(&inbox, 0..1).await;
        let number = entries(&inbox).await[0].number;
        assert_eq!(number, 10 * FROZEN_ENTRIES as i64 + 1);
    }
}

#[tokio::test]
async fn a_format_1_connection_fails_once_the_file_is_migrated() {
    let dir = scratch();
    let connection = create_format_1(dir.path(), 1);
    let mut accept = connection
        .prepare("SELECT 1 FROM webhook_deliveries")
        .unwrap();
    let mut claim = connection.prepare("SELECT 1 FROM webhook_queue").unwrap();

    let _store = open(dir.path()).await;
    accept.exists([]).unwrap_err();
    claim.exists([]).unwrap_err();
}

#[tokio::test]
async fn neither_a_damaged_payload_nor_a_broken_view_stops_the_migration() {
    let dir = scratch();
    let connection = create_format_1(dir.path(), 20);
    let payload = noise(0, 20_000);
    let enlarge = "
        UPDATE webhook_payloads SET payload = ?
        WHERE number = (SELECT number FROM webhook_deliveries WHERE id = 'dead')";
    connection.execute(enlarge, [payload.as_bytes()]).unwrap();
    let broken_view = "CREATE VIEW report AS SELECT * FROM no_such_table";
    connection.execute_batch(broken_view).unwrap();
    drop(connection);
    zero_page_with(dir.path(), &payload[10_000..][..32]);

    let inbox = Inbox::new("frozen", open(dir.path()).await);
    assert_eq!(entries(&inbox).await.len(), 20 * FROZEN_ENTRIES);
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    let error = inbox.show(&dead[0]).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Damaged);
    assert_eq!(inbox.discard(&dead).await.unwrap(), 20);
}
