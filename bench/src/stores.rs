//! A fresh database for each measurement.

use std::sync::Arc;

use anyhow::Result;
use tower_webhook::store::{
    InboxStore, PostgresStore, ReceiptStore, SqliteStore, rusqlite, tokio_postgres,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
}

pub const KINDS: [(&str, Kind); 2] = [("SQLite", Kind::Sqlite), ("PostgreSQL", Kind::Postgres)];

pub struct Database {
    pub kind: Kind,
    /// A path or a URL.
    pub place: String,
    _folder: tempfile::TempDir,
}

impl Database {
    pub async fn new(kind: Kind) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut place = folder.path().join("bench.db").display().to_string();
        if kind == Kind::Postgres {
            let (server, name) = (
                std::env::var("TEST_POSTGRES_URL")?,
                format!("bench_{}", fastrand::u32(..)),
            );
            let client = connect(&server).await?;
            client
                .batch_execute(&format!("CREATE DATABASE {name}"))
                .await?;
            // So that no measurement pays for the writes of the one before.
            client.batch_execute("CHECKPOINT").await?;
            place = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        }
        Ok(Self {
            kind,
            place,
            _folder: folder,
        })
    }

    pub async fn inbox(&self) -> Result<Arc<dyn InboxStore>> {
        Ok(match self.kind {
            Kind::Sqlite => Arc::new(SqliteStore::open(&self.place).await?),
            Kind::Postgres => Arc::new(PostgresStore::connect(&self.place).await?),
        })
    }

    /// What a drained inbox's history takes on disk, indexes included.
    pub async fn history_bytes(&self) -> Result<i64> {
        const SQLITE: &str = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        const POSTGRES: &str = "SELECT pg_total_relation_size('tower_webhook.deliveries')";
        Ok(match self.kind {
            Kind::Sqlite => {
                rusqlite::Connection::open(&self.place)?.query_row(SQLITE, [], |row| row.get(0))?
            }
            Kind::Postgres => connect(&self.place)
                .await?
                .query_one(POSTGRES, &[])
                .await?
                .get(0),
        })
    }

    pub async fn receipts(&self) -> Result<Arc<dyn ReceiptStore>> {
        Ok(match self.kind {
            Kind::Sqlite => Arc::new(SqliteStore::open(&self.place).await?),
            Kind::Postgres => Arc::new(PostgresStore::connect(&self.place).await?),
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Or its vacuuming would compete with the next measurement.
        if let (Kind::Postgres, Some((server, name))) = (self.kind, self.place.rsplit_once('/')) {
            std::process::Command::new("psql")
                .args([
                    &format!("{server}/postgres"),
                    "-qc",
                    &format!("DROP DATABASE {name} WITH (FORCE)"),
                ])
                .output()
                .ok();
        }
    }
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
