//! Runs single statements on any pool.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join3;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, Row};

use super::migrate::migrate;
use super::pool::PostgresPool;
use crate::error::BoxError;
use crate::store::StoreError;

/// How many times a statement is retried after a deadlock or a serialization failure.
const CONFLICT_RETRIES: u32 = 3;

/// The schema's functions rely on each statement seeing what was committed before it started.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const BEGIN_WITHOUT_SORTS: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_sort = off; SET LOCAL jit = off";

/// Parameters with their types. Given those, a statement needs no preparing, so it takes one round
/// trip and leaves no state for PgBouncer to lose.
pub(super) type Params<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub(super) struct Database {
    pool: Arc<dyn AnyPool>,
    /// What opens a transaction around each statement, or `None` if the server's defaults will do.
    begin: Option<&'static str>,
}

impl Database {
    /// Migrates the schema and checks the server's settings.
    pub(super) async fn open<P: PostgresPool>(pool: P) -> Result<Self, StoreError> {
        let connection = pool.get().await.map_err(StoreError::new)?;
        let client = P::client(&connection);
        migrate(client).await.map_err(StoreError::new)?;
        if setting(client, "fsync").await? != "on" {
            tracing::warn!(
                "PostgreSQL runs with fsync off, so a power failure can lose acknowledged \
                 deliveries"
            );
        }
        let isolation = setting(client, "default_transaction_isolation").await?;
        drop(connection);
        Ok(Self {
            pool: Arc::new(pool),
            begin: (isolation != "read committed").then_some(BEGIN),
        })
    }

    /// Returns a handle whose statements use an index instead of a sort wherever they can.
    ///
    /// A queue swings between empty and huge faster than its statistics follow. A planner that
    /// believes the queue is empty would read and sort all of it. The schema's functions carry the
    /// same settings, so only a statement that searches the queue by itself needs this.
    pub(super) fn without_sorts(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            begin: Some(BEGIN_WITHOUT_SORTS),
        }
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let mut retries = 0;
        loop {
            match self.pool.query(self.begin, sql, params).await {
                // The server has undone the whole statement, so it is safe to send again.
                Err(error) if retries < CONFLICT_RETRIES && is_conflict(&error) => retries += 1,
                result => return result.map_err(StoreError::new),
            }
        }
    }

    /// Runs a statement that selects a single value.
    pub(super) async fn query_value<T: FromSqlOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> Result<T, StoreError> {
        let rows = self.query(sql, params).await?;
        let Some(row) = rows.first() else {
            return Err(StoreError::message("PostgreSQL returned no row"));
        };
        row.try_get(0).map_err(StoreError::new)
    }

    /// Runs a statement and converts each row with `read`.
    pub(super) async fn query_map<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T, BoxError>,
    ) -> Result<Vec<T>, StoreError> {
        let rows = self.query(sql, params).await?;
        rows.iter()
            .map(|row| read(row).map_err(StoreError::new))
            .collect()
    }
}

async fn setting(client: &Client, name: &str) -> Result<String, StoreError> {
    let row = client
        .query_typed_one("SELECT current_setting($1)", &[(&name, Type::TEXT)])
        .await
        .map_err(StoreError::new)?;
    row.try_get(0).map_err(StoreError::new)
}

fn is_conflict(error: &BoxError) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code == Some(&SqlState::T_R_DEADLOCK_DETECTED)
        || code == Some(&SqlState::T_R_SERIALIZATION_FAILURE)
}

/// A [`PostgresPool`] with its types erased.
#[async_trait]
trait AnyPool: Send + Sync {
    async fn query(
        &self,
        begin: Option<&str>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, BoxError>;
}

#[async_trait]
impl<P: PostgresPool> AnyPool for P {
    async fn query(
        &self,
        begin: Option<&str>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, BoxError> {
        let mut guard = DiscardOnDrop::<P>(None);
        let client = P::client(guard.0.insert(self.get().await?));
        let result = match begin {
            Some(begin) => query_in_transaction(client, begin, sql, params).await,
            None => client.query_typed(sql, params).await,
        };
        // After a failover, this connection may lead to a read-only server for good.
        let code = result.as_ref().err().and_then(tokio_postgres::Error::code);
        if code != Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
            guard.return_to_pool();
        }
        Ok(result?)
    }
}

async fn query_in_transaction(
    client: &Client,
    begin: &str,
    sql: &str,
    params: Params<'_>,
) -> Result<Vec<Row>, tokio_postgres::Error> {
    // The first poll queues `BEGIN`, the statement and `COMMIT`. So they take one round trip, and
    // dropping this future cannot leave the transaction open.
    let (begun, rows, committed) = join3(
        client.batch_execute(begin),
        client.query_typed(sql, params),
        client.batch_execute("COMMIT"),
    )
    .await;
    begun?;
    let rows = rows?;
    committed?;
    Ok(rows)
}

/// Discards a connection if its statement is cancelled, because the connection may be hanging.
struct DiscardOnDrop<P: PostgresPool>(Option<P::Connection>);

impl<P: PostgresPool> DiscardOnDrop<P> {
    fn return_to_pool(mut self) {
        self.0 = None;
    }
}

impl<P: PostgresPool> Drop for DiscardOnDrop<P> {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            P::discard(connection);
        }
    }
}
