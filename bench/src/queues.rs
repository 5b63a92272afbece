//! The inbox, apalis and a plain INSERT behind one interface. All of them sync every commit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use apalis::prelude::*;
use apalis_postgres::{PgPool, PostgresStorage};
use apalis_sqlite::SqliteStorage;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use tower_webhook::store::{Admission, rusqlite, tokio_postgres};
use tower_webhook::{Delivery, Handlers, Inbox};

use crate::measure::rate;
use crate::stores::{Database, Kind, connect};

const CONCURRENCY: usize = 64;
const APALIS_TIME_LIMIT: Duration = Duration::from_secs(4);
const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS deliveries (id text PRIMARY KEY, event text, body bytea)";

#[derive(Clone)]
pub enum Queue {
    Inbox(Inbox),
    ApalisSqlite(SqlitePool),
    ApalisPostgres(PgPool),
    InsertSqlite(Arc<Mutex<rusqlite::Connection>>),
    /// Each sender has a connection of its own, with the INSERT prepared on it.
    InsertPostgres(Arc<[(tokio_postgres::Client, tokio_postgres::Statement)]>),
}

impl Queue {
    pub async fn apalis(database: &Database) -> Result<Self> {
        if database.kind != Kind::Sqlite {
            let pool = PgPool::connect(&database.location).await?;
            PostgresStorage::setup(&pool).await?;
            return Ok(Self::ApalisPostgres(pool));
        }

        let options = SqliteConnectOptions::new()
            .filename(&database.location)
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(60))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        // `setup` turns `synchronous` off on its connection, so it gets a pool of its own.
        let setup_pool = SqlitePool::connect_with(options.clone()).await?;
        SqliteStorage::setup(&setup_pool).await?;
        setup_pool.close().await;
        Ok(Self::ApalisSqlite(SqlitePool::connect_with(options).await?))
    }

    pub async fn insert(database: &Database, senders: usize) -> Result<Self> {
        if database.kind == Kind::Sqlite {
            let connection = rusqlite::Connection::open(&database.location)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            connection.execute_batch(CREATE_TABLE)?;
            return Ok(Self::InsertSqlite(Arc::new(Mutex::new(connection))));
        }

        let mut connections = Vec::new();
        for _ in 0..senders {
            let client = connect(&database.location).await?;
            client.batch_execute(CREATE_TABLE).await?;
            let statement = client
                .prepare("INSERT INTO deliveries VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .await?;
            connections.push((client, statement));
        }
        Ok(Self::InsertPostgres(connections.into()))
    }

    /// Stores `deliveries` from concurrent senders, and returns the deliveries per second.
    pub async fn push_all(
        &self,
        deliveries: Vec<Delivery>,
        senders: usize,
        time_limit: Duration,
    ) -> Result<f64> {
        let queue = self.clone();
        rate(deliveries, senders, time_limit, move |sender, delivery| {
            queue.clone().push(sender, delivery)
        })
        .await
    }

    /// Stores one delivery for the sender with this index, and waits for the commit.
    pub async fn push(self, sender: usize, delivery: Delivery) -> Result<()> {
        match self {
            Self::Inbox(inbox) => ensure!(inbox.accept(&delivery).await? == Admission::Stored),
            Self::ApalisSqlite(pool) => SqliteStorage::new(&pool).push(Job::new(&delivery)).await?,
            Self::ApalisPostgres(pool) => {
                PostgresStorage::new(&pool)
                    .push(Job::new(&delivery))
                    .await?;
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
                let body: &[u8] = delivery.payload();
                client
                    .execute(statement, &[&delivery.id(), &delivery.event(), &body])
                    .await?;
            }
        }
        Ok(())
    }

    /// Runs a handler that does nothing on the backlog, and returns the deliveries per second.
    ///
    /// The inbox is timed until its last completion is on disk. apalis is timed only until its last
    /// handler has run, or until [`APALIS_TIME_LIMIT`].
    pub async fn drain(self, backlog: usize) -> Result<f64> {
        let handled = Arc::new(AtomicUsize::new(0));
        let started = Instant::now();
        let counter = handled.clone();
        let handle = move |_: Job| {
            counter.fetch_add(1, Relaxed);
            async { Ok::<_, BoxDynError>(()) }
        };
        let apalis_done = async {
            while handled.load(Relaxed) < backlog && started.elapsed() < APALIS_TIME_LIMIT {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            handled.load(Relaxed)
        };
        // `push` files jobs under the name of their type.
        let queue_name = std::any::type_name::<Job>();

        let count = match self {
            Self::Inbox(inbox) => {
                let worker = inbox.worker(do_nothing()).concurrency(CONCURRENCY as u32);
                worker.drain().await?.completed as usize
            }
            Self::ApalisSqlite(pool) => {
                let config = apalis_sqlite::Config::default()
                    .queue(queue_name)
                    .batch_size(CONCURRENCY);
                let worker = WorkerBuilder::new("bench")
                    .backend(SqliteStorage::new(&pool).with_config(config))
                    .concurrency(CONCURRENCY)
                    .build(handle);
                run_until(worker.run(), apalis_done).await?
            }
            Self::ApalisPostgres(pool) => {
                let config = apalis_postgres::Config::default()
                    .queue(queue_name)
                    .batch_size(CONCURRENCY);
                let worker = WorkerBuilder::new("bench")
                    .backend(PostgresStorage::new(&pool).with_config(config))
                    .concurrency(CONCURRENCY)
                    .build(handle);
                run_until(worker.run(), apalis_done).await?
            }
            Self::InsertSqlite(_) | Self::InsertPostgres(_) => bail!("a plain table has no worker"),
        };
        ensure!(count > 0, "the worker handled no delivery");
        Ok(count as f64 / started.elapsed().as_secs_f64())
    }
}

pub fn do_nothing() -> Handlers {
    Handlers::new().otherwise(|_| async { Ok(()) })
}

/// A delivery as apalis stores it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Job {
    id: String,
    event: String,
    body: String,
}

impl Job {
    fn new(delivery: &Delivery) -> Self {
        Self {
            id: delivery.id().to_owned(),
            event: delivery.event().to_owned(),
            body: String::from_utf8_lossy(delivery.payload()).into_owned(),
        }
    }
}

/// Runs an apalis worker until `done` resolves. Returns an error if the worker stops first.
async fn run_until<T>(
    worker: impl Future<Output: std::fmt::Debug>,
    done: impl Future<Output = T>,
) -> Result<T> {
    tokio::select! {
        result = worker => bail!("the apalis worker stopped early: {result:?}"),
        output = done => Ok(output),
    }
}
