//! Which databases the store takes, and what it changes in them when it opens.

use futures_util::future::join_all;

use crate::postgres_faults::driver::on_each_driver;
use crate::support::*;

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

#[test]
#[ignore = "needs servers; run scripts/test"]
fn replicas_on_every_driver_create_the_schema_together() {
    on_each_driver(async |driver| {
        let database = Database::new().await;
        join_all((0..4).map(|_| driver.store(&database.url))).await;
        let versions = database.number("SELECT count(*) FROM tower_webhook.logic_versions");
        assert_eq!(versions.await, 1);
    });
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_newer_format_opens_if_it_says_so_and_otherwise_names_the_release() {
    let database = Database::new().await;
    database.store().await;
    database
        .execute(
            "INSERT INTO tower_webhook.versions VALUES (3);
             INSERT INTO tower_webhook.compatibility VALUES (3, 2, '0.2.0')",
        )
        .await;
    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();

    database
        .execute(
            "UPDATE tower_webhook.compatibility SET oldest_format = 3, oldest_release = '9.1.0'",
        )
        .await;
    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::NewerSchema);
    assert!(error.to_string().contains("9.1.0 or later"), "{error}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn older_functions_are_replaced_and_newer_ones_are_kept() {
    const MARK: &str = "ALTER FUNCTION tower_webhook.claim SET work_mem = '5MB'";
    const MARKED: &str = "SELECT count(*) FROM pg_proc WHERE 'work_mem=5MB' = ANY (proconfig)";

    let database = Database::new().await;
    let running = Inbox::new("test", database.store().await);
    for (number, (version, is_kept)) in [(0, false), (99, true)].into_iter().enumerate() {
        running.accept(&push(number).delivery()).await.unwrap();
        let set_version = format!("UPDATE tower_webhook.logic_versions SET version = {version}");
        database
            .execute("DELETE FROM tower_webhook.logic_versions WHERE version = 0")
            .await;
        database.execute(&set_version).await;
        database.execute(MARK).await;

        database.store().await;
        assert_eq!(database.number(MARKED).await, i64::from(is_kept));
        let drained = running.worker(Seen::default().succeeding()).drain().await;
        assert_eq!(drained.unwrap().completed, 1);
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_encoding_that_cannot_hold_every_name_is_refused_at_start_up() {
    let database = Database::new().await;
    let server = connect(&server("TEST_POSTGRES_URL")).await;
    let name = &database.name;
    server
        .batch_execute(&format!("DROP DATABASE {name}"))
        .await
        .unwrap();
    let create = format!("CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    server.batch_execute(&create).await.unwrap();

    let error = PostgresStore::connect(&database.url).await.unwrap_err();
    assert!(error.to_string().contains("encoding is LATIN1"), "{error}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn looking_at_a_database_neither_creates_nor_migrates_the_schema() {
    let database = Database::new().await;
    let error = PostgresStore::connect_existing(&database.url)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("has ever used"), "{error}");

    database.execute(PostgresStore::MIGRATIONS[0]).await;
    let error = PostgresStore::connect_existing(&database.url)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("at version 1"), "{error}");
    assert_eq!(
        database
            .number("SELECT max(version) FROM tower_webhook.versions")
            .await,
        1
    );

    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();
    let name = &database.name;
    let read_only = format!("ALTER DATABASE {name} SET default_transaction_read_only = on");
    database.execute(&read_only).await;
    let store = PostgresStore::connect_existing(&database.url)
        .await
        .unwrap();
    let looking = Inbox::new("test", store);
    assert_eq!(count(&looking, State::Received).await, 1);
    assert!(
        looking
            .show(&entries(&looking).await[0])
            .await
            .unwrap()
            .is_some()
    );
}
