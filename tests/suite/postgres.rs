use futures_util::future::join_all;
use tower_webhook::inbox::OrderBy;

use crate::support::*;

async fn conforms(store: PostgresStore) {
    testing::conformance::receipts(store.clone()).await;
    testing::conformance::inbox(store.clone()).await;
    crate::replicas::completions_survive_a_change_of_mode(store).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms() {
    conforms(Database::new().await.store().await).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_behind_pgbouncer() {
    conforms(Database::on("TEST_PGBOUNCER_URL").await.store().await).await;
}

struct OwnPool(deadpool_postgres::Pool);

impl PostgresPool for OwnPool {
    type Connection = deadpool_postgres::Object;

    async fn get(&self) -> Result<Self::Connection, BoxError> {
        Ok(self.0.get().await?)
    }

    fn client(connection: &Self::Connection) -> &tokio_postgres::Client {
        connection
    }
}

fn pool(database: &Database, size: usize) -> deadpool_postgres::Pool {
    deadpool_postgres::Pool::builder(deadpool_postgres::Manager::new(
        database.url.parse().unwrap(),
        tokio_postgres::NoTls,
    ))
    .max_size(size)
    .build()
    .unwrap()
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_on_a_users_pool_in_a_serializable_database_that_the_user_migrated() {
    let database = Database::new().await;
    database
        .execute(&format!(
            "ALTER DATABASE {} SET default_transaction_isolation = serializable",
            database.name
        ))
        .await;
    database.execute(&PostgresStore::MIGRATIONS.concat()).await;
    conforms(
        PostgresStore::from_pool(OwnPool(pool(&database, 8)), None)
            .await
            .unwrap(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_dropped_call_leaves_no_transaction_open_in_the_pool() {
    let database = Database::new().await;
    database
        .execute(&format!(
            "ALTER DATABASE {} SET default_transaction_isolation = serializable",
            database.name
        ))
        .await;
    let pool = pool(&database, 1);
    let store = PostgresStore::from_pool(OwnPool(pool.clone()), None)
        .await
        .unwrap();
    for polls in 1..12 {
        let mut claim = ReceiptStore::claim(
            &store,
            Receipt {
                key: Digest([polls; 16]),
                fingerprint: None,
            },
            Terms::default(),
        );
        for _ in 0..polls {
            if std::future::poll_fn(|cx| claim.as_mut().poll(cx).is_ready().into()).await {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(claim);
        let isolation: String = pool
            .get()
            .await
            .unwrap()
            .query_one("SHOW transaction_isolation", &[])
            .await
            .unwrap()
            .get(0);
        assert_eq!(
            isolation, "serializable",
            "still inside the store's transaction"
        );
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn eight_replicas_migrate_beside_the_applications_migrations_and_refuse_a_newer_schema() {
    for database in [
        Database::new().await,
        Database::on("TEST_PGBOUNCER_URL").await,
    ] {
        let own = database.execute(
            "CREATE TABLE _sqlx_migrations (version bigint); CREATE TABLE deliveries (id text); SELECT pg_sleep(0.1)",
        );
        tokio::join!(own, join_all((0..8).map(|_| database.store())));
        database
            .execute("INSERT INTO tower_webhook.versions VALUES (99)")
            .await;
        assert!(
            PostgresStore::connect(&database.url)
                .await
                .unwrap_err()
                .to_string()
                .contains("version 99, newer")
        );
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_claim_takes_exactly_its_limit_under_stale_statistics() {
    let database = Database::new().await;
    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(0).delivery()).await.unwrap();
    database
        .execute("ALTER TABLE tower_webhook.queue SET (autovacuum_enabled = false); ANALYZE")
        .await;
    join_all((1..300).map(async |number| inbox.accept(&push(number).delivery()).await.unwrap()))
        .await;
    let seen = Seen::default();
    let worker = start(
        inbox
            .worker(seen.handlers(|_| std::future::pending()))
            .concurrency(1)
            .shutdown_grace(ms(0)),
    );
    eventually(async || seen.count() > 0).await;
    assert_eq!(
        (count(&inbox, State::Processing).await, seen.ids()),
        (1, vec!["id-0".to_owned()])
    );
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn notify_wakes_a_worker_elsewhere_and_polling_stands_in_behind_pgbouncer() {
    for (database, poll) in [
        (Database::new().await, HOUR),
        (Database::on("TEST_PGBOUNCER_URL").await, ms(250)),
    ] {
        let (receiver, seen) = (Inbox::new("test", database.store().await), Seen::default());
        let worker = start(
            Inbox::new("test", database.store().await)
                .worker(seen.succeeding())
                .poll_interval(poll),
        );
        let listeners = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'";
        eventually(async || poll != HOUR || database.number(listeners).await == 1).await;
        for number in 1..=3 {
            receiver.accept(&push(number).delivery()).await.unwrap();
            eventually(async || seen.count() == number).await;
        }
        worker.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn ordering_keys_hold_across_stores_and_transactions_with_tokio_postgres_are_fenced() {
    let database = Database::new().await;
    let inboxes =
        join_all((0..3).map(async |_| {
            Inbox::new("test", database.store().await).order_by(OrderBy::repository())
        }))
        .await;
    database
        .execute("CREATE TABLE effects (position bigserial, number bigint)")
        .await;
    let (pool, seen) = (pool(&database, 8), Seen::default());
    let history = seen.clone();
    let handlers = seen.handlers(move |delivery| {
        let (pool, number) = (pool.clone(), delivery.id()[3..].parse::<i64>().unwrap());
        // Every fifth fails once, and then tries its stale ticket.
        let ticket = if delivery.attempt() == 2 {
            history
                .all()
                .into_iter()
                .find(|first| first.id() == delivery.id())
                .unwrap()
        } else {
            delivery.clone()
        }
        .ticket()
        .unwrap();
        async move {
            let mut connection = pool.get().await?;
            let transaction = connection
                .build_transaction()
                .isolation_level(tokio_postgres::IsolationLevel::RepeatableRead)
                .start()
                .await?;
            transaction
                .execute("INSERT INTO effects (number) VALUES ($1)", &[&number])
                .await?;
            PostgresStore::complete_in(&transaction, ticket).await?;
            if number % 5 == 0 && delivery.attempt() == 1 {
                Err("rolled back".into())
            } else {
                Ok(transaction.commit().await?)
            }
        }
    });
    let workers: Vec<_> = inboxes
        .iter()
        .map(|inbox| start(inbox.worker(handlers.clone()).backoff(ms(0), ms(0))))
        .collect();
    for number in 0..120 {
        inboxes[number % 3]
            .accept(&push_to(number, number % 4).delivery())
            .await
            .unwrap();
    }
    eventually(async || count(&inboxes[0], State::Completed).await == 120).await;
    join_all(workers.into_iter().map(Running::stop)).await;
    let out_of_order = "SELECT count(*) FROM effects a JOIN effects b ON a.number % 4 = b.number % 4 AND a.position < b.position AND a.number >= b.number";
    assert_eq!(
        (
            database.number("SELECT count(*) FROM effects").await,
            database.number(out_of_order).await,
            seen.count()
        ),
        (120, 0, 120 + 2 * 24)
    );
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn inline_receipts_are_forgotten_after_their_retention() {
    let database = Database::new().await;
    let dedupe = dedupe::DedupeLayer::new("test", database.store().await)
        .retention(Duration::ZERO)
        .lease(ms(100));
    let (service, mut sent) = (
        github()
            .dedupe_with(dedupe)
            .build()
            .unwrap()
            .layer(Seen::default()),
        0,
    );
    eventually(async || {
        join_all(
            (sent..sent + 20)
                .map(|number| answer(service.clone(), push(number).signed(&secrets()))),
        )
        .await;
        sent += 20;
        database
            .number("SELECT count(*) FROM tower_webhook.receipts")
            .await
            < sent as i64 / 2
    })
    .await;
}
