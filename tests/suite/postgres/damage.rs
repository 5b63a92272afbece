//! Bad rows and bad clocks harm nothing else.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_delivery_that_the_server_refuses_fails_alone() {
    let database = Database::new().await;
    let inbox = Inbox::new("test", database.store().await);
    database
        .execute("ALTER TABLE tower_webhook.history ADD CHECK (id <> 'id-17')")
        .await;

    let accept = async |number| inbox.accept(&push(number).delivery()).await;
    for (number, result) in join_all((0..60).map(accept)).await.iter().enumerate() {
        assert_eq!(result.is_ok(), number != 17, "{number}: {result:?}");
    }
    assert_eq!(count(&inbox, State::Received).await, 59);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_damaged_payload_alone_becomes_a_dead_letter_and_can_be_discarded() {
    // PostgreSQL lets nobody change a TOAST table, so it passes for a plain one for a moment.
    const LOSE_A_CHUNK: &str = "DO $$
    DECLARE
        toast regclass := reltoastrelid FROM pg_class WHERE oid = 'tower_webhook.payloads'::regclass;
    BEGIN
        UPDATE pg_class SET relkind = 'r' WHERE oid = toast;
        EXECUTE format('DELETE FROM %s WHERE chunk_seq = 1', toast);
        UPDATE pg_class SET relkind = 't' WHERE oid = toast;
    END $$";

    let database = Database::new().await;
    let inbox = Inbox::new("test", database.store().await);
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(50_000)
        .collect();
    let large = event("push", json!({ "noise": noise })).id("large");
    for delivery in [push(0), large, push(1)] {
        inbox.accept(&delivery.delivery()).await.unwrap();
    }
    database.execute(LOSE_A_CHUNK).await;
    // A deleted chunk stays readable until it is vacuumed, which other tests' transactions delay.
    let client = connect(&database.url).await;
    eventually(async || {
        client.batch_execute("VACUUM").await.unwrap();
        let read = "SELECT md5(payload) FROM tower_webhook.payloads";
        client.batch_execute(read).await.is_err()
    })
    .await;

    let drained = inbox
        .worker(Seen::default().succeeding())
        .drain()
        .await
        .unwrap();
    assert_eq!((drained.completed, drained.dead), (2, 1));
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert_eq!(dead[0].summary.id, "large");
    assert_eq!(inbox.discard(&dead).await.unwrap(), 1);
}

/// Moves every stored time by `by`, which to the store is a jump of the clock the other way.
async fn shift_times(database: &Database, by: &str) {
    let shift = format!(
        "SET search_path = tower_webhook;
         UPDATE clock SET trusted_at = trusted_at + '{by}', suspect_since = suspect_since + '{by}';
         UPDATE history SET received_at = received_at + '{by}';
         UPDATE outcomes SET finished_at = finished_at + '{by}';
         UPDATE jobs SET queued_at = queued_at + '{by}', scheduled_at = scheduled_at + '{by}',
                         due_at = due_at + '{by}'"
    );
    database.execute(&shift).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_clock_that_jumps_prunes_nothing_and_strands_nothing() {
    let database = Database::new().await;
    let store = database.store().await;
    let inbox = Inbox::new("test", store.clone());
    let seen = Seen::default();
    let handle = async |number| {
        inbox.accept(&push(number).delivery()).await.unwrap();
        inbox.worker(seen.succeeding()).drain().await.unwrap();
    };
    let expire = async || store.expire("test", 30 * 24 * HOUR, 100).await.unwrap();
    handle(0).await;

    // A year ahead for a moment.
    shift_times(&database, "-1 year").await;
    assert_eq!(expire().await, 0);
    inbox.accept(&push(1).delivery()).await.unwrap();
    shift_times(&database, "1 year").await;
    let worker = start(inbox.worker(seen.succeeding()));
    eventually(async || seen.count() == 2).await;
    worker.stop().await;

    // A year behind for a moment.
    shift_times(&database, "1 year").await;
    handle(2).await;
    assert_eq!(expire().await, 0);
    shift_times(&database, "-1 year").await;
    assert_eq!(expire().await, 0);

    // A jump that lasts is believed after a day.
    shift_times(&database, "-2 years").await;
    assert_eq!(expire().await, 0);
    shift_times(&database, "-24 hours").await;
    assert_eq!(expire().await, 3);
}
