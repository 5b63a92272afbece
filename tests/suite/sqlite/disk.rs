//! A disk that fills up.

use super::*;

/// Accepts deliveries of `size` bytes until one is refused, and returns how many were stored.
async fn fill(inbox: &Inbox, first_number: usize, size: usize) -> u64 {
    const AT_ONCE: usize = 8;
    let mut stored = 0;
    for first in (first_number..).step_by(AT_ONCE) {
        let accepts = (first..first + AT_ONCE)
            .map(async |number| inbox.accept(&large_push(number, size).delivery()).await);
        let results = join_all(accepts).await;
        stored += results.iter().filter(|result| result.is_ok()).count() as u64;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            assert_eq!(error.kind(), StoreErrorKind::Full, "{error}");
            assert!(error.to_string().contains("nearly full"), "{error}");
            break;
        }
    }
    stored
}

#[tokio::test]
#[ignore = "needs the right to mount; run scripts/test"]
async fn under_a_full_disk_the_backlog_drains_and_then_accepts_resume() {
    let disk = SmallDisk::mount(8).await;
    let inbox = open_inbox(disk.path()).await;
    for (round, size) in [20_000, 500_000, 3_000].into_iter().enumerate() {
        let stored = fill(&inbox, round * 100_000, size).await;
        assert!(stored * size as u64 > 3_000_000, "{stored} of {size} bytes");

        let redelivery = large_push(round * 100_000, size).delivery();
        assert_eq!(inbox.accept(&redelivery).await.unwrap(), Admission::Known);
        assert_eq!(drain(&inbox).await.completed, stored);
    }
}

#[tokio::test]
#[ignore = "needs the right to mount; run scripts/test"]
async fn under_a_full_disk_dead_letters_can_be_discarded_after_a_restart() {
    let disk = SmallDisk::mount(16).await;
    let inbox = open_inbox(disk.path()).await;
    // Erasing this one takes more room than the usual reserve.
    let largest = large_push(0, 3_000_000).delivery();
    inbox.accept(&largest).await.unwrap();
    let stored = 1 + fill(&inbox, 1, 50_000).await;
    let drained = inbox.worker(Handlers::new()).drain().await.unwrap();
    assert_eq!(drained.dead, stored);
    drop(inbox);

    let inbox = open_inbox(disk.path()).await;
    assert_eq!(inbox.discard(&entries(&inbox).await).await.unwrap(), stored);
    accept_pushes(&inbox, 10_000..10_100).await;
}

#[tokio::test]
#[ignore = "needs the right to mount; run scripts/test"]
async fn under_a_full_disk_kept_payloads_can_be_pruned() {
    let disk = SmallDisk::mount(8).await;
    let inbox = open_inbox(disk.path()).await.keep_payloads();
    let stored = fill(&inbox, 0, 50_000).await;
    assert_eq!(drain(&inbox).await.completed, stored);

    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), stored);
    accept_pushes(&inbox, 10_000..10_100).await;
}

#[tokio::test]
#[ignore = "needs the right to mount; run scripts/test"]
async fn under_a_full_disk_that_is_not_its_doing_it_refuses_and_then_resumes() {
    let disk = SmallDisk::mount(8).await;
    let store = open(disk.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..10).await;
    let receipt = Receipt::new(Digest([1; 16]), None);
    let claim = || ReceiptStore::claim(&store, receipt, Terms::default());

    let ballast = disk.fill();
    let error = inbox.accept(&push(10).delivery()).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Full);
    assert_eq!(claim().await.unwrap_err().kind(), StoreErrorKind::Full);
    assert_eq!(count(&inbox, State::Received).await, 10);

    drop(ballast);
    accept_pushes(&inbox, 10..20).await;
    claim().await.unwrap();
    assert_eq!(drain(&inbox).await.completed, 20);
}

#[tokio::test]
#[ignore = "needs the right to mount; run scripts/test"]
async fn under_a_full_disk_a_failure_to_open_names_the_cause() {
    let disk = SmallDisk::mount(8).await;
    drop(open(disk.path()).await);
    let _ballast = disk.fill();

    for file in [FILE, "new.db"] {
        let error = SqliteStore::open(disk.path().join(file)).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Full, "{error}");
        assert!(error.to_string().contains("full"), "{error}");
    }
}

/// A limit on file size makes writes fail as a full disk does, and needs no mount.
#[cfg(feature = "cli")]
async fn limit_file_size(process: &Process, bytes: &str) {
    let mut prlimit = std::process::Command::new("prlimit");
    prlimit.arg(format!("--pid={}", process.pid()));
    prlimit.arg(format!("--fsize={bytes}:"));
    run(&mut prlimit).await.ok();
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn writes_that_fail_give_503_and_service_resumes_with_nothing_lost() {
    let dir = scratch();
    let http = Http::new();
    // Unless SIGXFSZ is ignored, reaching the limit kills the process.
    let script = r#"trap '' XFSZ; exec "$0" serve --no-worker --addr 127.0.0.1:0"#;
    let mut serve = std::process::Command::new("sh");
    serve
        .args(["-c", script, env!("CARGO_BIN_EXE_tower-webhook")])
        .current_dir(dir.path())
        .env("WEBHOOK_SECRET", SECRET);
    let mut server = Process::listening(&mut serve).await;

    limit_file_size(&server, "400000").await;
    let mut acknowledged = Vec::new();
    for number in 0..40 {
        match http.deliver(server.addr, &push(number)).await.status {
            202 => acknowledged.push(number),
            status => assert_eq!(status, 503),
        }
    }
    assert_eq!(acknowledged.first(), Some(&0));
    assert!(acknowledged.len() < 40, "the disk never filled up");

    limit_file_size(&server, "unlimited").await;
    assert_eq!(http.deliver(server.addr, &push(40)).await.status, 202);
    acknowledged.push(40);
    server.kill();

    let stored = entries(&Inbox::new("default", open(dir.path()).await)).await;
    for number in acknowledged {
        let id = format!("id-{number}");
        assert!(
            stored.iter().any(|entry| entry.summary.id == id),
            "lost {id}"
        );
    }
}
