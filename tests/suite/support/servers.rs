//! The servers that `scripts/with-servers` starts.

use std::process::Command;

use super::*;

/// Returns a variable that `scripts/with-servers` sets, such as a server's URL.
pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

pub fn unique_name() -> String {
    format!("test_{:016x}", fastrand::u64(..))
}

/// An empty PostgreSQL database, which is deleted when this value is dropped.
#[cfg(feature = "postgres")]
pub struct Database {
    pub url: String,
    pub name: String,
    server_url: String,
}

#[cfg(feature = "postgres")]
impl Database {
    pub async fn new() -> Self {
        Self::on("TEST_POSTGRES_URL").await
    }

    /// Creates the database on the server whose URL is in this variable.
    pub async fn on(variable: &str) -> Self {
        let server_url = server(variable);
        let name = unique_name();
        let client = connect(&server_url).await;
        let create = format!("CREATE DATABASE {name}");
        client.batch_execute(&create).await.unwrap();

        let query_start = server_url.find('?').unwrap_or(server_url.len());
        let (address, query) = server_url.split_at(query_start);
        let (host, _default_database) = address.rsplit_once('/').unwrap();
        Self {
            url: format!("{host}/{name}{query}"),
            name,
            server_url,
        }
    }

    pub async fn store(&self) -> PostgresStore {
        PostgresStore::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        let client = connect(&self.url).await;
        client.batch_execute(statements).await.unwrap();
    }

    /// Runs a query that selects one `bigint`.
    pub async fn number(&self, query: &str) -> i64 {
        let client = connect(&self.url).await;
        client.query_typed_one(query, &[]).await.unwrap().get(0)
    }
}

#[cfg(feature = "postgres")]
impl Drop for Database {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let _ = Command::new("psql")
            .args([&self.server_url, "-qc", &statement])
            .output();
    }
}

#[cfg(feature = "postgres")]
pub async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}

/// Starts a Redis server for one test, and waits until it is ready.
pub async fn start_redis(port: u16, options: &str) -> Process {
    let redis = Process::spawn(
        Command::new("redis-server")
            .args(["--bind", "127.0.0.1"])
            .args(["--port", &port.to_string()])
            .args(["--save", ""])
            .args(options.split_whitespace()),
    );
    eventually(async || redis.stdout().contains("Ready to accept")).await;
    redis
}
