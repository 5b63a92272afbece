//! The driver for one version of sqlx, which the parent module names.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::super::{Sealed, SqlxPool};
use super::sqlx::pool::PoolConnection;
use super::sqlx::postgres::{PgConnection, PgListener, PgPoolOptions, PgRow};
use super::sqlx::{self, Executor, PgPool, Postgres, Row as _};
use crate::store::StoreError;
use crate::store::postgres::driver::{
    self, BEGIN, Connection, Driver, Listener, Param, Row, Rows, from_own_settings, unavailable,
};
use crate::store::postgres::store::{Access, PostgresStore};

impl SqlxPool for PgPool {}

impl Sealed for PgPool {
    fn open(self) -> BoxFuture<'static, Result<PostgresStore, StoreError>> {
        Box::pin(PostgresStore::open(SqlxDriver::new(self), Access::Migrate))
    }
}

/// How long a connection may take to get back into the pool before it is closed.
const RETURN_TIMEOUT: Duration = Duration::from_secs(2);

/// sqlx sends these settings when it connects. A pooler can be configured to send some of them.
const IS_DIRECT: &str = concat!(
    "SELECT count(*) ",
    from_own_settings!("'DateStyle', 'TimeZone', 'client_encoding'"),
    " HAVING count(*) = 3"
);

const SPARE_CONNECTIONS: u32 = 2;
const SPARE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

struct SqlxDriver {
    pool: PgPool,
    /// Keeps accepts and renewals going while the application holds all of `pool`.
    spare_pool: PgPool,
    /// Whether the pool's connections lead to the server itself, and not to a pooler.
    is_direct: OnceLock<bool>,
}

impl SqlxDriver {
    fn new(pool: PgPool) -> Self {
        // The application's options include its hooks, such as `after_connect`.
        let spare_pool = pool
            .options()
            .clone()
            .min_connections(0)
            .max_connections(SPARE_CONNECTIONS)
            .idle_timeout(SPARE_IDLE_TIMEOUT)
            .connect_lazy_with((*pool.connect_options()).clone());
        Self {
            pool,
            spare_pool,
            is_direct: OnceLock::new(),
        }
    }

    async fn acquire(&self, pool: &PgPool) -> Result<Box<dyn Connection>, StoreError> {
        let mut pooled = match pool.acquire().await {
            Ok(connection) => Pooled {
                connection: Some(connection),
                is_direct: false,
            },
            Err(error @ sqlx::Error::PoolClosed) => return Err(StoreError::new(error)),
            Err(error) => return Err(unavailable(error)),
        };
        pooled.is_direct = match self.is_direct.get() {
            Some(is_direct) => *is_direct,
            None => {
                let is_direct = pooled.script(IS_DIRECT).await?;
                *self.is_direct.get_or_init(|| is_direct)
            }
        };
        Ok(Box::new(pooled))
    }
}

#[async_trait]
impl Driver for SqlxDriver {
    async fn connection(&self) -> Result<Box<dyn Connection>, StoreError> {
        self.acquire(&self.pool).await
    }

    async fn spare_connection(&self) -> Result<Box<dyn Connection>, StoreError> {
        // The application may have changed them, for example to rotate a password.
        let options = (*self.pool.connect_options()).clone();
        self.spare_pool.set_connect_options(options);
        self.acquire(&self.spare_pool).await
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn listener(&self) -> Result<Option<Box<dyn Listener>>, StoreError> {
        if self.pool.is_closed() {
            return Ok(None);
        }
        // A listener keeps its connection for good, so it must not take one of the application's.
        let mut options = (*self.pool.connect_options()).clone();
        if options.get_application_name().is_none() {
            options = options.application_name("tower-webhook");
        }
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
            application_pool: self.pool.clone(),
        })))
    }
}

struct Pooled {
    /// It is `None` once it has been released.
    connection: Option<PoolConnection<Postgres>>,
    is_direct: bool,
}

impl Pooled {
    fn inner(&mut self) -> &mut PgConnection {
        self.connection
            .as_mut()
            .expect("a released connection is not used")
    }

    async fn fetch(&mut self, sql: &'static str, params: &[Param<'_>]) -> Result<Rows, StoreError> {
        let mut query = sqlx::query(sql).persistent(self.is_direct);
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
        let rows = query.fetch_all(self.inner()).await.map_err(store_error)?;
        Ok(rows.into_iter().map(|row| Box::new(row) as _).collect())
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
        let begin = match begin {
            Some(begin) => begin,
            None if self.is_direct => return self.fetch(sql, params).await,
            // sqlx prepares a statement in one round trip and runs it in the next. Outside a
            // transaction, a pooler may send the two to different sessions.
            None => BEGIN,
        };
        let rows = match self.script(begin).await {
            Ok(_) => self.fetch(sql, params).await,
            Err(error) => Err(error),
        };
        // After an error, this rolls back.
        let ended = self.script("COMMIT").await;
        rows.and_then(|rows| ended.and(Ok(rows)))
    }

    async fn script(&mut self, sql: &'static str) -> Result<bool, StoreError> {
        let rows = self.inner().fetch_all(sql).await.map_err(store_error)?;
        Ok(!rows.is_empty())
    }

    fn release(mut self: Box<Self>, turn: Option<OwnedSemaphorePermit>) {
        // Dropping the connection would do this too. But sqlx pings it on the way and sets no time
        // limit, so one that has just gone silent would keep its place in the pool.
        if let Some(mut connection) = self.connection.take() {
            let returned = timeout(RETURN_TIMEOUT, connection.return_to_pool());
            tokio::spawn(async move {
                let _ = returned.await;
                drop(turn);
            });
        }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            drop(connection.detach());
        }
    }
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
