//! A new database for each measurement.

use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use tower_webhook::store::{
    InboxStore, PostgresStore, ReceiptStore, SqliteStore, rusqlite, tokio_postgres,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
    /// PostgreSQL on a sqlx pool with its default options.
    Sqlx,
}

impl Kind {
    pub const DATABASES: [Self; 2] = [Self::Sqlite, Self::Postgres];
    pub const ALL: [Self; 3] = [Self::Sqlite, Self::Postgres, Self::Sqlx];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
            Self::Sqlx => "PostgreSQL on sqlx",
        }
    }
}

/// An empty database that is deleted when dropped.
pub struct Database {
    pub kind: Kind,
    /// A path for SQLite, or a URL for PostgreSQL.
    pub location: String,
    _folder: tempfile::TempDir,
}

impl Database {
    pub async fn new(kind: Kind) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let location = match kind {
            Kind::Sqlite => folder.path().join("bench.db").display().to_string(),
            Kind::Postgres | Kind::Sqlx => create_postgres_database().await?,
        };
        Ok(Self {
            kind,
            location,
            _folder: folder,
        })
    }

    pub async fn inbox(&self) -> Result<Arc<dyn InboxStore>> {
        Ok(match self.kind {
            Kind::Sqlite => Arc::new(SqliteStore::open(&self.location).await?),
            Kind::Postgres | Kind::Sqlx => Arc::new(self.postgres().await?),
        })
    }

    pub async fn receipts(&self) -> Result<Arc<dyn ReceiptStore>> {
        Ok(match self.kind {
            Kind::Sqlite => Arc::new(SqliteStore::open(&self.location).await?),
            Kind::Postgres | Kind::Sqlx => Arc::new(self.postgres().await?),
        })
    }

    async fn postgres(&self) -> Result<PostgresStore> {
        if self.kind == Kind::Sqlx {
            let pool = sqlx::PgPool::connect(&self.location).await?;
            return Ok(PostgresStore::from_sqlx(pool).await?);
        }
        Ok(PostgresStore::connect(&self.location).await?)
    }

    /// Returns the disk space that the history of a drained inbox takes, including indexes.
    pub async fn history_bytes(&self) -> Result<i64> {
        match self.kind {
            Kind::Sqlite => {
                let query = "SELECT (page_count - freelist_count) * page_size \
                             FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
                let connection = rusqlite::Connection::open(&self.location)?;
                Ok(connection.query_row(query, [], |row| row.get(0))?)
            }
            Kind::Postgres | Kind::Sqlx => {
                let query = "SELECT pg_total_relation_size('tower_webhook.inbox_receipts')
                                  + pg_total_relation_size('tower_webhook.history')
                                  + pg_total_relation_size('tower_webhook.outcomes')";
                let client = connect(&self.location).await?;
                Ok(client.query_one(query, &[]).await?.get(0))
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // If the database stayed, its vacuuming would compete with the next measurement.
        if self.kind != Kind::Sqlite
            && let Some((server, name)) = self.location.rsplit_once('/')
        {
            let _ = Command::new("psql")
                .arg(format!("{server}/postgres"))
                .arg("-qc")
                .arg(format!("DROP DATABASE {name} WITH (FORCE)"))
                .output();
        }
    }
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Creates a database on the test server and returns its URL.
async fn create_postgres_database() -> Result<String> {
    let url = std::env::var("TEST_POSTGRES_URL")?;
    let name = format!("bench_{}", fastrand::u32(..));
    let client = connect(&url).await?;
    client
        .batch_execute(&format!("CREATE DATABASE {name}"))
        .await?;
    // Flush now, so that this measurement does not pay for the writes of the previous one.
    client.batch_execute("CHECKPOINT").await?;

    let (server, _database) = url.rsplit_once('/').unwrap();
    Ok(format!("{server}/{name}"))
}
