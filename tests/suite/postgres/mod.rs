//! The PostgreSQL store.

mod completion;
mod damage;
mod migration;
mod plans;
mod schema;
mod shared_pool;

use deadpool_postgres::{Manager, Pool};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;

use crate::postgres_faults::driver::on_each_driver;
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

#[test]
#[ignore = "needs servers; run scripts/test"]
fn it_conforms_on_every_driver() {
    on_each_driver(async |driver| {
        let database = Database::new().await;
        let store = driver.store(&database.url).await;
        assert_conforms(store.clone()).await;

        let pool = pool(&database, 4);
        let complete = async |ticket| -> Result<(), BoxError> {
            let mut client = pool.get().await?;
            let transaction = tokio_postgres::Client::transaction(&mut client).await?;
            PostgresStore::complete_in(&transaction, ticket).await?;
            Ok(transaction.commit().await?)
        };
        testing::conformance::completion(store, complete).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn every_driver_works_in_a_serializable_database() {
    on_each_driver(async |driver| {
        let database = serializable_database().await;
        let store = driver.store(&database.url).await;
        let inbox = Inbox::new("test", store.clone()).order_by(OrderBy::repository());
        let accept =
            async |number: usize| inbox.accept(&push(number % 20).delivery()).await.unwrap();
        join_all((0..100).map(accept)).await;

        // A call that fails must not leave its connection in a failed transaction.
        database
            .execute("DROP FUNCTION tower_webhook.receivers")
            .await;
        assert!(store.receivers().await.is_err());
        let drained = inbox.worker(Seen::default().succeeding()).drain().await;
        assert_eq!(drained.unwrap().completed, 20);
    });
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

#[test]
#[ignore = "needs servers; run scripts/test"]
fn notify_wakes_a_worker_elsewhere_and_polling_stands_in_behind_pgbouncer() {
    const LISTENERS: &str = "
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'";

    let wakes = async |database: &Database, receiving, working, poll_interval| {
        let receiving = Inbox::new("test", receiving);
        let working = Inbox::new("test", working);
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
    };
    on_each_driver(async |driver| {
        let database = Database::new().await;
        let working = driver.store(&database.url).await;
        wakes(&database, database.store().await, working, HOUR).await;

        let pooled = Database::on("TEST_PGBOUNCER_URL").await;
        let working = driver.store(&pooled.url).await;
        wakes(&pooled, pooled.store().await, working, ms(250)).await;
    });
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
