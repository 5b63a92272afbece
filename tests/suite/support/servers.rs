//! The servers that `scripts/with-servers` starts.

use super::*;

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

pub fn unique_name() -> String {
    format!("test_{:016x}", fastrand::u64(..))
}

/// An empty database, dropped with this value.
pub struct Database {
    pub url: String,
    pub name: String,
    server: String,
}

impl Database {
    pub async fn new() -> Self {
        Self::on("TEST_POSTGRES_URL").await
    }

    pub async fn on(variable: &str) -> Self {
        let (server, name) = (server(variable), unique_name());
        connect(&server)
            .await
            .batch_execute(&format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        let (address, query) = server.split_at(server.find('?').unwrap_or(server.len()));
        Self {
            url: format!("{}/{name}{query}", address.rsplit_once('/').unwrap().0),
            name,
            server,
        }
    }

    pub async fn store(&self) -> PostgresStore {
        PostgresStore::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        connect(&self.url)
            .await
            .batch_execute(statements)
            .await
            .unwrap();
    }

    pub async fn number(&self, query: &str) -> i64 {
        connect(&self.url)
            .await
            .query_typed_one(query, &[])
            .await
            .unwrap()
            .get(0)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        std::process::Command::new("psql")
            .args([&self.server, "-qc", &drop])
            .output()
            .ok();
    }
}

pub async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}

pub async fn start_redis(port: u16, options: &str) -> Process {
    let redis = Process::spawn(
        std::process::Command::new("redis-server")
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &port.to_string(),
            ])
            .args(options.split_whitespace()),
    );
    eventually(async || redis.stdout().contains("Ready to accept")).await;
    redis
}
