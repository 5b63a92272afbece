//! Checks a database, and brings its tables and functions up to date.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::checkout::Connections;
use super::database::Database;
use super::driver::{Connection, Driver, Param};
use super::rows::only;
use super::store::Access;
use crate::store::sql::{Compatibility, check_format, not_migrated};
use crate::store::{StoreError, retry, timed};

/// The version of the tables.
const FORMAT: i64 = 2;

/// The version of the functions. It must match `sql/logic/1_common.sql`.
const LOGIC: i64 = 1;

macro_rules! logic {
    () => {
        concat!(
            include_str!("sql/logic/1_common.sql"),
            include_str!("sql/logic/2_migration.sql"),
            include_str!("sql/logic/3_receipts.sql"),
            include_str!("sql/logic/4_accept.sql"),
            include_str!("sql/logic/5_claim.sql"),
            include_str!("sql/logic/6_settle.sql"),
            include_str!("sql/logic/7_manage.sql"),
            include_str!("sql/logic/8_settings.sql"),
        )
    };
}

/// One script is one transaction, so the lock makes replicas take turns. For all but the first, the
/// script fails and changes nothing. A script that waited for a table would hold up every call that
/// comes after it, so it gives up soon and is tried again.
macro_rules! in_turn {
    ($($script:expr),+) => {
        concat!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s';",
            "SET LOCAL statement_timeout = 0;",
            "SELECT pg_advisory_xact_lock(hashtext('tower_webhook'), 0);",
            $($script),+
        )
    };
}

pub(super) const MIGRATIONS: &[&str] = &[
    include_str!("sql/schema_1.sql"),
    include_str!("sql/schema_2.sql"),
    logic!(),
];

/// How long connecting and changing the schema may take together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// How many deliveries one step of a migration moves.
const ROWS_PER_STEP: i64 = 2000;

pub(super) async fn open(driver: impl Driver, access: Access) -> Result<Database, StoreError> {
    let connections = Connections::new(driver);
    let is_read_committed = timed(OPEN_TIMEOUT, async {
        let mut connection = connections.get().await?;
        let is_read_committed = check_server(&mut *connection, access).await?;
        connection.release(None);
        retry(OPEN_TIMEOUT, || prepare(&connections, access)).await?;
        Ok(is_read_committed)
    })
    .await?;

    let database = Database::new(connections, is_read_committed);
    if access == Access::Migrate {
        database.move_queue().await?;
    }
    Ok(database)
}

/// Returns whether transactions are READ COMMITTED by default.
async fn check_server(connection: &mut dyn Connection, access: Access) -> Result<bool, StoreError> {
    let sql = "SELECT current_setting('server_encoding') AS encoding,
                      current_setting('fsync')::boolean AS is_synced,
                      current_setting('transaction_read_only')::boolean AS is_read_only,
                      current_setting('transaction_isolation') AS isolation";
    let settings = only(connection.query(None, sql, &[]).await?)?;
    if access == Access::Migrate {
        // SQL_ASCII stores any bytes as they are.
        let encoding = settings.text("encoding")?;
        if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            return Err(StoreError::message(format!(
                "the database's encoding is {encoding}, which cannot hold every name in a \
                 delivery; use a database that was created with ENCODING 'UTF8'"
            )));
        }
        if settings.flag("is_read_only")? {
            return Err(StoreError::message(
                "the server takes no writes from this session; connect to the primary",
            ));
        }
        if !settings.flag("is_synced")? {
            tracing::warn!(
                "PostgreSQL runs with fsync off, so a power failure can lose acknowledged \
                 deliveries"
            );
        }
    }
    Ok(settings.text("isolation")? == "read committed")
}

async fn prepare(connections: &Connections, access: Access) -> Result<(), StoreError> {
    let mut connection = connections.get().await?;
    let mut found = Versions::read(&mut *connection).await?;
    while let Some(script) = found.next_script() {
        if access == Access::Existing {
            return Err(not_migrated(found.format));
        }
        let result = connection.script(script).await;
        let before = std::mem::replace(&mut found, Versions::read(&mut *connection).await?);
        // It does not matter that the script failed if another replica has run it.
        if let Err(error) = result
            && found == before
        {
            return Err(error.context(format!(
                "cannot create or migrate the schema `tower_webhook`, which has version {} of \
                 {FORMAT} of the tables and version {} of {LOGIC} of the functions",
                found.format, found.logic
            )));
        }
    }
    if access == Access::Migrate {
        check_rights(&mut *connection).await?;
    }
    connection.release(None);
    Ok(())
}

