//! The store on a pool that the application uses too.

use super::{pool, store_on};
use crate::support::*;

const COMMITTED: &str = "SELECT count(*) FROM tower_webhook.history";

/// A transaction that is left open, and one that has failed.
const LEFT_BEHIND: [&str; 2] = ["BEGIN", "BEGIN; SELECT 1 / 0"];

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_transaction_left_on_a_connection_swallows_no_delivery() {
    let database = Database::new().await;
    let pool = pool(&database, 1);
    let inbox = Inbox::new("test", store_on(pool.clone()).await);
    for (number, statements) in LEFT_BEHIND.into_iter().enumerate() {
        let _ = pool.get().await.unwrap().batch_execute(statements).await;
        inbox.accept(&push(number).delivery()).await.unwrap();
        assert_eq!(database.number(COMMITTED).await, number as i64 + 1);
    }
}

#[cfg(feature = "sqlx-0_8")]
mod on_sqlx {
    use sqlx::Executor;
    use sqlx::postgres::PgPoolOptions;

    use super::*;

    #[tokio::test]
    #[ignore = "needs servers; run scripts/test"]
    async fn a_transaction_left_on_a_connection_swallows_no_delivery() {
        for server in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL"] {
            let database = Database::on(server).await;
            let options = PgPoolOptions::new().max_connections(1);
            let pool = options.connect(&database.url).await.unwrap();
            let store = PostgresStore::from_sqlx(pool.clone()).await.unwrap();
            let inbox = Inbox::new("test", store);
            for (number, statements) in LEFT_BEHIND.into_iter().enumerate() {
                let _ = pool.execute(statements).await;
                inbox.accept(&push(number).delivery()).await.unwrap();
                assert_eq!(database.number(COMMITTED).await, number as i64 + 1);
            }
        }
    }

    #[tokio::test]
    #[ignore = "needs servers; run scripts/test"]
    async fn deliveries_are_accepted_and_handled_while_the_application_holds_the_whole_pool() {
        let database = Database::new().await;
        let options = PgPoolOptions::new().max_connections(1);
        let pool = options.connect(&database.url).await.unwrap();
        let inbox = Inbox::new(
            "test",
            PostgresStore::from_sqlx(pool.clone()).await.unwrap(),
        );

        let _held = pool.begin().await.unwrap();
        inbox.accept(&push(1).delivery()).await.unwrap();
        let drained = inbox.worker(Seen::default().succeeding()).drain().await;
        assert_eq!(drained.unwrap().completed, 1);
    }

    #[tokio::test]
    #[ignore = "needs servers; run scripts/test"]
    async fn a_stuck_call_is_ended_although_the_pool_has_changed_its_role() {
        const STALL_ONCE: &str = "
            CREATE SEQUENCE calls;
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
                IF nextval('calls') = 1 THEN PERFORM pg_sleep(3600); END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER stall BEFORE INSERT ON tower_webhook.payloads
            FOR EACH ROW EXECUTE FUNCTION stall()";

        let database = Database::new().await;
        database.store().await;
        database.execute(STALL_ONCE).await;
        // A role that every server has, and that may not terminate the backends of the test's user.
        database
            .execute(
                "GRANT USAGE ON SCHEMA tower_webhook TO pg_monitor;
                 GRANT ALL ON ALL TABLES IN SCHEMA tower_webhook TO pg_monitor;
                 GRANT ALL ON ALL SEQUENCES IN SCHEMA tower_webhook TO pg_monitor",
            )
            .await;
        let options = PgPoolOptions::new().after_connect(|connection, _| {
            Box::pin(async move { connection.execute("SET ROLE pg_monitor").await.map(drop) })
        });
        let pool = options.connect(&database.url).await.unwrap();
        let inbox = Inbox::new("test", PostgresStore::from_sqlx(pool).await.unwrap());

        inbox.accept(&push(1).delivery()).await.unwrap();
        assert_eq!(database.number(COMMITTED).await, 1);
    }
}
