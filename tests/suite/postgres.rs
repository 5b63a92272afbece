//! The PostgreSQL store.

use deadpool_postgres::{Manager, Pool};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_postgres::error::SqlState;
use tokio_postgres::{IsolationLevel, NoTls};
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;

use crate::support::*;

struct AppPool(Pool);

impl PostgresPool for AppPool {
    type Connection = deadpool_postgres::Object;

    async fn get(&self) -> Result<Self::Connection, BoxError> {
        Ok(self.0.get().await?)
    }

    fn client(connection: &Self::Connection) -> &tokio_postgres::Client {
        connection
    }
}

fn pool(database: &Database, size: usize) -> Pool {
    let manager = Manager::new(database.url.parse().unwrap(), NoTls);
    Pool::builder(manager).max_size(size).build().unwrap()
}

async fn store_on(pool: Pool) -> PostgresStore {
    PostgresStore::from_pool(AppPool(pool), None).await.unwrap()
}

async fn serializable_database() -> Database {
    let database = Database::new().await;
    let name = &database.name;
    let alter = format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable");
    database.execute(&alter).await;
    database
}

async fn assert_conforms(store: PostgresStore) {
    testing::conformance::receipts(store.clone()).await;
    testing::conformance::inbox(store.clone()).await;
    completions_survive_a_change_of_mode(store).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms() {
    let database = Database::new().await;
    assert_conforms(database.store().await).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn its_completions_conform() {
    let database = Database::new().await;
    let pool = pool(&database, 4);
    let complete = async |ticket| -> Result<(), BoxError> {
        let mut client = pool.get().await?;
        let transaction = tokio_postgres::Client::transaction(&mut client).await?;
        PostgresStore::complete_in(&transaction, ticket).await?;
        Ok(transaction.commit().await?)
    };
    testing::conformance::completion(database.store().await, complete).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_behind_pgbouncer() {
    let database = Database::on("TEST_PGBOUNCER_URL").await;
    assert_conforms(database.store().await).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_on_a_users_pool_in_a_serializable_database_that_the_user_migrated() {
    let database = serializable_database().await;
    database.execute(&PostgresStore::MIGRATIONS.concat()).await;
    assert_conforms(store_on(pool(&database, 8)).await).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_dropped_call_leaves_no_transaction_open_in_the_pool() {
    let database = serializable_database().await;
    let pool = pool(&database, 1);
    let store = store_on(pool.clone()).await;

    for polls in 1..12 {
        let receipt = Receipt::new(Digest([polls; 16]), None);
        let mut claim = ReceiptStore::claim(&store, receipt, Terms::default());
        for _ in 0..polls {
            if claim.as_mut().now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(claim);

        let connection = pool.get().await.unwrap();
        let row = connection
            .query_one("SHOW transaction_isolation", &[])
            .await;
        let isolation: String = row.unwrap().get(0);
        assert_eq!(isolation, "serializable", "the store's transaction is open");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn eight_replicas_migrate_beside_the_applications_migrations_and_refuse_a_newer_schema() {
    for server in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL"] {
        let database = Database::on(server).await;
        let application = database.execute(
            "CREATE TABLE _sqlx_migrations (version bigint);
             CREATE TABLE deliveries (id text);
             SELECT pg_sleep(0.1)",
        );
        let replicas = join_all((0..8).map(|_| database.store()));
        tokio::join!(application, replicas);

        database
            .execute("INSERT INTO tower_webhook.versions VALUES (99)")
            .await;
        let error = PostgresStore::connect(&database.url).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::NewerSchema);
        assert!(error.to_string().contains("version 99, newer"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn errors_keep_the_drivers_error_through_context_and_batches() {
    let sql_state = |error: &StoreError| {
        let cause = find_source::<tokio_postgres::Error>(error)?;
        cause.code().cloned()
    };
    let database = Database::new().await;

    let missing = database.url.replace(&database.name, "no_such_database");
    let error = PostgresStore::connect(&missing).await.unwrap_err();
    assert_eq!(sql_state(&error), Some(SqlState::INVALID_CATALOG_NAME));
    let text = error.to_string();
    assert!(text.starts_with("cannot use PostgreSQL: "), "{text}");
    assert!(text.contains("no_such_database"), "{text}");

    let store = database.store().await;
    database.execute("DROP SCHEMA tower_webhook CASCADE").await;
    let claims = (0..20).map(|byte| {
        let receipt = Receipt::new(Digest([byte; 16]), None);
        ReceiptStore::claim(&store, receipt, Terms::default())
    });
    for result in join_all(claims).await {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Other);
        assert_eq!(sql_state(&error), Some(SqlState::INVALID_SCHEMA_NAME));
    }
}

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
async fn notify_wakes_a_worker_elsewhere_and_polling_stands_in_behind_pgbouncer() {
    const LISTENERS: &str = "
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'";

    for (server, poll_interval) in [("TEST_POSTGRES_URL", HOUR), ("TEST_PGBOUNCER_URL", ms(250))] {
        let database = Database::on(server).await;
        let receiving = Inbox::new("test", database.store().await);
        let working = Inbox::new("test", database.store().await);
        let seen = Seen::default();
        let worker = start(
            working
                .worker(seen.succeeding())
                .poll_interval(poll_interval),
        );
        if poll_interval == HOUR {
            eventually(async || database.number(LISTENERS).await == 1).await;
        }

        for number in 1..=3 {
            receiving.accept(&push(number).delivery()).await.unwrap();
            eventually(async || seen.count() == number).await;
        }
        worker.stop().await;
    }
}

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

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn inline_receipts_are_forgotten_after_their_retention() {
    let database = Database::new().await;
    let dedupe = DedupeLayer::new("test", database.store().await)
        .retention(Duration::ZERO)
        .lease(ms(100));
    let webhook = github().dedupe_with(dedupe).build().unwrap();
    let service = webhook.layer(Seen::default());

    let mut sent = 0;
    eventually(async || {
        let requests = (sent..sent + 20).map(|number| push(number).signed(&secrets()));
        join_all(requests.map(|request| answer(service.clone(), request))).await;
        sent += 20;
        let kept = database.number("SELECT count(*) FROM tower_webhook.receipts");
        kept.await < sent as i64 / 2
    })
    .await;
}