/// A missing right would otherwise show only when a delivery needs it.
async fn check_rights(connection: &mut dyn Connection) -> Result<(), StoreError> {
    let sql = "
        SELECT privilege || ' on ' || oid::regclass AS missing
        FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'USAGE']) privilege
        WHERE relnamespace = 'tower_webhook'::regnamespace AND NOT CASE
            WHEN relname = 'numbers' AND privilege = 'USAGE' THEN has_sequence_privilege(oid, privilege)
            WHEN relname IN ('jobs', 'payloads', 'receipts') AND privilege <> 'USAGE'
                THEN has_table_privilege(oid, privilege)
            ELSE true
        END";
    match connection.query(None, sql, &[]).await?.first() {
        Some(row) => Err(StoreError::message(format!(
            "this role lacks the right {}; grant it",
            row.text("missing")?
        ))),
        None => Ok(()),
    }
}

/// Each is 0 if there is nothing yet.
#[derive(Default, PartialEq, Eq)]
struct Versions {
    format: i64,
    logic: i64,
}

impl Versions {
    /// Returns an error if the format is too new for this program.
    async fn read(connection: &mut dyn Connection) -> Result<Self, StoreError> {
        let sql = "SELECT to_regclass('tower_webhook.versions') IS NOT NULL AS exists";
        if !only(connection.query(None, sql, &[]).await?)?.flag("exists")? {
            return Ok(Self::default());
        }
        let sql = "SELECT max(version) AS format FROM tower_webhook.versions";
        let format = only(connection.query(None, sql, &[]).await?)?.int("format")?;
        if format < 2 {
            return Ok(Self { format, logic: 0 });
        }

        let sql = "SELECT logic, oldest_format, oldest_release
                   FROM (SELECT max(version) AS logic FROM tower_webhook.logic_versions) installed
                   LEFT JOIN tower_webhook.compatibility ON version = $1";
        let row = only(connection.query(None, sql, &[Param::int(format)]).await?)?;
        let compatibility = match row.optional_int("oldest_format")? {
            Some(oldest_format) => Some(Compatibility {
                oldest_format,
                oldest_release: row.text("oldest_release")?.to_owned(),
            }),
            None => None,
        };
        check_format(format, FORMAT, compatibility)?;
        let logic = row.optional_int("logic")?.unwrap_or(0);
        Ok(Self { format, logic })
    }

    /// Tables and functions change in one transaction, so that the schema is never without its
    /// functions. Newer functions are left in place, since they serve this program too.
    fn next_script(&self) -> Option<&'static str> {
        match self.format {
            0 => Some(in_turn!(
                include_str!("sql/schema_1.sql"),
                include_str!("sql/schema_2.sql"),
                logic!()
            )),
            1 => Some(in_turn!(include_str!("sql/schema_2.sql"), logic!())),
            _ if self.logic < LOGIC => Some(in_turn!(logic!())),
            _ => None,
        }
    }
}

/// What a step of the migration has moved.
#[derive(PartialEq, Eq)]
pub(super) enum Moved {
    Unfinished,
    Finished,
    Nothing,
}

impl Database {
    /// Moves some deliveries out of the tables of an older format, the unfinished ones first.
    pub(super) async fn migration_step(&self) -> Result<Moved, StoreError> {
        if self.is_migrated.load(Relaxed) {
            return Ok(Moved::Nothing);
        }
        let sql = "SELECT tower_webhook.migrate($1, $2) AS moved";
        // A step that fails may have been too long for the server's `statement_timeout`.
        let mut next_rows = ROWS_PER_STEP;
        let step = || {
            let rows = next_rows;
            next_rows = (rows / 4).max(1);
            self.call(sql, vec![Param::int(rows)])
        };
        match only(retry(OPEN_TIMEOUT, step).await?)?.text("moved")? {
            "queue" => Ok(Moved::Unfinished),
            "history" => Ok(Moved::Finished),
            _ => {
                self.is_migrated.store(true, Relaxed);
                Ok(Moved::Nothing)
            }
        }
    }

    /// An operator's call needs every delivery in the new tables.
    pub(super) async fn finish_migration(&self) -> Result<(), StoreError> {
        while self.migration_step().await? != Moved::Nothing {}
        Ok(())
    }

    /// Ordering keys need the whole queue in the new tables. The workers' upkeep moves the history.
    pub(super) async fn move_queue(&self) -> Result<(), StoreError> {
        while self.migration_step().await? == Moved::Unfinished {}
        Ok(())
    }
}
