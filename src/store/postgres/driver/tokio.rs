//! The store on tokio-postgres.

use std::future::poll_fn;

use async_trait::async_trait;
use futures_util::future::join3;
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, Transaction};

use super::pool::{DefaultPool, PostgresPool};
use super::{Connection, Driver, Listener, Param, Row, Rows, unavailable};
use crate::store::postgres::connect::{self, Target};
use crate::store::postgres::store::{Access, PostgresStore};
use crate::store::{StoreError, Ticket};

impl PostgresStore {
    /// Connects to the database and brings its schema up to date.
    ///
    /// The URL and the `PG*` variables mean what they mean to `psql`, except that `sslmode=require`
    /// also checks the server's certificate and host name. With several hosts, the store follows
    /// the one that accepts writes.
    ///
    /// The store opens up to 8 connections. If this process runs a worker, it opens one more to
    /// listen for new deliveries.
    ///
    /// # Errors
    ///
    /// Returns an error if the URL is not valid or the database cannot be used. The kind is
    /// [`NewerSchema`](crate::store::StoreErrorKind::NewerSchema) if a newer version of this crate
    /// has migrated the database.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::open(TokioDriver::own(parse_url(url)?), Access::Migrate).await
    }

    /// Like [`connect`](Self::connect), but never creates a schema or starts a migration.
    ///
    /// Use it for a tool that looks at a store that other programs run. It also accepts a standby.
    pub async fn connect_existing(url: &str) -> Result<Self, StoreError> {
        let target = parse_url(url)?.allow_standby();
        Self::open(TokioDriver::own(target), Access::Existing).await
    }

    /// Like [`connect`](Self::connect), but uses your own pool.
    ///
    /// If you give a `listen_url`, workers connect to it and use `LISTEN` to learn at once of
    /// deliveries that other processes accept. Without one, they find those by polling.
    pub async fn from_pool(
        pool: impl PostgresPool,
        listen_url: Option<&str>,
    ) -> Result<Self, StoreError> {
        let listen_target = listen_url.map(parse_url).transpose()?;
        let driver = TokioDriver {
            pool,
            is_shared: true,
            listen_target,
        };
        Self::open(driver, Access::Migrate).await
    }

    /// Runs [`COMPLETE`](Self::COMPLETE) in a tokio-postgres transaction.
    ///
    /// # Errors
    ///
    /// The error's kind is [`TakenOver`](crate::store::StoreErrorKind::TakenOver) if another worker
    /// has taken the delivery over, or it is completed already.
    pub async fn complete_in(
        transaction: &Transaction<'_>,
        ticket: Ticket,
    ) -> Result<(), StoreError> {
        let params = [Param::int(ticket.entry), Param::int(ticket.token)];
        let completed = transaction
            .query_typed(Self::COMPLETE, &typed(&params))
            .await;
        completed.map_err(store_error)?;
        Ok(())
    }
}

fn parse_url(url: &str) -> Result<Target, StoreError> {
    Target::parse(url).map_err(|error| StoreError::new(error).context("bad PostgreSQL URL"))
}

struct TokioDriver<P> {
    pool: P,
    is_shared: bool,
    listen_target: Option<Target>,
}

impl TokioDriver<DefaultPool> {
    fn own(target: Target) -> Self {
        Self {
            pool: DefaultPool::new(&target),
            is_shared: false,
            listen_target: Some(target),
        }
    }
}

#[async_trait]
impl<P: PostgresPool> Driver for TokioDriver<P> {
    async fn connection(&self) -> Result<Box<dyn Connection>, StoreError> {
        let connection = self.pool.get().await.map_err(unavailable)?;
        Ok(Box::new(Pooled::<P>(Some(connection))))
    }

    fn is_shared(&self) -> bool {
        self.is_shared
    }

    async fn listener(&self) -> Result<Option<Box<dyn Listener>>, StoreError> {
        let Some(target) = &self.listen_target else {
            return Ok(None);
        };
        let (client, connection) = target.connect().await.map_err(unavailable)?;
        Ok(Some(Box::new(TokioListener {
            client,
            connection,
            is_notified: false,
        })))
    }
}

