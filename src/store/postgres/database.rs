//! Runs single statements on any pool, and migrates the schema.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, Row};

use super::pool::PostgresPool;
use crate::error::BoxError;
use crate::runtime::OnDrop;
use crate::store::StoreError;
use crate::store::sql::pending_migrations;

pub(super) const MIGRATIONS: &[&str] = &[include_str!("sql/schema_1.sql")];

/// With their types given, statements need no preparing: one round trip, and no state for PgBouncer to lose.
pub(super) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone)]
pub(super) struct Database {
    pool: Arc<dyn Run>,
    /// The schema's functions rely on each statement seeing what committed before it.
    defaults_to_read_committed: bool,
}

impl Database {
    pub(super) async fn open<P: PostgresPool>(pool: P) -> Result<Self, BoxError> {
        let connection = pool.get().await?;
        let defaults_to_read_committed = migrate(P::client(&connection)).await?;
        drop(connection);
        Ok(Self {
            pool: Arc::new(pool),
            defaults_to_read_committed,
        })
    }

    pub(super) async fn rows(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let is_conflict = |error: &BoxError| {
            let code = error
                .downcast_ref::<tokio_postgres::Error>()
                .and_then(|error| error.code());
            code == Some(&SqlState::T_R_DEADLOCK_DETECTED)
                || code == Some(&SqlState::T_R_SERIALIZATION_FAILURE)
        };
        let mut retries = 0;
        loop {
            match self
                .pool
                .run(statement, parameters, self.defaults_to_read_committed)
                .await
            {
                // The server has undone the whole statement, so it is safe to send again.
                Err(error) if retries < 3 && is_conflict(&error) => retries += 1,
                result => return result.map_err(StoreError::new),
            }
        }
    }

    /// The single value that a statement selects.
    pub(super) async fn value<T: FromSqlOwned>(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
    ) -> Result<T, StoreError> {
        let rows = self.rows(statement, parameters).await?;
        rows.first()
            .ok_or_else(|| StoreError::new("no row came back"))?
            .try_get(0)
            .map_err(StoreError::new)
    }

    /// Reads each row that a statement selects.
    pub(super) async fn map<T>(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
        read: impl Fn(&Row) -> Result<T, BoxError>,
    ) -> Result<Vec<T>, StoreError> {
        self.rows(statement, parameters)
            .await?
            .iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(StoreError::new)
    }
}

#[async_trait]
trait Run: Send + Sync {
    async fn run(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
        defaults_to_read_committed: bool,
    ) -> Result<Vec<Row>, BoxError>;
}

#[async_trait]
impl<P: PostgresPool> Run for P {
    async fn run(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
        defaults_to_read_committed: bool,
    ) -> Result<Vec<Row>, BoxError> {
        let mut connection = OnDrop(Some(self.get().await?), P::discard);
        let client = connection
            .0
            .as_ref()
            .map(P::client)
            .ok_or("no connection")?;
        let rows = if defaults_to_read_committed {
            client.query_typed(statement, parameters).await
        } else {
            // The first poll queues all three, so dropping this future cannot leave the transaction open.
            let begin = client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED");
            let (begun, rows, committed) = futures_util::future::join3(
                begin,
                client.query_typed(statement, parameters),
                client.batch_execute("COMMIT"),
            )
            .await;
            begun.and(rows).and_then(|rows| committed.map(|()| rows))
        };
        // After a failover this connection may lead to a read-only server for good.
        if !rows
            .as_ref()
            .is_err_and(|error| error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION))
        {
            connection.0.take();
        }
        Ok(rows?)
    }
}

/// Brings the schema up to date, and says whether transactions default to READ COMMITTED.
async fn migrate(client: &Client) -> Result<bool, BoxError> {
    let server = async || {
        client
            .query_typed_one(include_str!("sql/server.sql"), &[])
            .await
    };
    let version = async || match server().await?.try_get(0)? {
        true => client
            .query_typed_one("SELECT max(version) FROM tower_webhook.versions", &[])
            .await?
            .try_get::<_, i64>(0),
        false => Ok(0),
    };
    for (next, migration) in pending_migrations(MIGRATIONS, version().await?)?.collect::<Vec<_>>() {
        // One message is one transaction. Replicas take turns; for all but the first it fails and changes nothing.
        let applied = client
            .batch_execute(&format!(
                "SELECT pg_advisory_xact_lock(hashtext('tower_webhook'), 0); {migration}"
            ))
            .await;
        if applied.is_err() && version().await? < next {
            applied?;
        }
    }
    let server = server().await?;
    if !server.try_get(2)? {
        tracing::warn!(
            "PostgreSQL runs with fsync off, so a power failure can lose acknowledged deliveries"
        );
    }
    Ok(server.try_get(1)?)
}
