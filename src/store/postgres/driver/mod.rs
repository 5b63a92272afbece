//! The seam between the store and a PostgreSQL client library.

#[cfg(feature = "postgres")]
pub(super) mod pool;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
pub(super) mod sqlx;
#[cfg(feature = "postgres")]
mod tokio;

use std::error::Error;

use ::tokio::sync::OwnedSemaphorePermit;
use async_trait::async_trait;

use crate::error::{BoxError, chain};
use crate::store::{StoreError, StoreErrorKind};

/// The functions rely on each statement seeing what was committed before it started.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Selects a row for each setting that our own connection request gave this session. A pooler opens
/// its sessions itself, and gives them each client's settings afterwards.
macro_rules! from_own_settings {
    ($names:literal) => {
        concat!(
            "FROM pg_settings WHERE source = 'client' AND name IN (",
            $names,
            ")"
        )
    };
}
pub(super) use from_own_settings;

#[async_trait]
pub(super) trait Driver: Send + Sync + 'static {
    /// Takes a connection from the pool.
    async fn connection(&self) -> Result<Box<dyn Connection>, StoreError>;

    /// Takes a connection because [`connection`](Self::connection) is slow to return one.
    async fn spare_connection(&self) -> Result<Box<dyn Connection>, StoreError> {
        self.connection().await
    }

    /// Whether the application uses the pool's connections too.
    fn is_shared(&self) -> bool;

    /// Opens a connection outside the pool. Returns `None` if there will never be one.
    async fn listener(&self) -> Result<Option<Box<dyn Listener>>, StoreError>;
}

/// A pooled connection. If it is dropped instead of released, it is closed.
#[async_trait]
pub(super) trait Connection: Send {
    /// Runs one statement. With `begin`, it runs in a transaction that this SQL opens.
    async fn query(
        &mut self,
        begin: Option<&'static str>,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> Result<Rows, StoreError>;

    /// Runs statements without parameters, in one message and so as one transaction. Returns whether
    /// they selected a row.
    async fn script(&mut self, sql: &'static str) -> Result<bool, StoreError>;

    /// Returns the connection to its pool, and drops `turn` once it is there. A call that started
    /// sooner would make the pool open another connection.
    fn release(self: Box<Self>, turn: Option<OwnedSemaphorePermit>);
}

/// A connection that receives notifications.
#[async_trait]
pub(super) trait Listener: Send {
    /// Runs one statement, and returns whether it selected a row.
    async fn run(&mut self, sql: &'static str) -> Result<bool, StoreError>;

    /// Waits for a notification. Returns an error when the connection ends.
    async fn notified(&mut self) -> Result<(), StoreError>;
}

/// A statement's parameter.
#[derive(Clone)]
pub(super) enum Param<'a> {
    Bool(bool),
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
    Bools(Vec<bool>),
    Ints(Vec<Option<i64>>),
    Texts(Option<Vec<Option<&'a str>>>),
    Blobs(Vec<Option<&'a [u8]>>),
}

impl<'a> Param<'a> {
    pub(super) fn int(value: i64) -> Self {
        Self::Int(Some(value))
    }

    pub(super) fn text(value: &'a str) -> Self {
        Self::Text(Some(value))
    }

    /// An array with one field of each item.
    pub(super) fn ints<T, V>(items: &'a [T], field: impl Fn(&'a T) -> V) -> Self
    where
        V: Into<Option<i64>>,
    {
        Self::Ints(items.iter().map(|item| field(item).into()).collect())
    }

    pub(super) fn texts<T, V>(items: &'a [T], field: impl Fn(&'a T) -> V) -> Self
    where
        V: Into<Option<&'a str>>,
    {
        Self::Texts(Some(items.iter().map(|item| field(item).into()).collect()))
    }

    pub(super) fn blobs<T, V>(items: &'a [T], field: impl Fn(&'a T) -> V) -> Self
    where
        V: Into<Option<&'a [u8]>>,
    {
        Self::Blobs(items.iter().map(|item| field(item).into()).collect())
    }
}

pub(super) type Rows = Vec<Box<dyn Row>>;

/// A row of a result. Each method returns `None` for NULL.
pub(super) trait Row: Send + Sync {
    fn optional_flag(&self, column: &str) -> Result<Option<bool>, StoreError>;
    fn optional_int(&self, column: &str) -> Result<Option<i64>, StoreError>;
    fn optional_text(&self, column: &str) -> Result<Option<&str>, StoreError>;
    fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>, StoreError>;
}

/// Wraps a client library's error. `code` is its SQLSTATE, if it came from the server.
fn store_error(error: impl Error + Send + Sync + 'static, code: Option<&str>) -> StoreError {
    let kind = match code {
        Some("TW001") => StoreErrorKind::TakenOver,
        // The statement was cancelled, or waited too long for a lock.
        Some("57014" | "55P03") => StoreErrorKind::Timeout,
        // The server is read-only or has too many connections, or the transaction lost a conflict.
        Some("25006" | "53300" | "40001" | "40P01") => StoreErrorKind::Unavailable,
        // The session was idle in a transaction for too long, or is in one that has failed.
        Some("25P03" | "25P02") => StoreErrorKind::Unavailable,
        // The connection has failed, or the server is shutting down or starting up.
        Some(code) if code.starts_with("08") || code.starts_with("57P") => {
            StoreErrorKind::Unavailable
        }
        Some("XX001") => StoreErrorKind::Damaged,
        None if chain(&error).any(|cause| cause.is::<std::io::Error>()) => {
            StoreErrorKind::Unavailable
        }
        _ => StoreErrorKind::Other,
    };
    StoreError::new(error).with_kind(kind)
}

/// Wraps a failure to get or keep a connection.
fn unavailable(error: impl Into<BoxError>) -> StoreError {
    StoreError::new(error).with_kind(StoreErrorKind::Unavailable)
}
