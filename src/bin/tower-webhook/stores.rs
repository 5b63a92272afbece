//! Opens the store that a URL names. No error repeats the URL, which can hold a password.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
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

    /// For commands that only look: a mistyped path should not become a new, empty store.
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

    /// A shared server needs a name, or two services would swallow each other's deliveries.
    pub fn name<'n>(&self, given: Option<&'n str>) -> Result<&'n str> {
        let default = matches!(self, Self::Memory | Self::Sqlite(_)).then_some("default");
        given
            .or(default)
            .context("--name is required on PostgreSQL and Redis: replicas share one, and different services must not")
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
                    "an inbox must be durable: use sqlite:PATH or postgres://…; memory and Redis are for --dedupe"
                )
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Encryption {
    /// A file of keys for stored payloads, one on each line with the newest first, instead of the WEBHOOK_ENCRYPTION_KEY variable
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<PathBuf>,
}

impl Encryption {
    pub fn apply(&self, inbox: Inbox) -> Result<Inbox> {
        match options::secrets(
            self.encryption_key_file.as_slice(),
            "WEBHOOK_ENCRYPTION_KEY",
        )? {
            Some(keys) => Ok(inbox.encrypt_with(&keys)?),
            None => Ok(inbox),
        }
    }
}
