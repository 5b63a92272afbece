//! A large database of format 1 migrates whole, and serves meanwhile.

use std::process::Command;

use crate::formats::{check, samples};
use crate::support::*;

const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1.sql");

/// Gives the frozen entries the highest numbers, and puts 1,000 copies of each before them.
const MULTIPLY: &str = "
    SET search_path = tower_webhook;
    UPDATE deliveries SET number = number + 100000;
    UPDATE queue SET number = number + 100000;
    UPDATE payloads SET number = number + 100000;
    SELECT setval('numbers', 200000);
    CREATE TEMPORARY VIEW copies AS SELECT i, i * 50 - 100000 AS shift FROM generate_series(1, 1000) i;
    CREATE FUNCTION pg_temp.vary(digest bytea, i integer) RETURNS bytea LANGUAGE sql
    AS $$ SELECT decode(md5(digest || int4send(i)), 'hex') $$;
    INSERT INTO deliveries
    SELECT number + shift, pg_temp.vary(key, i), pg_temp.vary(fingerprint, i), pg_temp.vary(line, i),
           'copies', id, event, action, repository, repository_id, tenant, secret_label, size,
           received_at, state, attempts, finished_at
    FROM deliveries, copies;
    INSERT INTO queue
    SELECT number + shift, pg_temp.vary(key, i), 'copies', event, action, size,
           pg_temp.vary(line, i), position, state, attempts, crashes, token, queued_at, due_at, error
    FROM queue, copies;
    INSERT INTO payloads SELECT number + shift, payload FROM payloads, copies";

/// A checksum of everything that format 1 knows of the deliveries.
const FORMAT_1: &str = "
    SELECT sum(hashtext((
        d.number, d.key, fingerprint, d.line, d.receiver, id, d.event, d.action, repository,
        repository_id, tenant, secret_label, d.size, received_at, d.state, d.attempts, finished_at,
        q.key, q.receiver, q.event, q.action, q.size, q.line, position, q.state, q.attempts, crashes,
        token, queued_at, due_at, error, payload
    )::text))
    FROM tower_webhook.deliveries d
    LEFT JOIN tower_webhook.queue q USING (number)
    LEFT JOIN tower_webhook.payloads USING (number)";

/// The same checksum, from format 2.
const FORMAT_2: &str = "
    SELECT sum(hashtext((
        h.number, uuid_send(r.key), uuid_send(fingerprint), h.ordering_key, h.receiver, h.id, h.event,
        h.action, repository, repository_id, tenant, secret_label, h.size, received_at, o.state,
        o.attempts, finished_at, j.key, s.receiver, j.event, j.action, j.size, j.ordering_key,
        position, j.state, j.attempts, crashes, nullif(token, 0), queued_at, due_at, error, payload
    )::text))
    FROM tower_webhook.history h
    JOIN tower_webhook.inbox_receipts r USING (number)
    LEFT JOIN tower_webhook.outcomes o USING (number)
    LEFT JOIN tower_webhook.jobs j USING (number)
    LEFT JOIN tower_webhook.payloads USING (number)
    LEFT JOIN tower_webhook.subscribers s ON s.id = j.subscriber";

const OLD_TABLES: &str = "SELECT count(*) FROM pg_tables WHERE tablename LIKE '%\\_1'";

