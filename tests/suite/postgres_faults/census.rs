//! Counts each store's connections as the server sees them.

use tokio_postgres::NoTls;

use super::driver::Driver;
use crate::support::*;

/// The most connections that the manual allows a process while the database is well.
pub const USUAL_CONNECTIONS: usize = 9;

/// The most connections that the manual allows a process at any time.
pub fn most_connections(driver: Driver) -> usize {
    if driver == Driver::TokioPostgres {
        17
    } else {
        21
    }
}

/// Each store under test has an application name of its own that starts with `store`.
const BUSIEST_STORE: &str = "
    SELECT coalesce(max(connections), 0) FROM (
        SELECT count(*) AS connections FROM pg_stat_activity
        WHERE application_name LIKE 'store%' GROUP BY application_name
    ) stores";

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Remembers the most connections that any one store has had on a server.
#[derive(Default)]
pub struct Census {
    peak: Arc<AtomicUsize>,
}

impl Census {
    /// Samples this server whenever it is up, until the test ends.
    pub fn watch(&self, postgres: &Postgres) {
        let url = postgres.admin_url();
        let peak = self.peak.clone();
        tokio::spawn(async move {
            loop {
                let _ = sample_until_disconnected(&url, &peak).await;
                sleep(SAMPLE_INTERVAL).await;
            }
        });
    }

    /// Returns the peak since the last call.
    pub fn take_peak(&self) -> usize {
        self.peak.swap(0, SeqCst)
    }
}

/// Waits until no store has more than its usual connections.
pub async fn wait_for_usual_connections(postgres: &Postgres) {
    let client = connect(&postgres.admin_url()).await;
    eventually(async || busiest_store(&client).await.unwrap() <= USUAL_CONNECTIONS).await;
}

async fn sample_until_disconnected(url: &str, peak: &AtomicUsize) -> Result<(), BoxError> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    loop {
        peak.fetch_max(busiest_store(&client).await?, SeqCst);
        sleep(SAMPLE_INTERVAL).await;
    }
}

async fn busiest_store(client: &tokio_postgres::Client) -> Result<usize, BoxError> {
    let row = client.query_typed_one(BUSIEST_STORE, &[]).await?;
    Ok(row.get::<_, i64>(0).try_into()?)
}
