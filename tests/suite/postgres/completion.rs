//! Handlers that complete their delivery in a transaction of their own.

use std::time::SystemTime;

use deadpool_postgres::Pool;
use futures_util::future::join_all;
use tokio_postgres::{Client, IsolationLevel};
use tower_webhook::inbox::OrderBy;

use super::pool;
use crate::support::*;

/// Records a delivery's number in `effects`, in the transaction that completes it.
///
/// Every fifth delivery rolls back on its first attempt, and presents that attempt's stale ticket
/// on its second.
async fn record_effect(pool: Pool, seen: Seen, delivery: Delivery) -> Result<(), BoxError> {
    let number: i64 = delivery.id().trim_start_matches("id-").parse()?;
    let mut ticket = delivery.ticket()?;
    if delivery.attempt() == 2 {
        let history = seen.all();
        let first = history.iter().find(|first| first.id() == delivery.id());
        ticket = first.unwrap().ticket()?;
    }

    let mut connection = pool.get().await?;
    let transaction = connection
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead)
        .start()
        .await?;
    transaction
        .execute("INSERT INTO effects (number) VALUES ($1)", &[&number])
        .await?;
    PostgresStore::complete_in(&transaction, ticket).await?;
    if number % 5 == 0 && delivery.attempt() == 1 {
        return Err("rolled back".into());
    }
    transaction.commit().await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn ordering_keys_hold_across_stores_and_transactions_with_tokio_postgres_are_fenced() {
    const OUT_OF_ORDER: &str = "
        SELECT count(*) FROM effects a JOIN effects b
        ON a.number % 4 = b.number % 4 AND a.position < b.position AND a.number >= b.number";

    let database = Database::new().await;
    database
        .execute("CREATE TABLE effects (position bigserial, number bigint)")
        .await;
    let pool = pool(&database, 8);
    let seen = Seen::default();
    let history = seen.clone();
    let handlers =
        seen.handlers(move |delivery| record_effect(pool.clone(), history.clone(), delivery));

    let mut inboxes = Vec::new();
    let mut workers = Vec::new();
    for _ in 0..3 {
        let inbox = Inbox::new("test", database.store().await).order_by(OrderBy::repository());
        workers.push(start(inbox.worker(handlers.clone()).backoff(ms(0), ms(0))));
        inboxes.push(inbox);
    }
    for number in 0..120 {
        let delivery = push_to(number, number % 4).delivery();
        inboxes[number % 3].accept(&delivery).await.unwrap();
    }
    eventually(async || count(&inboxes[0], State::Completed).await == 120).await;
    join_all(workers.into_iter().map(Running::stop)).await;

    assert_eq!(database.number("SELECT count(*) FROM effects").await, 120);
    assert_eq!(database.number(OUT_OF_ORDER).await, 0);
    assert_eq!(seen.count(), 120 + 2 * 24, "every fifth runs three times");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn completing_with_a_stale_ticket_reports_a_takeover() {
    let database = Database::new().await;
    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();
    let seen = Seen::default();
    inbox.worker(seen.succeeding()).drain().await.unwrap();

    let mut client = connect(&database.url).await;
    let transaction = client.transaction().await.unwrap();
    let ticket = seen.all()[0].ticket().unwrap();
    let completed = PostgresStore::complete_in(&transaction, ticket).await;
    let error = completed.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::TakenOver);
    assert!(find_source::<tokio_postgres::Error>(&error).is_some());
}

