//! Brings the schema up to date.

use tokio_postgres::Client;

use crate::error::BoxError;
use crate::store::sql::pending_migrations;

pub(super) const MIGRATIONS: &[&str] = &[include_str!("sql/schema_1.sql")];

pub(super) async fn migrate(client: &Client) -> Result<(), BoxError> {
    let current = schema_version(client).await?;
    for (version, migration) in pending_migrations(MIGRATIONS, current)? {
        // One message is one transaction, so the lock makes replicas take turns. For all but the
        // first, the migration fails and changes nothing.
        let locked_migration =
            format!("SELECT pg_advisory_xact_lock(hashtext('tower_webhook'), 0); {migration}");
        if let Err(error) = client.batch_execute(&locked_migration).await
            && schema_version(client).await? < version
        {
            return Err(error.into());
        }
    }
    Ok(())
}

/// Returns 0 if the schema does not exist.
async fn schema_version(client: &Client) -> Result<i64, tokio_postgres::Error> {
    let exists = "SELECT to_regclass('tower_webhook.versions') IS NOT NULL";
    if !client.query_typed_one(exists, &[]).await?.try_get(0)? {
        return Ok(0);
    }
    let latest = "SELECT max(version) FROM tower_webhook.versions";
    client.query_typed_one(latest, &[]).await?.try_get(0)
}
