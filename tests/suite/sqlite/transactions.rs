//! The application's own statements, in `transaction` and `complete_with`.

use tokio::sync::Notify;
use tower_webhook::inbox::OrderBy;

use super::*;

fn insert_effect(db: &Connection) -> Result<(), BoxError> {
    db.execute("INSERT INTO effects VALUES (1)", [])?;
    Ok(())
}

fn insert_then_fail(db: &Connection) -> Result<(), BoxError> {
    insert_effect(db)?;
    Err("undone".into())
}

fn insert_then_panic(db: &Connection) -> Result<(), BoxError> {
    insert_effect(db)?;
    panic!("undone");
}

#[tokio::test]
async fn effects_commit_with_the_completion_or_not_at_all() {
    let dir = scratch();
    let store = open(dir.path()).await;
    execute(&store, "CREATE TABLE effects (id)").await;
    let inbox = Inbox::new("test", store.clone());
    inbox.accept(&push(1).delivery()).await.unwrap();

    let seen = Seen::default();
    let error_kinds = Arc::new(Mutex::new(Vec::new()));
    let handlers = seen.handlers({
        let store = store.clone();
        let seen = seen.clone();
        let error_kinds = error_kinds.clone();
        move |delivery| {
            let store = store.clone();
            let error_kinds = error_kinds.clone();
            let first_ticket = seen.all()[0].ticket().unwrap();
            async move {
                let ticket = delivery.ticket()?;
                let result = match delivery.attempt() {
                    1 => store.complete_with(ticket, insert_then_fail).await,
                    2 => store.complete_with(ticket, insert_then_panic).await,
                    3 => store.complete_with(first_ticket, insert_effect).await,
                    _ => {
                        store.complete_with(ticket, insert_effect).await?;
                        store.complete_with(ticket, insert_effect).await
                    }
                };
                if let Err(error) = &result {
                    let kind = error.downcast_ref().map(StoreError::kind);
                    error_kinds.lock().unwrap().push(kind);
                }
                result
            }
        }
    });
    let worker = inbox.worker(handlers).backoff(ms(0), ms(0));
    worker.drain().await.unwrap();

    assert_eq!(seen.count(), 4);
    let effects: i64 = select(&store, "SELECT count(*) FROM effects").await;
    assert_eq!(effects, 1);
    assert_eq!(count(&inbox, State::Completed).await, 1);
    let expected = [
        None,
        Some(StoreErrorKind::Other),
        Some(StoreErrorKind::TakenOver),
        Some(StoreErrorKind::TakenOver),
    ];
    assert_eq!(*error_kinds.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_completion_in_a_transaction_outlives_its_worker() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("test", store.clone()).order_by(OrderBy::repository());
    for number in [1, 2] {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }

    let seen = Seen::default();
    let committed = Arc::new(Notify::new());
    let commit_then_hang = seen.handlers({
        let committed = committed.clone();
        move |delivery| {
            let store = store.clone();
            let committed = committed.clone();
            async move {
                store.complete_with(delivery.ticket()?, |_| Ok(())).await?;
                committed.notify_one();
                std::future::pending().await
            }
        }
    });
    // The worker is dropped before it can settle the delivery.
    tokio::select! {
        () = committed.notified() => {}
        drained = inbox.worker(commit_then_hang).lease(ms(1000)).drain() => panic!("{drained:?}"),
    }

    let redelivery = inbox.accept(&push(1).delivery()).await.unwrap();
    assert_eq!(redelivery, Admission::Duplicate);
    let worker = start(inbox.worker(seen.succeeding()));
    eventually(async || count(&inbox, State::Completed).await == 2).await;
    worker.stop().await;
    assert_eq!(seen.ids(), ["id-1", "id-2"]);
}

#[tokio::test]
async fn a_closure_that_ends_the_transaction_writes_nothing() {
    let dir = scratch();
    let store = open(dir.path()).await;
    execute(&store, "CREATE TABLE effects (id NOT NULL)").await;
    let inbox = Inbox::new("default", store.clone());

    let endings = [
        "COMMIT",
        "ROLLBACK",
        "ROLLBACK; BEGIN",
        "ROLLBACK; SAVEPOINT another",
        "INSERT OR ROLLBACK INTO effects VALUES (NULL)",
    ];
    for (number, ending) in endings.into_iter().enumerate() {
        let careless = store.transaction(move |db| {
            insert_effect(db)?;
            let _ = db.execute_batch(ending);
            let _ = insert_effect(db);
            Ok(())
        });
        let (result, ()) = tokio::join!(careless, accept_pushes(&inbox, number..number + 1));
        assert!(result.unwrap_err().is::<StoreError>(), "{ending}");
        let effects: i64 = select(&store, "SELECT count(*) FROM effects").await;
        assert_eq!(effects, 0, "{ending}");
    }
    assert_eq!(drain(&inbox).await.completed, 5);
}

#[tokio::test]
async fn a_closure_can_use_savepoints_and_leave_one_open() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let statements = "
        CREATE TABLE effects (id);
        SAVEPOINT a; INSERT INTO effects VALUES (1); ROLLBACK TO a;
        SAVEPOINT b; INSERT INTO effects VALUES (2)";
    execute(&store, statements).await;

    let other = open(dir.path()).await;
    let sum: i64 = select(&other, "SELECT sum(id) FROM effects").await;
    assert_eq!(sum, 2);
}

