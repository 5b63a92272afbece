//! Calls that have to wait, and calls whose callers stop waiting.

use super::*;

#[tokio::test]
async fn a_lock_that_is_held_for_a_few_seconds_refuses_nothing() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    let lock = plain_connection(dir.path());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    let unlock = async {
        sleep(ms(3000)).await;
        drop(lock);
    };
    let receipt = Receipt::new(Digest([1; 16]), None);
    let claim = ReceiptStore::claim(&store, receipt, Terms::default());
    let (claim, ..) = tokio::join!(claim, accept_pushes(&inbox, 0..50), unlock);
    assert!(matches!(claim.unwrap(), Claim::Granted { attempt: 1, .. }));
}

#[tokio::test]
async fn a_locked_file_gives_503_cancels_a_handler_at_its_lease_and_then_resumes() {
    let dir = scratch();
    let inbox = Inbox::new("test", open(dir.path()).await).store_timeout(ms(1000));
    let receiver = github().inbox(&inbox).unwrap();
    let deliver_second = async || answer(receiver.clone(), push(2).signed(&secrets())).await;

    // The first call takes the guard and hangs, so the guard is dropped when it is cancelled.
    let guard = Arc::new(());
    let first_call = Arc::downgrade(&guard);
    let guard = Mutex::new(Some(guard));
    let seen = Seen::default();
    let handlers = seen.handlers(move |_| {
        let guard = guard.lock().unwrap().take();
        async move {
            if guard.is_some() {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let worker = start(inbox.worker(handlers).lease(ms(1500)).backoff(ms(0), ms(0)));
    inbox.accept(&push(1).delivery()).await.unwrap();
    eventually(async || seen.count() == 1).await;

    let lock = Connection::open(dir.path().join("webhooks.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(deliver_second().await.status, 503);
    let error = inbox.accept(&push(2).delivery()).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Timeout);
    eventually(async || first_call.upgrade().is_none()).await;

    drop(lock);
    eventually(async || deliver_second().await.status < 300).await;
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_long_wait_for_the_write_lock_is_logged_with_its_cause() {
    let dir = scratch();
    let mut server = Process::listening(&mut cli(dir.path(), "serve --no-worker")).await;
    let addr = server.addr;
    let lock = plain_connection(dir.path());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    let deliver = async { Http::new().deliver(addr, &push(1)).await };
    let unlock = async {
        server.says("holds the SQLite database's write lock").await;
        drop(lock);
    };
    let (answer, ()) = tokio::join!(deliver, unlock);
    assert_eq!(answer.status, 202);
}

#[tokio::test]
async fn a_write_whose_caller_has_given_up_is_not_made_later() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let receipt = Receipt::new(Digest([1; 16]), None);
    let claim = || ReceiptStore::claim(&store, receipt, Terms::default());

    let lock = plain_connection(dir.path());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    tokio::time::timeout(ms(100), claim()).await.unwrap_err();
    drop(lock);

    let granted = claim().await.unwrap();
    assert!(matches!(granted, Claim::Granted { attempt: 1, .. }));
}

#[tokio::test]
async fn calls_time_out_behind_a_closure_that_never_returns() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (report_started, started) = tokio::sync::oneshot::channel();
    let stuck = store.transaction(move |_| {
        report_started.send(()).unwrap();
        let _ = released.recv();
        Ok(())
    });

    let others = async {
        started.await.unwrap();
        tokio::time::pause();
        let error = store.discard(&[1]).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Timeout);
        let error = store.transaction(|_| Ok(())).await.unwrap_err();
        let kind = error.downcast_ref().map(StoreError::kind);
        assert_eq!(kind, Some(StoreErrorKind::Timeout));
        drop(release);
    };
    let (stuck, ()) = tokio::join!(stuck, others);
    stuck.unwrap();
}

#[test]
fn a_read_whose_caller_has_given_up_is_interrupted() {
    const ENDLESS_SUBSCRIBERS: &str = "
        DROP TABLE webhook_subscribers;
        CREATE VIEW webhook_subscribers (receiver) AS
        WITH RECURSIVE names (name) AS (SELECT 'a' UNION ALL SELECT name FROM names)
        SELECT name FROM names";

    // With one thread for reads, the second cannot start until the first has ended.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let dir = scratch();
        let store = open(dir.path()).await;
        execute(&store, ENDLESS_SUBSCRIBERS).await;

        let endless = tokio::time::timeout(ms(100), store.receivers());
        endless.await.unwrap_err();
        assert_eq!(store.payload(1).await.unwrap(), None);
    });
}
