//! What one release has stored can be opened by every later release.
//!
//! `tests/formats/` holds what `write` left in each store when a format was frozen. To add the
//! files of a new format, run `TEST_SAVE_FORMAT=tests/formats/v2 scripts/test formats::`.

pub mod check;
pub mod samples;
mod write;

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// The frozen files, without their extensions.
const FROZEN: [&str; 1] = [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1")];

/// Where to save the current format, without an extension, if the caller asked for that.
fn save_prefix() -> Option<String> {
    std::env::var("TEST_SAVE_FORMAT").ok()
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_files_of_every_format_open_whole() {
    let dir = scratch();
    let file = dir.path().join("new.db");
    let store = SqliteStore::open(&file).await.unwrap();
    let completing = store.clone();
    write::inbox(store.clone(), move |ticket| {
        let store = completing.clone();
        async move { store.complete_with(ticket, |_| Ok(())).await.unwrap() }
    })
    .await;
    write::receipts(store.clone()).await;
    if let Some(prefix) = save_prefix() {
        let connection = rusqlite::Connection::open(&file).unwrap();
        let copy = format!("{prefix}.sqlite");
        connection.execute("VACUUM INTO ?", [copy]).unwrap();
    }
    check::inbox_and_receipts(store).await;

    for prefix in FROZEN {
        let dir = scratch();
        let file = dir.path().join("old.db");
        std::fs::copy(format!("{prefix}.sqlite"), &file).unwrap();
        check::inbox_and_receipts(SqliteStore::open(&file).await.unwrap()).await;
    }
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn postgres_dumps_of_every_format_open_whole() {
    let database = Database::new().await;
    let store = database.store().await;
    let url = database.url.clone();
    write::inbox(store.clone(), move |ticket| {
        let url = url.clone();
        async move {
            let client = connect(&url).await;
            client
                .execute(PostgresStore::COMPLETE, &[&ticket.entry, &ticket.token])
                .await
                .unwrap();
        }
    })
    .await;
    write::receipts(store.clone()).await;
    if let Some(prefix) = save_prefix() {
        std::fs::write(format!("{prefix}.sql"), dump(&database).await).unwrap();
    }
    check::inbox_and_receipts(store).await;

    for prefix in FROZEN {
        let database = Database::new().await;
        let mut restore = Command::new("psql");
        restore.args([&database.url, "-qv", "ON_ERROR_STOP=1"]);
        restore.args(["-f", &format!("{prefix}.sql")]);
        run(&mut restore).await.ok();
        check::inbox_and_receipts(database.store().await).await;
    }
}

#[cfg(feature = "postgres")]
async fn dump(database: &Database) -> String {
    let mut pg_dump = Command::new("pg_dump");
    pg_dump.args(["--no-owner", &database.url]);
    let dump = run(&mut pg_dump).await.ok();
    // Older versions of psql do not know these two commands.
    dump.split_inclusive('\n')
        .filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"))
        .collect()
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn redis_snapshots_of_every_format_open_whole() {
    let dir = scratch();
    let (_redis, url) = start_redis_in(dir.path()).await;
    let store = RedisStore::connect(&url).await.unwrap();
    write::receipts(store.clone()).await;
    if let Some(prefix) = save_prefix() {
        run(Command::new("redis-cli").args(["-u", &url, "SAVE"]))
            .await
            .ok();
        std::fs::copy(dir.path().join("dump.rdb"), format!("{prefix}.rdb")).unwrap();
    }
    check::receipts(store).await;

    for prefix in FROZEN {
        let dir = scratch();
        std::fs::copy(format!("{prefix}.rdb"), dir.path().join("dump.rdb")).unwrap();
        let (_redis, url) = start_redis_in(dir.path()).await;
        check::receipts(RedisStore::connect(&url).await.unwrap()).await;
    }
}

/// Returns a server that keeps its snapshot in `dir`, and its URL.
#[cfg(feature = "redis")]
async fn start_redis_in(dir: &Path) -> (Process, String) {
    let (_, addr) = refusing_port();
    let redis = start_redis(addr.port(), &format!("--dir {}", dir.display())).await;
    (redis, format!("redis://{addr}"))
}
