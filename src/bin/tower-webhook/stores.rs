//! Opens the store that a URL names. No error repeats the URL, which can hold a password.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tower_webhook::Inbox;
use tower_webhook::store::{
    InboxStore, MemoryStore, PostgresStore, ReceiptStore, RedisStore, SqliteStore,
};

use crate::{options, printable};

pub const DEFAULT_INBOX: &str = "sqlite:webhooks.db";

pub struct StoreUrl<'a> {
    location: Location<'a>,
    /// Whether opening the store may create or migrate it.
    may_create: bool,
}

enum Location<'a> {
    Memory,
    Sqlite(PathBuf),
    Postgres(&'a str),
    Redis(&'a str),
}

impl<'a> StoreUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let location = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => sqlite_location(rest.strip_prefix("//").unwrap_or(rest))?,
            "postgres" | "postgresql" => Location::Postgres(url),
            "redis" | "rediss" | "redis+unix" | "valkey" | "valkeys" | "valkey+unix" | "unix" => {
                Location::Redis(url)
            }
            _ if url == "memory" => Location::Memory,
            _ if starts_with_a_setting(url) => Location::Postgres(url),
            _ => bail!("bad store URL; write memory, sqlite:PATH, postgres://… or redis://…"),
        };
        Ok(Self {
            location,
            may_create: true,
        })
    }

    /// Makes opening fail if the store is missing or needs a migration. A mistyped URL then creates
    /// nothing, and a newer program does not lock out the receivers that are running.
    pub fn existing(mut self) -> Self {
        self.may_create = false;
        self
    }

    /// Returns the receiver's name. A shared server has no default, because two services with one
    /// name would take each other's deliveries for duplicates.
    pub fn name<'n>(&self, given: Option<&'n str>) -> Result<&'n str> {
        match (given, &self.location) {
            (Some(name), _) => Ok(name),
            (None, Location::Memory | Location::Sqlite(_)) => Ok("default"),
            (None, Location::Postgres(_) | Location::Redis(_)) => bail!(
                "--name is required on PostgreSQL and Redis; give replicas of one service the \
                 same name, and different services different names"
            ),
        }
    }

    pub async fn receipts(&self) -> Result<Arc<dyn ReceiptStore>> {
        Ok(match &self.location {
            Location::Memory => Arc::new(MemoryStore::new()),
            Location::Sqlite(path) => Arc::new(self.sqlite(path).await?),
            Location::Postgres(url) => Arc::new(self.postgres(url).await?),
            Location::Redis(url) => Arc::new(RedisStore::connect(url).await?),
        })
    }

    pub async fn inbox(&self) -> Result<Arc<dyn InboxStore>> {
        Ok(match &self.location {
            Location::Sqlite(path) => Arc::new(self.sqlite(path).await?),
            Location::Postgres(url) => Arc::new(self.postgres(url).await?),
            Location::Memory | Location::Redis(_) => {
                bail!(
                    "an inbox must be durable: use sqlite:PATH or postgres://…; \
                     memory and Redis are for --dedupe"
                )
            }
        })
    }

    async fn sqlite(&self, path: &Path) -> Result<SqliteStore> {
        if self.may_create {
            return Ok(SqliteStore::open(path).await?);
        }
        ensure_exists(path)?;
        Ok(SqliteStore::open_existing(path).await?)
    }

    async fn postgres(&self, url: &str) -> Result<PostgresStore> {
        if self.may_create {
            return Ok(PostgresStore::connect(url).await?);
        }
        Ok(PostgresStore::connect_existing(url).await?)
    }
}

/// Whether this is PostgreSQL's other form of connection string, such as `host=db user=bot`.
fn starts_with_a_setting(text: &str) -> bool {
    let (keyword, _value) = text.split_once('=').unwrap_or_default();
    let keyword = keyword.trim();
    !keyword.is_empty() && keyword.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}

/// Reads what follows `sqlite:` as sqlx does: a percent-encoded path, and then options.
fn sqlite_location(text: &str) -> Result<Location<'static>> {
    let (path, options) = text.split_once('?').unwrap_or((text, ""));
    let path = percent_decode_str(path).decode_utf8();

    // Version 0.1 took all of the text for a file's name, so such a file may hold deliveries.
    if Path::new(text).is_file() {
        if path.as_deref() != Ok(text) {
            eprintln!(
                "note: using the existing file `{}`, whose name is the whole URL",
                printable(text)
            );
        }
        return Ok(Location::Sqlite(text.into()));
    }

    let path = path.context("the SQLite URL's path is not valid UTF-8")?;
    ensure!(!path.is_empty(), "bad store URL; write sqlite:PATH");
    let mut is_in_memory = path == ":memory:";
    let path = PathBuf::from(&*path);
    for option in options.split_terminator('&') {
        match option.split_once('=').unwrap_or((option, "")) {
            ("mode", "rwc") | ("cache", "private" | "shared") | ("immutable", "false" | "0") => {}
            ("mode", "rw") => ensure_exists(&path)?,
            ("mode", "memory") => is_in_memory = true,
            ("mode", _) => bail!("a SQLite URL's mode must be rw, rwc or memory"),
            (name, _) => bail!("the SQLite option `{name}` is not supported"),
        }
    }
    if is_in_memory {
        return Ok(Location::Memory);
    }
    Ok(Location::Sqlite(path))
}

fn ensure_exists(path: &Path) -> Result<()> {
    ensure!(
        path.exists(),
        "cannot open {}: no such file",
        path.display()
    );
    Ok(())
}

/// Says that `name` is not one of a store's `receivers`, and which names are.
pub fn unknown_receiver(name: &str, receivers: &[String]) -> String {
    let known = match receivers {
        [] => "none yet".to_owned(),
        _ => format!("`{}`", receivers.join("`, `")),
    };
    printable(&format!(
        "the store has no receiver named `{name}`; it has {known}"
    ))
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
