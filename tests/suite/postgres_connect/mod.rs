//! How the PostgreSQL store gets a connection. Where it should act as psql does, psql is asked too.

mod authorities;
mod certificates;
#[cfg(feature = "cli")]
mod environment;
mod failover;
mod handshake;
mod strings;
mod tls;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// Checks that both psql and the store connect.
async fn both_connect(target: &str) {
    assert!(psql_connects(target).await, "psql refuses {target}");
    connects(target).await;
}

/// Checks that psql does not connect, and that the store fails for this cause.
async fn both_refuse(target: &str, cause: &str) {
    assert!(!psql_connects(target).await, "psql accepts {target}");
    refuses(target, cause).await;
}

async fn connects(target: &str) -> PostgresStore {
    match PostgresStore::connect(target).await {
        Ok(store) => store,
        Err(error) => panic!("{target}: {error}"),
    }
}

async fn refuses(target: &str, cause: &str) -> StoreError {
    let Err(error) = PostgresStore::connect(target).await else {
        panic!("the store accepts {target}");
    };
    assert!(error.to_string().contains(cause), "{target}: {error}");
    error
}

async fn psql_connects(target: &str) -> bool {
    let home = scratch();
    run(&mut psql(home.path(), target)).await.code == 0
}

/// Returns a command that only connects, with `home` as its home and no `PG*` variables.
fn psql(home: &Path, target: &str) -> Command {
    let mut command = isolated("psql".as_ref(), home);
    command.env("HOME", home).env("PATH", server("PATH"));
    command.args(["--no-password", "--command=", "--dbname", target]);
    command
}

/// Returns a URL with the role `app` and the server's port.
fn url(postgres: &Postgres, host: &str, query: &str) -> String {
    let port = postgres.addr().port();
    format!("postgres://app@{host}:{port}/postgres?{query}")
}

/// Lets `app` in by these lines of `pg_hba.conf` alone, from the next restart.
async fn admit(postgres: &Postgres, rules: &str) {
    let rules = format!("host all test 127.0.0.1/32 trust\n{rules}\n");
    fs::write(data_dir(postgres).await.join("pg_hba.conf"), rules).unwrap();
}

/// Changes a setting from the next restart.
async fn set(postgres: &Postgres, name: &str, value: &str) {
    let statement = format!("ALTER SYSTEM SET {name} = '{value}'");
    postgres.execute(&statement).await;
}

/// Copies a file to where the server can read it, and names it in a setting.
async fn set_file(postgres: &Postgres, name: &str, file: &str) {
    let data = data_dir(postgres).await;
    let copy = data.join(name);
    fs::copy(file, &copy).unwrap();
    std::os::unix::fs::chown(&copy, Some(data.metadata().unwrap().uid()), None).unwrap();
    set(postgres, name, name).await;
}

async fn data_dir(postgres: &Postgres) -> PathBuf {
    let client = connect(&postgres.admin_url()).await;
    let row = client.query_one("SHOW data_directory", &[]).await.unwrap();
    row.get::<_, &str>(0).into()
}

/// Ends the store's connections, so that its next call needs a new one.
async fn disconnect_app(postgres: &Postgres) {
    const TERMINATE: &str = "
        SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = 'app'";

    eventually(async || postgres.number(TERMINATE).await == 0).await;
}