/// Returns an ordered inbox with the deliveries 0 and 1 of one repository, beside a table `effects`.
async fn inbox_with_two(database: &Database) -> Inbox {
    database.execute("CREATE TABLE effects (id text)").await;
    let inbox = Inbox::new("test", database.store().await).order_by(OrderBy::repository());
    for number in [0, 1] {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    inbox
}

/// Writes an effect in a new transaction, and leaves that open.
async fn begin(url: &str, isolation: &str, delivery: &Delivery) -> Client {
    let client = connect(url).await;
    let id = delivery.id();
    let begin = format!("BEGIN ISOLATION LEVEL {isolation}; INSERT INTO effects VALUES ('{id}')");
    client.batch_execute(&begin).await.unwrap();
    client
}

async fn complete(client: &Client, delivery: &Delivery) -> Result<(), BoxError> {
    let ticket = delivery.ticket()?;
    client
        .execute(PostgresStore::COMPLETE, &[&ticket.entry, &ticket.token])
        .await?;
    Ok(())
}

/// Waits until the running job's lease has been renewed so often that the first one is over.
async fn outlast_the_lease(url: &str) {
    const LEASE: &str = "SELECT scheduled_at, due_at FROM tower_webhook.jobs WHERE token <> 0";
    let client = connect(url).await;
    let first_end: SystemTime = client.query_one(LEASE, &[]).await.unwrap().get("due_at");
    loop {
        let lease = client.query_one(LEASE, &[]).await.unwrap();
        if lease.get::<_, SystemTime>("scheduled_at") > first_end {
            return;
        }
        sleep(ms(50)).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_transaction_that_is_left_open_delays_only_its_job_and_can_never_commit() {
    for (isolation, succeeds) in [("READ COMMITTED", true), ("REPEATABLE READ", false)] {
        let database = Database::new().await;
        let inbox = inbox_with_two(&database).await;
        let leaked = Arc::new(Mutex::new(None));
        let seen = Seen::default();
        let handlers = seen.handlers({
            let url = database.url.clone();
            let leaked = leaked.clone();
            move |delivery| {
                let url = url.clone();
                let leaked = leaked.clone();
                async move {
                    let client = begin(&url, isolation, &delivery).await;
                    complete(&client, &delivery).await?;
                    if delivery.id() != "id-0" || delivery.attempt() > 1 {
                        return Ok(client.batch_execute("COMMIT").await?);
                    }
                    *leaked.lock().unwrap() = Some(client);
                    if succeeds {
                        Ok(())
                    } else {
                        Err("failed".into())
                    }
                }
            }
        });
        let worker = start(inbox.worker(handlers).concurrency(1).backoff(ms(0), ms(0)));
        eventually(async || leaked.lock().unwrap().is_some()).await;

        inbox.accept(&push_to(2, 2).delivery()).await.unwrap();
        inbox.accept(&push(3).delivery()).await.unwrap();
        eventually(async || count(&inbox, State::Completed).await == 4).await;
        worker.stop().await;
        if succeeds {
            assert_eq!(seen.ids(), ["id-0", "id-2", "id-0", "id-1", "id-3"]);
        }

        let client = leaked.lock().unwrap().take().unwrap();
        let refused = client.batch_execute("COMMIT").await.unwrap_err();
        assert_eq!(refused.code().unwrap().code(), "TW001", "{isolation}");
        assert_eq!(database.number("SELECT count(*) FROM effects").await, 4);
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_commit_soon_after_the_handler_has_returned_counts() {
    let database = Database::new().await;
    let inbox = inbox_with_two(&database).await;
    let url = database.url.clone();
    let seen = Seen::default();
    let handlers = seen.handlers(move |delivery| {
        let url = url.clone();
        async move {
            let client = begin(&url, "READ COMMITTED", &delivery).await;
            complete(&client, &delivery).await?;
            tokio::spawn(async move {
                client
                    .batch_execute("SELECT pg_sleep(0.2); COMMIT")
                    .await
                    .unwrap();
            });
            Ok(())
        }
    });
    inbox.worker(handlers).drain().await.unwrap();
    assert_eq!(seen.ids(), ["id-0", "id-1"]);
    assert_eq!(database.number("SELECT count(*) FROM effects").await, 2);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_transaction_at_any_isolation_level_can_span_renewals() {
    let run = async |isolation| {
        let database = Database::new().await;
        let inbox = inbox_with_two(&database).await;
        let url = database.url.clone();
        let seen = Seen::default();
        let handlers = seen.handlers(move |delivery| {
            let url = url.clone();
            async move {
                let client = begin(&url, isolation, &delivery).await;
                if delivery.id() == "id-0" {
                    outlast_the_lease(&url).await;
                }
                complete(&client, &delivery).await?;
                if delivery.id() == "id-1" {
                    outlast_the_lease(&url).await;
                }
                Ok(client.batch_execute("COMMIT").await?)
            }
        });
        let worker = inbox.worker(handlers).lease(ms(3000));
        assert_eq!(worker.drain().await.unwrap().completed, 2, "{isolation}");
        assert_eq!(seen.ids(), ["id-0", "id-1"], "{isolation}");
        assert_eq!(database.number("SELECT count(*) FROM effects").await, 2);
    };
    join_all(["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"].map(run)).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_rollback_after_the_first_lease_starts_nothing_beside_the_handler() {
    let database = Database::new().await;
    let inbox = inbox_with_two(&database).await;
    let url = database.url.clone();
    let seen = Seen::default();
    let started_meanwhile = Arc::new(AtomicUsize::new(usize::MAX));
    let handlers = seen.handlers({
        let seen = seen.clone();
        let inbox = inbox.clone();
        let started_meanwhile = started_meanwhile.clone();
        move |delivery| {
            let url = url.clone();
            let second_worker = inbox.worker(seen.succeeding());
            let started_meanwhile = started_meanwhile.clone();
            async move {
                if delivery.id() == "id-0" {
                    let client = begin(&url, "READ COMMITTED", &delivery).await;
                    complete(&client, &delivery).await?;
                    outlast_the_lease(&url).await;
                    client.batch_execute("ROLLBACK").await?;
                    let drained = second_worker.drain().await?;
                    started_meanwhile.store(drained.completed as usize, SeqCst);
                }
                Ok(())
            }
        }
    });
    inbox
        .worker(handlers)
        .lease(ms(3000))
        .drain()
        .await
        .unwrap();
    assert_eq!(started_meanwhile.load(SeqCst), 0);
    assert_eq!(seen.ids(), ["id-0", "id-1"]);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_job_that_another_session_has_locked_holds_up_no_other() {
    let database = Database::new().await;
    let inbox = inbox_with_two(&database).await;
    let locker = Arc::new(connect(&database.url).await);
    let seen = Seen::default();
    let handlers = seen.handlers({
        let locker = locker.clone();
        move |delivery| {
            let locker = locker.clone();
            async move {
                if delivery.id() == "id-0" {
                    let lock = "BEGIN; SELECT FROM tower_webhook.jobs WHERE token <> 0 FOR UPDATE";
                    locker.batch_execute(lock).await?;
                }
                Ok(())
            }
        }
    });
    let worker = start(inbox.worker(handlers).concurrency(1));
    eventually(async || seen.count() == 1).await;
    inbox.accept(&push_to(2, 2).delivery()).await.unwrap();
    eventually(async || count(&inbox, State::Completed).await == 1).await;

    locker.batch_execute("ROLLBACK").await.unwrap();
    eventually(async || count(&inbox, State::Completed).await == 3).await;
    worker.stop().await;
    assert_eq!(seen.ids(), ["id-0", "id-2", "id-1"]);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_session_that_turns_triggers_off_is_fenced_too() {
    let database = Database::new().await;
    let inbox = inbox_with_two(&database).await;
    let client = Arc::new(connect(&database.url).await);
    client
        .batch_execute("SET session_replication_role = replica; BEGIN")
        .await
        .unwrap();
    let handlers = Seen::default().handlers({
        let client = client.clone();
        move |delivery| {
            let client = client.clone();
            async move {
                complete(&client, &delivery).await?;
                Err("failed".into())
            }
        }
    });
    inbox.worker(handlers).drain().await.unwrap();
    let refused = client.batch_execute("COMMIT").await.unwrap_err();
    assert_eq!(refused.code().unwrap().code(), "TW001");
}
