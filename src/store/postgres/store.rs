//! The public handle on a PostgreSQL database. Its constructors are in `driver/`.

use std::fmt;
use std::sync::Arc;

use super::accept_batch::Accepts;
use super::batcher::Batcher;
use super::database::Database;
use super::driver::Driver;
use super::receipt_batch::ReceiptChanges;
use super::schema;
use super::wakeups::Wakeups;
use crate::store::StoreError;

/// Keeps an inbox and inline receipts in a PostgreSQL database, in the schema `tower_webhook`.
///
/// Any number of processes can share the database. The store works behind PgBouncer in transaction
/// mode.
///
/// With the feature `postgres`, make one with `connect` or `from_pool`. With `sqlx-0_8` or
/// `sqlx-0_9`, make one with `from_sqlx`.
#[derive(Clone)]
pub struct PostgresStore {
    pub(super) database: Arc<Database>,
    pub(super) accepts: Batcher<Accepts>,
    pub(super) receipt_changes: Batcher<ReceiptChanges>,
    pub(super) wakeups: Arc<Wakeups>,
}

/// What opening may do to the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Migrate,
    Existing,
}

impl PostgresStore {
    /// The SQL of each migration, oldest first, for use with your own migration tool.
    ///
    /// Run each in a transaction. The store needs no right to run DDL if it finds the schema up to
    /// date.
    pub const MIGRATIONS: &[&str] = schema::MIGRATIONS;

    /// The statement that completes a delivery in your own transaction, with any driver.
    ///
    /// Bind [`Ticket::entry`](crate::store::Ticket::entry) to `$1` and
    /// [`Ticket::token`](crate::store::Ticket::token) to `$2`.
    ///
    /// If another worker has taken the delivery over, or it is completed already, the statement or
    /// the later `COMMIT` raises SQLSTATE `TW001`. That undoes the transaction, so its other
    /// effects happen exactly once.
    pub const COMPLETE: &str = "SELECT tower_webhook.complete($1, $2)";

    pub(super) async fn open(driver: impl Driver, access: Access) -> Result<Self, StoreError> {
        let database = schema::open(driver, access)
            .await
            .map_err(|error| error.context("cannot use PostgreSQL"))?;
        let database = Arc::new(database);
        let wakeups = Wakeups::start(database.clone());
        Ok(Self {
            accepts: Batcher::start(Accepts {
                database: database.clone(),
                wakeups: wakeups.clone(),
            }),
            receipt_changes: Batcher::start(ReceiptChanges(database.clone())),
            database,
            wakeups,
        })
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}
