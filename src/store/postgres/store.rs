//! The public handle on a PostgreSQL database.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::batcher::Batcher;
use super::database::Database;
use super::pool::{DefaultPool, PostgresPool};
use super::receipt_batch::{self, ReceiptChange};
use super::target::Target;
use super::wakeups::Wakeups;
use super::{accept_batch, migrate};
use crate::store::{Admission, Claim, NewEntry, StoreError, StoreErrorKind, Ticket, timed};

/// How long connecting and migrating may take together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// The SQLSTATE that [`PostgresStore::COMPLETE`] raises.
const TAKEN_OVER: &str = "TW001";

/// Keeps an inbox and inline receipts in a PostgreSQL database, in the schema `tower_webhook`.
///
/// Any number of processes can share the database. The store works behind PgBouncer in transaction
/// mode.
#[derive(Clone)]
pub struct PostgresStore {
    pub(super) database: Database,
    pub(super) accepts: Batcher<NewEntry, Admission>,
    pub(super) receipt_changes: Batcher<ReceiptChange, Claim>,
    pub(super) wakeups: Arc<Wakeups>,
}

impl PostgresStore {
    /// The SQL of each migration, oldest first, for use with your own migration tool.
    ///
    /// The store runs no DDL if it finds the schema up to date.
    pub const MIGRATIONS: &[&str] = migrate::MIGRATIONS;

    /// The statement that completes a delivery in your own transaction, with any driver.
    ///
    /// Bind [`Ticket::entry`] to `$1` and [`Ticket::token`] to `$2`.
    ///
    /// If another worker has taken the delivery over, or it is completed already, the statement
    /// raises SQLSTATE `TW001`. That aborts the transaction, so its other effects happen exactly
    /// once.
    pub const COMPLETE: &str = "SELECT tower_webhook.complete($1, $2)";

    /// Connects to the database and brings its schema up to date.
    ///
    /// The store opens a pool of up to 16 connections. If this process runs a worker, it opens one
    /// more to listen for new deliveries.
    ///
    /// With `sslmode=require`, `verify-ca` or `verify-full`, the server's certificate and host name
    /// are checked against the system's root certificates, or against `sslrootcert=FILE`.
    ///
    /// # Errors
    ///
    /// Returns an error if the URL is not valid or the database cannot be reached. The kind is
    /// [`StoreErrorKind::NewerSchema`] if a newer version of this crate has migrated the database.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let target = parse_url(url)?;
        let pool = DefaultPool::new(&target);
        Self::open(pool, Some(target)).await
    }

    /// Like [`connect`](Self::connect), but never creates or migrates anything.
    pub async fn connect_existing(url: &str) -> Result<Self, StoreError> {
        Self::connect(url).await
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
        Self::open(pool, listen_target).await
    }

    /// Runs [`COMPLETE`](Self::COMPLETE) in a tokio-postgres transaction.
    ///
    /// # Errors
    ///
    /// The error's kind is [`StoreErrorKind::TakenOver`] if another worker has taken the delivery
    /// over, or it is completed already.
    pub async fn complete_in(
        transaction: &Transaction<'_>,
        ticket: Ticket,
    ) -> Result<(), StoreError> {
        let completed = transaction
            .query_typed(
                Self::COMPLETE,
                &[(&ticket.entry, Type::INT8), (&ticket.token, Type::INT8)],
            )
            .await;
        match completed {
            Ok(_) => Ok(()),
            Err(error) if error.code().map(SqlState::code) == Some(TAKEN_OVER) => {
                Err(StoreError::new(error).with_kind(StoreErrorKind::TakenOver))
            }
            Err(error) => Err(StoreError::new(error)),
        }
    }

    async fn open(
        pool: impl PostgresPool,
        listen_target: Option<Target>,
    ) -> Result<Self, StoreError> {
        let database = timed(OPEN_TIMEOUT, Database::open(pool))
            .await
            .map_err(|error| error.context("cannot use PostgreSQL"))?;
        let wakeups = Wakeups::start(database.clone(), listen_target);
        let accepts = Batcher::start({
            let database = database.clone();
            let wakeups = wakeups.clone();
            move |entries| accept_batch::send(database.clone(), wakeups.clone(), entries)
        });
        let receipt_changes = Batcher::start({
            let database = database.clone();
            move |changes| receipt_batch::send(database.clone(), changes)
        });
        Ok(Self {
            database,
            accepts,
            receipt_changes,
            wakeups,
        })
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

fn parse_url(url: &str) -> Result<Target, StoreError> {
    Target::parse(url).map_err(|error| StoreError::new(error).context("bad PostgreSQL URL"))
}
