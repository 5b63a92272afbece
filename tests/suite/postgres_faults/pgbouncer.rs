//! Behind PgBouncer in transaction mode, other applications get the store's server connections.

use tower_webhook::inbox::OrderBy;

use super::driver::on_each_driver;
use crate::support::*;

const SERVER_CONNECTIONS: &str = "
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'";

/// What a session has kept from earlier transactions. PgBouncer itself sets the named settings for
/// each client, and each transaction has its own isolation level.
const TRACES: &str = "
    SELECT 'LISTEN ' || pg_listening_channels()
    UNION ALL
    SELECT 'SET ' || name FROM pg_settings
    WHERE source = 'session' AND name NOT IN (
        'application_name', 'client_encoding', 'DateStyle', 'standard_conforming_strings',
        'TimeZone', 'transaction_isolation'
    )
    UNION ALL
    SELECT 'advisory lock ' || objid FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL
    SELECT 'PREPARE ' || statement FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%'";

#[test]
#[ignore = "needs servers; run scripts/test"]
fn no_listen_setting_or_lock_stays_on_a_pooled_connection() {
    on_each_driver(async |driver| {
        let database = Database::on("TEST_PGBOUNCER_URL").await;
        let seen = Seen::default();
        let working = Inbox::new("queued", driver.store(&database.url).await);
        let worker = start(working.worker(seen.succeeding()));

        let store = driver.store(&database.url).await;
        let receiving = Inbox::new("queued", store.clone()).order_by(OrderBy::repository());
        let webhook = github().dedupe("inline", store).build().unwrap();
        let inline = webhook.layer(Seen::default());
        for number in 1..=3 {
            receiving.accept(&push(number).delivery()).await.unwrap();
            let answer = answer(inline.clone(), push(number).signed(&secrets())).await;
            assert_eq!(answer.status, 200, "{answer:?}");
            eventually(async || seen.count() == number).await;
        }

        assert_eq!(traces(&database).await, Vec::<String>::new());
        worker.stop().await;
    });
}

/// Looks at every server connection in the pool, by opening a transaction on each.
async fn traces(database: &Database) -> Vec<String> {
    let mut traces = Vec::new();
    let mut held = Vec::new();
    loop {
        let client = connect(&database.url).await;
        client.batch_execute("BEGIN").await.unwrap();
        for row in client.query_typed(TRACES, &[]).await.unwrap() {
            traces.push(row.get(0));
        }
        let row = client.query_typed_one(SERVER_CONNECTIONS, &[]).await;
        let connections: i64 = row.unwrap().get(0);
        held.push(client);
        if held.len() as i64 >= connections {
            return traces;
        }
    }
}
