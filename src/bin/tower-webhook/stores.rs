//! Opens the store that a URL names. No error repeats the URL, which can hold a password.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tower_webhook::Inbox;
use tower_webhook::store::{
    InboxStore, MemoryStore, PostgresStore, ReceiptStore, RedisStore, SqliteStore,
};

use crate::options;

pub const DEFAULT_INBOX: &str = "sqlite:webhooks.db";

pub enum StoreUrl<'a> {
    Memory,
    Sqlite(&'a Path),
    Postgres(&'a str),
    Redis(&'a str),
}

impl<'a> StoreUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self> {
        Ok(match url.split_once(':') {
            None if url == "memory" => Self::Memory,
            Some(("sqlite", path)) if !path.is_empty() => {
                Self::Sqlite(Path::new(path.strip_prefix("//").unwrap_or(path)))
            }
            Some(("postgres" | "postgresql", _)) => Self::Postgres(url),
            Some(("redis" | "rediss" | "valkey" | "valkeys", _)) => Self::Redis(url),
            _ => bail!("bad store URL; write memory, sqlite:PATH, postgres://… or redis://…"),
        })
    }

    /// Returns an error if a SQLite file is missing, so that a mistyped path does not create an
    /// empty store.
    pub fn existing(self) -> Result<Self> {
        if let Self::Sqlite(path) = self {
            ensure!(
                path.exists(),
                "cannot open {}: no such file",
                path.display()
            );
        }
        Ok(self)
    }

    /// Returns the receiver's name. A shared server has no default, because two services with one
    /// name would take each other's deliveries for duplicates.
    pub fn name<'n>(&self, given: Option<&'n str>) -> Result<&'n str> {
        match (given, self) {
            (Some(name), _) => Ok(name),
            (None, Self::Memory | Self::Sqlite(_)) => Ok("default"),
            (None, Self::Postgres(_) | Self::Redis(_)) => bail!(
                "--name is required on PostgreSQL and Redis; give replicas of one service the \
                 same name, and different services different names"
            ),
        }
    }

    pub async fn receipts(&self) -> Result<Arc<dyn ReceiptStore>> {
        Ok(match *self {
            Self::Memory => Arc::new(MemoryStore::new()),
            Self::Sqlite(path) => Arc::new(SqliteStore::open(path).await?),
            Self::Postgres(url) => Arc::new(PostgresStore::connect(url).await?),
            Self::Redis(url) => Arc::new(RedisStore::connect(url).await?),
        })
    }

    pub async fn inbox(&self) -> Result<Arc<dyn InboxStore>> {
        Ok(match *self {
            Self::Sqlite(path) => Arc::new(SqliteStore::open(path).await?),
            Self::Postgres(url) => Arc::new(PostgresStore::connect(url).await?),
            Self::Memory | Self::Redis(_) => {
                bail!(
                    "an inbox must be durable: use sqlite:PATH or postgres://…; \
                     memory and Redis are for --dedupe"
                )
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Encryption {
    /// A file of keys for stored payloads, one on each line with the newest first, to use instead
    /// of WEBHOOK_ENCRYPTION_KEY
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<PathBuf>,
}

impl Encryption {
    /// Makes the inbox encrypt its payloads, if there are keys.
    pub fn apply(&self, inbox: Inbox) -> Result<Inbox> {
        let files = self.encryption_key_file.as_slice();
        match options::secrets(files, "WEBHOOK_ENCRYPTION_KEY")? {
            Some(keys) => Ok(inbox.encrypt_with(&keys)?),
            None => Ok(inbox),
        }
    }
}