/// It is `None` once it has been released.
struct Pooled<P: PostgresPool>(Option<P::Connection>);

impl<P: PostgresPool> Pooled<P> {
    fn client(&self) -> &Client {
        P::client(self.0.as_ref().expect("a released connection is not used"))
    }
}

#[async_trait]
impl<P: PostgresPool> Connection for Pooled<P> {
    async fn query(
        &mut self,
        begin: Option<&'static str>,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> Result<Rows, StoreError> {
        let client = self.client();
        let params = typed(params);
        let query = client.query_typed(sql, &params);
        let rows = match begin {
            // The first poll queues all three. So they take one round trip, and dropping this
            // future cannot leave the transaction open.
            Some(begin) => {
                let (begun, rows, committed) = join3(
                    client.batch_execute(begin),
                    query,
                    client.batch_execute("COMMIT"),
                )
                .await;
                begun.and(rows).and_then(|rows| committed.and(Ok(rows)))
            }
            None => query.await,
        };
        let rows = rows.map_err(store_error)?;
        Ok(rows.into_iter().map(|row| Box::new(row) as _).collect())
    }

    async fn script(&mut self, sql: &'static str) -> Result<bool, StoreError> {
        let messages = self.client().simple_query(sql).await.map_err(store_error)?;
        Ok(messages
            .iter()
            .any(|message| matches!(message, SimpleQueryMessage::Row(_))))
    }

    fn release(mut self: Box<Self>, _turn: Option<OwnedSemaphorePermit>) {
        self.0 = None;
    }
}

impl<P: PostgresPool> Drop for Pooled<P> {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            P::discard(connection);
        }
    }
}

struct TokioListener {
    client: Client,
    connection: connect::Connection,
    /// Whether a notification arrived while a statement ran.
    is_notified: bool,
}

#[async_trait]
impl Listener for TokioListener {
    async fn run(&mut self, sql: &'static str) -> Result<bool, StoreError> {
        let mut query = std::pin::pin!(self.client.query_typed(sql, &[]));
        // The statement makes progress only while the connection is polled.
        loop {
            tokio::select! {
                rows = &mut query => return Ok(!rows.map_err(store_error)?.is_empty()),
                notified = next_notification(&mut self.connection) => notified?,
            }
            self.is_notified = true;
        }
    }

    async fn notified(&mut self) -> Result<(), StoreError> {
        if std::mem::take(&mut self.is_notified) {
            return Ok(());
        }
        next_notification(&mut self.connection).await
    }
}

async fn next_notification(connection: &mut connect::Connection) -> Result<(), StoreError> {
    while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
        if let AsyncMessage::Notification(_) = message.map_err(store_error)? {
            return Ok(());
        }
    }
    Err(unavailable("the connection was closed"))
}

impl Row for tokio_postgres::Row {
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

/// Given its parameters' types, a statement needs no preparing. So it takes one round trip, and
/// leaves no state for PgBouncer to lose.
fn typed<'a>(params: &'a [Param<'a>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let with_type = |param: &'a Param<'a>| -> (&'a (dyn ToSql + Sync), Type) {
        match param {
            Param::Bool(value) => (value, Type::BOOL),
            Param::Int(value) => (value, Type::INT8),
            Param::Text(value) => (value, Type::TEXT),
            Param::Bytes(value) => (value, Type::BYTEA),
            Param::Bools(values) => (values, Type::BOOL_ARRAY),
            Param::Ints(values) => (values, Type::INT8_ARRAY),
            Param::Texts(values) => (values, Type::TEXT_ARRAY),
            Param::Blobs(values) => (values, Type::BYTEA_ARRAY),
        }
    };
    params.iter().map(with_type).collect()
}

fn store_error(error: tokio_postgres::Error) -> StoreError {
    if error.is_closed() {
        return unavailable(error);
    }
    let code = error.code().map(|code| code.code().to_owned());
    super::store_error(error, code.as_deref())
}
