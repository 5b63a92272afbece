//! Claims cost the same whatever the planner believes about the queue.

use futures_util::future::join_all;

use super::{pool, store_on};
use crate::support::*;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_claim_takes_exactly_its_limit_under_stale_statistics() {
    let database = Database::new().await;
    let inbox = Inbox::new("test", database.store().await);
    let accept = async |number| inbox.accept(&push(number).delivery()).await.unwrap();
    accept(0).await;
    database
        .execute("ALTER TABLE tower_webhook.jobs SET (autovacuum_enabled = false); ANALYZE")
        .await;
    join_all((1..300).map(accept)).await;

    let seen = Seen::default();
    let hanging = seen.handlers(|_| std::future::pending());
    let worker = start(inbox.worker(hanging).concurrency(1).shutdown_grace(ms(0)));
    eventually(async || seen.count() > 0).await;
    assert_eq!(count(&inbox, State::Processing).await, 1);
    assert_eq!(seen.ids(), ["id-0"]);
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_claim_by_topic_does_not_read_the_backlog_under_stale_statistics() {
    const INDEX_LOOKUPS: &str = "
        SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'jobs_event_due'";
    const INDEX_ROWS_READ: &str = "
        SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes WHERE relname = 'jobs'";

    // The deliveries are not due for a day, so there is nothing to claim.
    let fill = |deliveries: u32| {
        format!(
            "INSERT INTO tower_webhook.jobs
                 (number, key, subscriber, event, size, queued_at, scheduled_at, due_at)
             SELECT i, '', 1, 'customer.subscription.updated', 1, now(), now(),
                    now() + interval '1 day' + i * interval '1 ms'
             FROM generate_series(1, {deliveries}) i"
        )
    };

    // The statistics describe a drained queue, which has since outgrown its old size. A planner
    // that may sort then prefers to read all of the smaller index, by due time.
    let database = Database::new().await;
    for statement in [
        &PostgresStore::MIGRATIONS.concat(),
        "INSERT INTO tower_webhook.subscribers (receiver) VALUES ('test')",
        "ALTER TABLE tower_webhook.jobs SET (autovacuum_enabled = false)",
        &fill(30_000),
        "DELETE FROM tower_webhook.jobs",
        "VACUUM ANALYZE tower_webhook.jobs",
        &fill(35_000),
    ] {
        database.execute(statement).await;
    }

    let pool = pool(&database, 1);
    let inbox = Inbox::new("test", store_on(pool.clone()).await);
    let worker = inbox.worker(Seen::default().succeeding());
    worker.events(["customer"]).drain().await.unwrap();

    // A connection reports its statistics when it closes, if not before.
    pool.close();
    eventually(async || database.number(INDEX_LOOKUPS).await > 0).await;
    let rows_read = database.number(INDEX_ROWS_READ).await;
    assert!(rows_read < 100, "the claim read {rows_read} rows");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn pages_of_many_dead_letters_read_the_history_once() {
    const FILL: &str = "
        SET search_path = tower_webhook;
        INSERT INTO subscribers (receiver) VALUES ('test');
        INSERT INTO history (number, received_at, size, key, receiver, id, event, secret_label)
        SELECT i, now() + i * interval '1 ms', 1, '0123456789abcdef', 'test', i, 'push', ''
        FROM generate_series(1, 40000) i;
        INSERT INTO outcomes SELECT i, now(), 1, 1, 'completed' FROM generate_series(1, 30000) i;
        INSERT INTO jobs (number, size, queued_at, scheduled_at, subscriber, state, key, event)
        SELECT i, 1, now(), now(), 1, 'dead', '', 'push' FROM generate_series(30001, 40000) i";
    const ROWS_READ: &str = "
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'history'";

    let database = Database::new().await;
    let pool = pool(&database, 1);
    let inbox = Inbox::new("test", store_on(pool.clone()).await);
    database.execute(FILL).await;

    let mut filter = Filter::new().state(State::Dead).limit(1000);
    let mut numbers = Vec::new();
    loop {
        let page = inbox.list(&filter).await.unwrap();
        let Some(last) = page.last() else { break };
        filter = filter.after(last);
        numbers.extend(page.iter().map(|entry| entry.number));
    }
    assert_eq!(numbers, Vec::from_iter(30_001..=40_000));

    pool.close();
    eventually(async || database.number(ROWS_READ).await >= 20_000).await;
    let rows_read = database.number(ROWS_READ).await;
    assert!(rows_read < 25_000, "the pages read {rows_read} rows");
}
