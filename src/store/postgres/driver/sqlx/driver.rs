//! The driver for one version of sqlx, which the parent module names.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::super::{Sealed, SqlxPool};
use super::sqlx::pool::PoolConnection;
use super::sqlx::postgres::{PgConnection, PgListener, PgPoolOptions, PgRow};
use super::sqlx::{self, Executor, PgPool, Postgres, Row as _};
use crate::store::postgres::driver::{
    self, Connection, Driver, Listener, Param, Row, Rows, unavailable,
};
use crate::store::postgres::store::{Access, PostgresStore};
use crate::store::{STORE_TIMEOUT, StoreError};

impl SqlxPool for PgPool {}

impl Sealed for PgPool {
    fn open(self) -> BoxFuture<'static, Result<PostgresStore, StoreError>> {
        Box::pin(PostgresStore::open(self, Access::Migrate))
    }
}

#[async_trait]
impl Driver for PgPool {
    async fn connection(&self) -> Result<Box<dyn Connection>, StoreError> {
        match self.acquire().await {
            Ok(connection) => Ok(Box::new(Pooled(Some(connection)))),
            Err(error @ sqlx::Error::PoolClosed) => Err(StoreError::new(error)),
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn listener(&self) -> Result<Option<Box<dyn Listener>>, StoreError> {
        if self.is_closed() {
            return Ok(None);
        }
        // A listener keeps its connection for good, so it must not take one of the application's.
        let options = (*self.connect_options())
            .clone()
            .application_name("tower-webhook");
        let own_pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None)
            .connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&own_pool)
            .await
            .map_err(unavailable)?;
        listener.eager_reconnect(false);
        Ok(Some(Box::new(SqlxListener {
            listener,
            application_pool: self.clone(),
        })))
    }
}

/// It is `None` once it has been released.
struct Pooled(Option<PoolConnection<Postgres>>);

impl Pooled {
    fn inner(&mut self) -> &mut PgConnection {
        self.0.as_mut().expect("a released connection is not used")
    }
}

#[async_trait]
impl Connection for Pooled {
    async fn query(
        &mut self,
        begin: Option<&'static str>,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> Result<Rows, StoreError> {
        let Some(begin) = begin else {
            return fetch(self.inner(), sql, params).await;
        };
        let rows = match self.script(begin).await {
            Ok(()) => fetch(self.inner(), sql, params).await,
            Err(error) => Err(error),
        };
        // After an error, this rolls back.
        let ended = self.script("COMMIT").await;
        rows.and_then(|rows| ended.and(Ok(rows)))
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), StoreError> {
        self.inner().execute(sql).await.map_err(store_error)?;
        Ok(())
    }

    fn release(mut self: Box<Self>) {
        // Dropping the connection would do this too. But sqlx pings it on the way and sets no time
        // limit, so one that has just gone silent would keep its place in the pool.
        if let Some(mut connection) = self.0.take() {
            tokio::spawn(timeout(STORE_TIMEOUT, connection.return_to_pool()));
        }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            drop(connection.detach());
        }
    }
}

async fn fetch(
    connection: &mut PgConnection,
    sql: &'static str,
    params: &[Param<'_>],
) -> Result<Rows, StoreError> {
    let mut query = sqlx::query(sql);
    for param in params {
        query = match param {
            Param::Bool(value) => query.bind(value),
            Param::Int(value) => query.bind(value),
            Param::Text(value) => query.bind(value),
            Param::Bytes(value) => query.bind(value),
            Param::Bools(values) => query.bind(values),
            Param::Ints(values) => query.bind(values),
            Param::Texts(values) => query.bind(values),
            Param::Blobs(values) => query.bind(values),
        };
    }
    let rows = query.fetch_all(connection).await.map_err(store_error)?;
    Ok(rows.into_iter().map(|row| Box::new(row) as _).collect())
}

struct SqlxListener {
    listener: PgListener,
    application_pool: PgPool,
}

#[async_trait]
impl Listener for SqlxListener {
    async fn run(&mut self, sql: &'static str) -> Result<bool, StoreError> {
        let rows = self.listener.fetch_all(sql).await.map_err(store_error)?;
        Ok(!rows.is_empty())
    }

    async fn notified(&mut self) -> Result<(), StoreError> {
        let mut closed = self.application_pool.close_event();
        match closed.do_until(self.listener.try_recv()).await.flatten() {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(unavailable("the connection was closed")),
            Err(error) => Err(store_error(error)),
        }
    }
}

impl Row for PgRow {
    fn optional_flag(&self, column: &str) -> Result<Option<bool>, StoreError> {
        self.try_get(column).map_err(store_error)
    }

    fn optional_int(&self, column: &str) -> Result<Option<i64>, StoreError> {
        self.try_get(column).map_err(store_error)
    }

    fn optional_text(&self, column: &str) -> Result<Option<&str>, StoreError> {
        self.try_get(column).map_err(store_error)
    }

    fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>, StoreError> {
        self.try_get(column).map_err(store_error)
    }
}

fn store_error(error: sqlx::Error) -> StoreError {
    let code = error.as_database_error().and_then(|error| error.code());
    let code = code.map(|code| code.into_owned());
    driver::store_error(error, code.as_deref())
}
