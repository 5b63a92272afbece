//! Which files can be opened, and what opening does to them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::*;

/// Gives `webhooks.db` a newer schema, and creates `corrupt.db`.
async fn create_unusable_files(dir: &Path) {
    execute(&open(dir).await, "INSERT INTO webhook_schema VALUES (99)").await;
    std::fs::write(dir.join("corrupt.db"), "not a database".repeat(100)).unwrap();
}

#[tokio::test]
async fn a_failure_to_open_has_a_kind_and_a_source() {
    let dir = scratch();
    create_unusable_files(dir.path()).await;
    let error_of = async |file| SqliteStore::open(dir.path().join(file)).await.unwrap_err();

    let newer = error_of("webhooks.db").await;
    assert_eq!(newer.kind(), StoreErrorKind::NewerSchema);

    let corrupt = error_of("corrupt.db").await;
    assert_eq!(corrupt.kind(), StoreErrorKind::Other);
    let text = corrupt.to_string();
    assert!(text.starts_with("cannot open "), "{text}");
    assert!(
        text.contains("corrupt.db: file is not a database"),
        "{text}"
    );
    assert!(find_source::<rusqlite::Error>(&corrupt).is_some());

    let missing = error_of("none/x.db").await;
    let cause = find_source::<std::io::Error>(&missing).unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);

    let in_memory = SqliteStore::open(":memory:").await.unwrap_err();
    assert!(in_memory.to_string().contains("needs a file"));
}

#[tokio::test]
async fn eight_openers_migrate_one_file_at_once() {
    let dir = scratch();
    let stores = join_all((0..8).map(|_| open(dir.path()))).await;
    let versions: i64 = select(&stores[0], "SELECT count(*) FROM webhook_schema").await;
    assert_eq!(versions, 2);
}

#[tokio::test]
async fn a_newer_format_opens_only_if_it_says_that_it_is_compatible() {
    let dir = scratch();
    let file = dir.path().join(FILE);
    let store = open(dir.path()).await;
    let format_3 = "
        INSERT INTO webhook_schema VALUES (3);
        INSERT INTO webhook_compatibility VALUES (3, 2, '0.2.0');
        ALTER TABLE webhook_jobs ADD COLUMN priority INTEGER";
    execute(&store, format_3).await;

    let inbox = open_inbox(dir.path()).await;
    accept_pushes(&inbox, 0..1).await;
    assert_eq!(drain(&inbox).await.completed, 1);
    SqliteStore::open_existing(&file).await.unwrap();

    let format_4 = "
        INSERT INTO webhook_schema VALUES (4);
        INSERT INTO webhook_compatibility VALUES (4, 3, '0.7.1')";
    execute(&store, format_4).await;
    for error in [
        SqliteStore::open(&file).await.unwrap_err(),
        SqliteStore::open_existing(&file).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), StoreErrorKind::NewerSchema);
        assert!(error.to_string().contains("0.7.1"), "{error}");
    }
}

#[tokio::test]
async fn open_existing_leaves_other_files_exactly_as_they_are() {
    let dir = scratch();
    let path = |name| dir.path().join(name);
    std::fs::write(path("empty.db"), "").unwrap();
    std::fs::copy(migration::FORMAT_1, path("old.db")).unwrap();
    for (name, mode) in [("foreign.db", "DELETE"), ("foreign-wal.db", "WAL")] {
        let sql = format!("PRAGMA journal_mode = {mode}; CREATE TABLE users (name)");
        let connection = Connection::open(path(name)).unwrap();
        connection.execute_batch(&sql).unwrap();
    }
    let before = contents(dir.path());

    for (name, cause) in [
        ("missing.db", "No such file"),
        ("empty.db", "has ever used"),
        ("foreign.db", "has ever used"),
        ("foreign-wal.db", "has ever used"),
        ("old.db", "version 1"),
    ] {
        let error = SqliteStore::open_existing(path(name)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(contents(dir.path()) == before, "{name} was changed");
    }
}

#[tokio::test]
async fn looking_at_a_store_needs_no_write_lock_and_changes_nothing() {
    let dir = scratch();
    accept_pushes(&open_inbox(dir.path()).await, 0..3).await;
    let before = contents(dir.path());

    let lock = plain_connection(dir.path());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let store = SqliteStore::open_existing(dir.path().join(FILE)).await;
    let inbox = Inbox::new("default", store.unwrap());
    assert_eq!(count(&inbox, State::Received).await, 3);
    assert_eq!(entries(&inbox).await.len(), 3);

    drop(lock);
    drop(inbox);
    assert!(contents(dir.path()) == before);
}

/// Returns the bytes of each file in `dir`.
fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = dir.read_dir().unwrap().map(|file| file.unwrap().path());
    paths
        .map(|path| (path.clone(), std::fs::read(path).unwrap()))
        .collect()
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_newer_schema_a_corrupt_file_and_a_missing_folder_are_named_at_start_up() {
    let dir = scratch();
    create_unusable_files(dir.path()).await;
    for (file, cause) in [
        ("webhooks.db", "version 99, newer"),
        ("corrupt.db", "not a database"),
        ("none/x.db", "No such file"),
        (":memory:", "must be durable"),
    ] {
        let mut serve = cli(dir.path(), &format!("serve --inbox sqlite:{file}"));
        run(&mut serve).await.fails_with(cause);
    }
}
