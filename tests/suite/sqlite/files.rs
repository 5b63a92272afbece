//! What the three files hold, and what happens when one of them is lost.

use std::fs;

use super::*;

/// Counts the entries in a copy of the database file, without its log.
async fn entries_in_copy(dir: &Path) -> usize {
    let copy = scratch();
    fs::copy(dir.join(FILE), copy.path().join(FILE)).unwrap();
    entries(&open_inbox(copy.path()).await).await.len()
}

/// Opens a connection that stays attached to the log.
fn bystander(dir: &Path) -> Connection {
    let connection = plain_connection(dir);
    connection.execute_batch("PRAGMA schema_version").unwrap();
    connection
}

#[tokio::test]
async fn the_file_alone_holds_everything_once_the_store_is_dropped() {
    let dir = scratch();
    accept_pushes(&open_inbox(dir.path()).await, 0..20).await;
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    assert_eq!(entries_in_copy(dir.path()).await, 20);

    let _bystander = bystander(dir.path());
    let inbox = open_inbox(dir.path()).await;
    let worker = start(inbox.worker(Seen::default().succeeding()));
    accept_pushes(&inbox, 20..40).await;
    worker.stop().await;
    drop(inbox);
    assert_eq!(entries_in_copy(dir.path()).await, 40);
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_file_alone_holds_everything_once_the_program_has_stopped() {
    for (arguments, has_bystander) in [
        ("serve --no-worker", false),
        ("serve", true),
        ("serve --metrics-addr 127.0.0.1:0", false),
    ] {
        let dir = scratch();
        let mut server = Process::listening(&mut cli(dir.path(), arguments)).await;
        let _bystander = has_bystander.then(|| bystander(dir.path()));
        let http = Http::new();
        for number in 0..10 {
            assert_eq!(http.deliver(server.addr, &push(number)).await.status, 202);
        }
        server.terminate().await;
        let stored = entries_in_copy(dir.path()).await;
        assert_eq!(stored, 10, "{arguments}");
    }
}

#[tokio::test]
async fn a_completed_payload_is_in_no_file_once_the_store_is_idle_or_dropped() {
    let dir = scratch();
    let is_in = |name, number| find_in_file(&dir.path().join(name), &noise(number, 32)).is_some();
    let inbox = open_inbox(dir.path()).await;
    inbox.accept(&large_push(1, 500).delivery()).await.unwrap();
    eventually(async || !is_in(LOG, 1)).await;

    // A worker that finds nothing to do does not keep the store from being idle.
    let worker = inbox.worker(Seen::default().succeeding());
    let worker = start(worker.poll_interval(ms(20)));
    inbox.accept(&large_push(2, 500).delivery()).await.unwrap();
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    eventually(async || dir.path().join(LOG).metadata().unwrap().len() == 0).await;
    worker.stop().await;

    let _bystander = bystander(dir.path());
    inbox.accept(&large_push(3, 500).delivery()).await.unwrap();
    drain(&inbox).await;
    inbox.accept(&large_push(4, 500).delivery()).await.unwrap();
    drop(inbox);
    for number in 1..=3 {
        assert!(!is_in(FILE, number) && !is_in(LOG, number), "{number}");
    }
    assert!(is_in(FILE, 4), "the search cannot find a pending payload");
}

/// Checks that two stores keep all deliveries from before and after `accident`, and refuse none.
async fn survives(accident: impl Fn(&Path)) {
    let dir = scratch();
    let first = open_inbox(dir.path()).await;
    let second = open_inbox(dir.path()).await;
    accept_pushes(&first, 0..10).await;
    accept_pushes(&second, 10..20).await;

    accident(dir.path());
    accept_pushes(&first, 20..30).await;
    let newcomer = open_inbox(dir.path()).await;
    accept_pushes(&newcomer, 30..40).await;
    accept_pushes(&second, 40..50).await;

    assert_eq!(entries(&newcomer).await.len(), 50);
    drop((first, second, newcomer));
    assert_eq!(entries_in_copy(dir.path()).await, 50);
    let check: String = select(&open(dir.path()).await, "PRAGMA integrity_check").await;
    assert_eq!(check, "ok");
}

fn replace(path: &Path, bytes: &[u8]) {
    let new = path.with_extension("new");
    fs::write(&new, bytes).unwrap();
    fs::rename(new, path).unwrap();
}

#[tokio::test]
async fn nothing_is_lost_when_the_log_or_its_index_is_deleted() {
    for names in [&[LOG][..], &[LOG_INDEX], &[LOG, LOG_INDEX]] {
        survives(|dir| {
            for name in names {
                fs::remove_file(dir.join(name)).unwrap();
            }
        })
        .await;
    }
}

#[tokio::test]
async fn nothing_is_lost_when_the_log_is_replaced() {
    survives(|dir| replace(&dir.join(LOG), b"")).await;
    survives(|dir| replace(&dir.join(LOG), &[7; 100_000])).await;
    survives(|dir| {
        let log = fs::read(dir.join(LOG)).unwrap();
        replace(&dir.join(LOG), &log[..log.len() / 2]);
    })
    .await;
}

#[tokio::test]
async fn a_deleted_log_is_saved_without_waiting_for_a_write() {
    let dir = scratch();
    let inbox = open_inbox(dir.path()).await;
    accept_pushes(&inbox, 0..10).await;
    fs::remove_file(dir.path().join(LOG)).unwrap();

    assert_eq!(entries(&open_inbox(dir.path()).await).await.len(), 10);
}

#[tokio::test]
async fn nothing_is_acknowledged_while_another_connection_holds_a_deleted_log() {
    let dir = scratch();
    let inbox = open_inbox(dir.path()).await;
    let bystander = bystander(dir.path());
    accept_pushes(&inbox, 0..10).await;
    fs::remove_file(dir.path().join(LOG)).unwrap();

    let impatient = inbox.clone().store_timeout(ms(300));
    impatient.accept(&push(10).delivery()).await.unwrap_err();
    drop(bystander);
    accept_pushes(&inbox, 10..20).await;
    assert_eq!(entries(&inbox).await.len(), 20);
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn what_is_acknowledged_after_the_log_is_lost_survives_a_kill() {
    for (accident, first_to_survive) in [
        ("rm webhooks.db-wal", 0),
        ("rm webhooks.db-shm", 0),
        ("cp webhooks.db-shm copy; mv copy webhooks.db-shm", 0),
        // This destroys what the log held.
        (": > webhooks.db-wal", 10),
    ] {
        let dir = scratch();
        drop(open(dir.path()).await);
        let mut server = Process::listening(&mut cli(dir.path(), "serve --no-worker")).await;
        let http = Http::new();
        for number in 0..20 {
            if number == 10 {
                let mut shell = std::process::Command::new("sh");
                shell.args(["-c", accident]).current_dir(dir.path());
                run(&mut shell).await.ok();
            }
            eventually(async || http.deliver(server.addr, &push(number)).await.status == 202).await;
        }
        server.kill();

        let ids = (first_to_survive..20).map(|number| format!("id-{number}"));
        let filter = Filter::new().ids(ids);
        let stored = open_inbox(dir.path()).await.list(&filter).await.unwrap();
        assert_eq!(stored.len(), 20 - first_to_survive, "{accident}");
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_file_that_goes_missing_or_bad_gives_503_until_it_is_restored() {
    let dir = scratch();
    let file = dir.path().join("webhooks.db");
    let backup = dir.path().join("backup");
    let http = Http::new();
    let server = Process::listening(&mut cli(dir.path(), "serve --no-worker")).await;
    let status = async |number| http.deliver(server.addr, &push(number)).await.status;

    assert_eq!(status(1).await, 202);
    Connection::open(&file)
        .unwrap()
        .execute("VACUUM INTO ?", [backup.to_str()])
        .unwrap();

    for name in ["webhooks.db", "webhooks.db-wal", "webhooks.db-shm"] {
        std::fs::remove_file(dir.path().join(name)).unwrap();
    }
    assert_eq!(status(2).await, 503);
    std::fs::write(&file, "not a database".repeat(100)).unwrap();
    assert_eq!(status(2).await, 503);

    std::fs::rename(backup, &file).unwrap();
    eventually(async || status(2).await == 202).await;
    let inbox = Inbox::new("default", open(dir.path()).await);
    assert_eq!(entries(&inbox).await.len(), 2);
}

#[tokio::test]
async fn a_database_that_is_moved_while_in_use_gets_what_its_log_held() {
    for writes_again in [false, true] {
        let dir = scratch();
        let elsewhere = scratch();
        let inbox = open_inbox(dir.path()).await;
        accept_pushes(&inbox, 0..10).await;
        fs::rename(dir.path().join(FILE), elsewhere.path().join(FILE)).unwrap();
        if writes_again {
            inbox.accept(&push(10).delivery()).await.unwrap_err();
        }
        drop(inbox);

        assert_eq!(entries(&open_inbox(dir.path()).await).await.len(), 0);
        assert_eq!(entries_in_copy(elsewhere.path()).await, 10);
    }
}

/// Leaves in `dir` the log of a database that is somewhere else, and returns its bytes.
async fn leave_foreign_log(dir: &Path) -> Vec<u8> {
    let other = scratch();
    drop(open(other.path()).await);
    let connection = plain_connection(other.path());
    connection.execute_batch("CREATE TABLE t (x)").unwrap();
    let log = fs::read(other.path().join(LOG)).unwrap();
    fs::write(dir.join(LOG), &log).unwrap();
    log
}

#[tokio::test]
async fn no_database_is_created_beside_an_orphaned_log() {
    for has_empty_file in [false, true] {
        let dir = scratch();
        let file = dir.path().join(FILE);
        let log = leave_foreign_log(dir.path()).await;
        if has_empty_file {
            fs::write(&file, "").unwrap();
        }

        let error = SqliteStore::open(&file).await.unwrap_err();
        assert!(error.to_string().contains("-wal file is there"), "{error}");
        assert_eq!(file.exists(), has_empty_file);
        assert!(fs::read(dir.path().join(LOG)).unwrap() == log);
    }
}

#[tokio::test]
async fn a_stale_log_is_named_when_it_makes_the_database_malformed() {
    let dir = scratch();
    let backup = "PRAGMA journal_mode = WAL; CREATE TABLE users (name)";
    plain_connection(dir.path()).execute_batch(backup).unwrap();
    leave_foreign_log(dir.path()).await;

    let error = SqliteStore::open(dir.path().join(FILE)).await.unwrap_err();
    let message = error.to_string();
    assert!(message.contains("malformed"), "{message}");
    assert!(message.contains("stale -wal"), "{message}");
}