async fn large_format_1() -> Database {
    let database = Database::new().await;
    let mut restore = Command::new("psql");
    restore.args([&database.url, "-qv", "ON_ERROR_STOP=1", "-f", FROZEN]);
    run(&mut restore).await.ok();
    database.execute(MULTIPLY).await;
    database
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_migration_that_is_killed_at_every_stage_loses_nothing() {
    const WAITING: &str = "
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'";

    let dir = scratch();
    let database = large_format_1().await;
    let before = database.number(FORMAT_1).await;

    // Each lock stops the migration at one point, where its process is killed.
    let stops = [
        "LOCK tower_webhook.queue IN ACCESS SHARE MODE",
        "SELECT FROM tower_webhook.queue_1 WHERE number BETWEEN 25000 AND 25049 FOR UPDATE",
        "SELECT FROM tower_webhook.deliveries_1
         WHERE number > 100000 AND state IS NOT NULL FOR UPDATE",
    ];
    let mut moved = Vec::new();
    for (stage, stop) in stops.into_iter().enumerate() {
        if stage == 1 {
            database
                .execute(&PostgresStore::MIGRATIONS[1..].concat())
                .await;
        }
        let locker = connect(&database.url).await;
        locker
            .batch_execute(&format!("BEGIN; {stop}"))
            .await
            .unwrap();
        let mut command = example(dir.path(), "replicas");
        let mut worker = Process::spawn(command.arg("work").env("DATABASE_URL", &database.url));
        eventually(async || database.number(WAITING).await > 0).await;
        worker.kill();
        eventually(async || database.number(WAITING).await == 0).await;
        if stage > 0 {
            moved.push(
                database
                    .number("SELECT count(*) FROM tower_webhook.history")
                    .await,
            );
        }
    }
    assert!(
        0 < moved[0] && moved[0] < moved[1] && moved[1] < 12_012,
        "{moved:?}"
    );

    let store = database.store().await;
    let worker = start(Inbox::new("idle", store.clone()).worker(Handlers::new()));
    eventually(async || database.number(OLD_TABLES).await == 0).await;
    worker.stop().await;
    assert_eq!(database.number(FORMAT_2).await, before);
    let encrypted = "SELECT count(key_id) FROM tower_webhook.jobs";
    assert_eq!(database.number(encrypted).await, 1001);
    check::inbox_and_receipts(store).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn finished_deliveries_stay_finished_while_the_history_is_still_being_moved() {
    let database = large_format_1().await;
    let inbox = samples::open_inbox(database.store().await);
    let unmoved = "SELECT count(*) FROM tower_webhook.deliveries_1 WHERE receiver = 'frozen'";
    assert_eq!(database.number(unmoved).await, 3);

    for (delivery, expected) in [
        (samples::sample("completed"), Outcome::Duplicate),
        (samples::sample("discarded").id("another"), Outcome::Replay),
        (samples::sample("new"), Outcome::Accepted),
    ] {
        assert_eq!(samples::deliver(&inbox, delivery).await, expected);
    }
    assert_eq!(database.number(unmoved).await, 1);
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert_eq!(dead.len(), 1);
    assert_ne!(
        database.number(OLD_TABLES).await,
        0,
        "that list needs no history"
    );
    assert_eq!(
        entries(&inbox).await.len(),
        13,
        "an operator sees everything"
    );
    assert_eq!(database.number(OLD_TABLES).await, 0);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_process_of_format_1_fails_closed() {
    const OLD_CALLS: [&str; 4] = [
        "SELECT tower_webhook.accept('{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}',
                                     '{}', '{}', '{}', '{}')",
        "SELECT * FROM tower_webhook.claim('nobody', NULL, NULL, 1, 1, 1, 1)",
        "SELECT tower_webhook.settle('{}', '{}', '{}', '{}', '{}', '{}', false)",
        "SELECT * FROM tower_webhook.step_receipts('{}', '{}', '{}', '{}', '{}', '{}')",
    ];
    let database = Database::new().await;
    database.execute(PostgresStore::MIGRATIONS[0]).await;
    let old_process = connect(&database.url).await;
    for call in OLD_CALLS {
        old_process.batch_execute(call).await.unwrap();
    }
    database.store().await;
    for call in OLD_CALLS {
        assert!(old_process.batch_execute(call).await.is_err(), "{call}");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_role_without_ddl_rights_moves_the_rows_after_the_owner_has_migrated() {
    let database = large_format_1().await;
    let role = unique_name();
    let grant = format!(
        "GRANT USAGE ON SCHEMA tower_webhook TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tower_webhook TO {role};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA tower_webhook TO {role}"
    );
    let name = &database.name;
    database
        .execute(&format!("CREATE ROLE {role}; {grant}"))
        .await;
    let owner = connect(&database.url).await;
    database
        .execute(&format!("ALTER DATABASE {name} SET role = {role}"))
        .await;

    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(
        error.to_string().contains("cannot create or migrate"),
        "{error}"
    );

    owner
        .batch_execute(&PostgresStore::MIGRATIONS[1..].concat())
        .await
        .unwrap();
    check::inbox_and_receipts(database.store().await).await;

    let revoke = format!("REVOKE USAGE ON tower_webhook.numbers FROM {role}");
    owner.batch_execute(&revoke).await.unwrap();
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(
        error.to_string().contains("USAGE on tower_webhook.numbers"),
        "{error}"
    );
    owner
        .batch_execute(&format!("DROP OWNED BY {role}; DROP ROLE {role}"))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_publication_and_a_view_of_the_applications_stop_neither_migration_nor_pruning() {
    let database = large_format_1().await;
    database
        .execute(
            "CREATE PUBLICATION changes FOR ALL TABLES;
             CREATE VIEW dashboard AS SELECT count(*) FROM tower_webhook.deliveries",
        )
        .await;
    let store = database.store().await;
    check::inbox_and_receipts(store.clone()).await;

    database
        .execute("UPDATE tower_webhook.clock SET trusted_at = now() - interval '30 minutes'")
        .await;
    assert_eq!(store.expire("frozen", Duration::ZERO, 5).await.unwrap(), 5);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_delivery_that_an_old_snapshot_of_the_migrator_misses_is_kept() {
    let database = Database::new().await;
    database.execute(PostgresStore::MIGRATIONS[0]).await;
    let migrator = connect(&database.url).await;
    migrator
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await
        .unwrap();
    database
        .execute(
            "SELECT tower_webhook.accept(
                 ARRAY['0123456789abcdef'::bytea], '{NULL}', '{NULL}', '{test}', '{id}', '{push}',
                 '{NULL}', '{NULL}', '{NULL}', '{NULL}', '{label}', '{1}', '{x}', '{true}')",
        )
        .await;
    migrator
        .batch_execute(&PostgresStore::MIGRATIONS[1..].concat())
        .await
        .unwrap();
    migrator.batch_execute("COMMIT").await.unwrap();

    let inbox = Inbox::new("test", database.store().await);
    assert_eq!(count(&inbox, State::Received).await, 1);
}
