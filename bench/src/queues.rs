//! The inbox, apalis and a plain INSERT behind one interface, all with synced commits.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use apalis::prelude::*;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use tower_webhook::store::{Admission, rusqlite, tokio_postgres};
use tower_webhook::{Delivery, Inbox};

use crate::stores::{Database, Kind, connect};

const CONCURRENCY: usize = 64;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Job {
    id: String,
    event: String,
    body: String,
}

#[derive(Clone)]
pub enum Queue {
    Inbox(Inbox),
    ApalisSqlite(sqlx::SqlitePool),
    ApalisPostgres(apalis_postgres::PgPool),
    InsertSqlite(Arc<Mutex<rusqlite::Connection>>),
    /// A connection for each sender.
    InsertPostgres(Arc<[(tokio_postgres::Client, tokio_postgres::Statement)]>),
}

impl Queue {
    pub async fn apalis(database: &Database) -> Result<Self> {
        if database.kind == Kind::Postgres {
            let pool = apalis_postgres::PgPool::connect(&database.place).await?;
            apalis_postgres::PostgresStorage::setup(&pool).await?;
            return Ok(Self::ApalisPostgres(pool));
        }
        let options = SqliteConnectOptions::new()
            .filename(&database.place)
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(60));
        let options = options
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        // Its setup turns `synchronous` off, so the measurement gets other connections.
        let for_setup = sqlx::SqlitePool::connect_with(options.clone()).await?;
        apalis_sqlite::SqliteStorage::setup(&for_setup).await?;
        for_setup.close().await;
        Ok(Self::ApalisSqlite(
            sqlx::SqlitePool::connect_with(options).await?,
        ))
    }

    pub async fn insert(database: &Database, senders: usize) -> Result<Self> {
        const TABLE: &str =
            "CREATE TABLE IF NOT EXISTS deliveries (id text PRIMARY KEY, event text, body bytea)";
        if database.kind == Kind::Sqlite {
            let connection = rusqlite::Connection::open(&database.place)?;
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {TABLE}"
            ))?;
            return Ok(Self::InsertSqlite(Arc::new(Mutex::new(connection))));
        }
        let mut connections = Vec::new();
        for _ in 0..senders {
            let client = connect(&database.place).await?;
            client.batch_execute(TABLE).await?;
            let statement = client
                .prepare("INSERT INTO deliveries VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .await?;
            connections.push((client, statement));
        }
        Ok(Self::InsertPostgres(connections.into()))
    }

    pub async fn push(self, sender: usize, delivery: Delivery) -> Result<()> {
        let job = || Job {
            id: delivery.id().to_owned(),
            event: delivery.event().to_owned(),
            body: String::from_utf8_lossy(delivery.payload()).into_owned(),
        };
        match self {
            Self::Inbox(inbox) => ensure!(inbox.accept(&delivery).await? == Admission::Stored),
            Self::ApalisSqlite(pool) => {
                apalis_sqlite::SqliteStorage::new(&pool).push(job()).await?
            }
            Self::ApalisPostgres(pool) => {
                apalis_postgres::PostgresStorage::new(&pool)
                    .push(job())
                    .await?
            }
            Self::InsertSqlite(connection) => {
                let insert = move || {
                    let row = (delivery.id(), delivery.event(), &delivery.payload()[..]);
                    connection
                        .lock()
                        .unwrap()
                        .prepare_cached("INSERT OR IGNORE INTO deliveries VALUES (?1, ?2, ?3)")?
                        .execute(row)
                };
                tokio::task::spawn_blocking(insert).await??;
            }
            Self::InsertPostgres(connections) => {
                let (client, statement) = &connections[sender];
                client
                    .execute(
                        statement,
                        &[&delivery.id(), &delivery.event(), &&delivery.payload()[..]],
                    )
                    .await?;
            }
        }
        Ok(())
    }

    /// Deliveries a second through a handler that does nothing. The inbox is timed until its last
    /// completion is on disk; apalis only until its last handler has run, or for four seconds.
    pub async fn drain(self, backlog: usize) -> Result<f64> {
        let (handled, started) = (Arc::new(AtomicUsize::new(0)), Instant::now());
        let counter = handled.clone();
        let handle = move |_: Job| {
            counter.fetch_add(1, Relaxed);
            async { Ok::<_, BoxDynError>(()) }
        };
        let done = async {
            while handled.load(Relaxed) < backlog && started.elapsed() < Duration::from_secs(4) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        macro_rules! work {
            ($backend:ident :: $storage:ident, $pool:expr) => {{
                let backend = $backend::$storage::new(&$pool).with_config($backend::Config::default().queue(std::any::type_name::<Job>()).batch_size(CONCURRENCY));
                tokio::select! {
                    ended = WorkerBuilder::new("bench").backend(backend).concurrency(CONCURRENCY).build(handle).run() => return Err(anyhow!("{ended:?}")),
                    () = done => handled.load(Relaxed),
                }
            }};
        }
        let count = match self {
            Self::Inbox(inbox) => {
                inbox
                    .worker(do_nothing())
                    .concurrency(CONCURRENCY as u32)
                    .drain()
                    .await?
                    .completed as usize
            }
            Self::ApalisSqlite(pool) => work!(apalis_sqlite::SqliteStorage, pool),
            Self::ApalisPostgres(pool) => work!(apalis_postgres::PostgresStorage, pool),
            _ => unreachable!("a plain table has no worker"),
        };
        ensure!(count > 0, "nothing was handled");
        Ok(count as f64 / started.elapsed().as_secs_f64())
    }
}

pub fn do_nothing() -> tower_webhook::Handlers {
    tower_webhook::Handlers::new().otherwise(|_| async { Ok(()) })
}