#[tokio::test]
async fn a_closure_cannot_change_the_settings_that_the_store_depends_on() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let settings = "
        PRAGMA user_version = 7;
        PRAGMA secure_delete = OFF;
        PRAGMA LOCKING_MODE = EXCLUSIVE;
        PRAGMA query_only = ON";
    execute(&store, settings).await;

    accept_pushes(&Inbox::new("default", store.clone()), 0..1).await;
    assert_eq!(drain(&open_inbox(dir.path()).await).await.completed, 1);
    assert_eq!(select::<i64>(&store, "PRAGMA secure_delete").await, 1);
    assert_eq!(select::<i64>(&store, "PRAGMA user_version").await, 7);
}

#[tokio::test]
async fn a_statement_whose_caller_has_given_up_is_interrupted_and_undone() {
    const ENDLESS: &str = "
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers)
        SELECT count(*) FROM numbers";
    let dir = scratch();
    let store = open(dir.path()).await;
    execute(&store, "CREATE TABLE effects (id)").await;

    let (report_started, started) = tokio::sync::oneshot::channel();
    let endless = store.transaction(move |db| {
        insert_effect(db)?;
        report_started.send(()).unwrap();
        Ok(db.query_row(ENDLESS, [], |_| Ok(()))?)
    });
    tokio::select! {
        result = endless => panic!("{result:?}"),
        _ = started => {}
    }

    accept_pushes(&Inbox::new("default", store.clone()), 0..1).await;
    let effects: i64 = select(&store, "SELECT count(*) FROM effects").await;
    assert_eq!(effects, 0);
}

#[tokio::test]
async fn a_delivery_does_not_wait_for_a_whole_queue_of_slow_closures() {
    const CLOSURES: usize = 1000;
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..1).await;

    let started = Arc::new(AtomicUsize::new(0));
    let slow = (0..CLOSURES).map(|_| {
        let started = started.clone();
        store.transaction(move |_| {
            started.fetch_add(1, SeqCst);
            std::thread::sleep(ms(50));
            Ok(())
        })
    });
    let deliver = async {
        eventually(async || started.load(SeqCst) > 1).await;
        accept_pushes(&inbox, 1..2).await;
    };
    tokio::select! {
        _ = join_all(slow) => panic!("the delivery came last"),
        () = deliver => {}
    }
}

#[tokio::test]
async fn a_closure_may_own_the_last_handle() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (report_started, started) = tokio::sync::oneshot::channel();
    let handle = store.clone();
    let holding = store.transaction(move |_| {
        report_started.send(()).unwrap();
        let _ = released.recv();
        drop(handle);
        Ok(())
    });
    tokio::select! {
        result = holding => panic!("{result:?}"),
        _ = started => {}
    }

    drop(store);
    drop(release);
    eventually(async || !dir.path().join(LOG).exists()).await;
}
