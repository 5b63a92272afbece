use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::accept;
use super::batches::Batches;
use super::database::{Database, MIGRATIONS};
use super::pool::{OwnPool, PostgresPool};
use super::steps::{self, Step};
use super::url::Target;
use super::wakeups::Wakeups;
use crate::store::{Admission, Claim, NewEntry, StoreError, StoreErrorKind, Ticket, timed};

/// An inbox and inline receipts in the schema `tower_webhook` of a PostgreSQL database, which any
/// number of processes can share. It works behind PgBouncer in transaction mode.
#[derive(Clone)]
pub struct PostgresStore {
    pub(super) database: Database,
    pub(super) accepts: Arc<Batches<NewEntry, Admission>>,
    pub(super) steps: Arc<Batches<Step, Claim>>,
    pub(super) wakeups: Arc<Wakeups>,
}

impl PostgresStore {
    /// The plain SQL of each version of the schema, oldest first, for your own migrator. A store that
    /// finds the schema up to date runs no DDL.
    pub const MIGRATIONS: &[&str] = MIGRATIONS;

    /// Completes a delivery inside your transaction, with any driver. Bind [`Ticket::entry`] and [`Ticket::token`].
    ///
    /// It raises SQLSTATE `TW001`, which undoes the transaction, when another worker has taken over or
    /// the delivery is completed already. So the transaction's other effects happen exactly once.
    pub const COMPLETE: &str = "SELECT tower_webhook.complete($1, $2)";

    /// Connects with a pool of up to 16 connections, and one more that listens if this process has a
    /// worker. It migrates the schema and refuses a newer one.
    ///
    /// `sslmode=require`, `verify-ca` and `verify-full` all check the certificate and the host name,
    /// against the system's roots or `sslrootcert=FILE`.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let target = parse(url)?;
        Self::open(
            OwnPool::new(&target).map_err(StoreError::new)?,
            Some(target),
        )
        .await
    }

    /// Uses your pool. Workers in other processes than the receiver's find new work by polling, unless
    /// `listen_url` gives them a connection for `LISTEN`.
    pub async fn from_pool(
        pool: impl PostgresPool,
        listen_url: Option<&str>,
    ) -> Result<Self, StoreError> {
        Self::open(pool, listen_url.map(parse).transpose()?).await
    }

    /// Runs [`COMPLETE`](Self::COMPLETE) in a tokio-postgres transaction.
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
            Err(error) if error.code().is_some_and(|code| code.code() == "TW001") => {
                Err(StoreError::new(error).with_kind(StoreErrorKind::TakenOver))
            }
            Err(error) => Err(StoreError::new(error)),
        }
    }

    async fn open(pool: impl PostgresPool, listen_at: Option<Target>) -> Result<Self, StoreError> {
        let open = async { Database::open(pool).await.map_err(StoreError::new) };
        let database = timed(Duration::from_secs(30), open)
            .await
            .map_err(|error| error.context("cannot use PostgreSQL"))?;
        let wakeups = Wakeups::start(database.clone(), listen_at);
        let (for_accepts, for_steps, to_wake) =
            (database.clone(), database.clone(), wakeups.clone());
        let accepts = Batches::start(move |entries| {
            accept::send(for_accepts.clone(), to_wake.clone(), entries)
        });
        let steps = Batches::start(move |steps| steps::send(for_steps.clone(), steps));
        Ok(Self {
            database,
            accepts,
            steps,
            wakeups,
        })
    }
}

fn parse(url: &str) -> Result<Target, StoreError> {
    Target::parse(url).map_err(|error| StoreError::new(error).context("bad PostgreSQL URL"))
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}
