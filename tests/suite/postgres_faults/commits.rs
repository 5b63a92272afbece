//! An answer means that the data is on the disk, and on the synchronous standby if there is one.

use tokio::time::timeout;

use super::driver::on_each_driver;
use crate::support::*;

/// How long a call must go without a result to count as waiting.
const A_WHILE: Duration = Duration::from_secs(1);

#[test]
#[ignore = "needs servers; run scripts/test"]
fn an_acknowledged_commit_survives_a_crash_though_commits_default_to_asynchronous() {
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let url = application_url("store", &[postgres.addr()]);
        let inbox = Inbox::new("test", driver.store(&url).await);
        inbox.accept(&push(1).delivery()).await.unwrap();

        postgres.crash().await;
        postgres.start().await;
        eventually(async || inbox.stats().await.is_ok()).await;
        assert_eq!(count(&inbox, State::Received).await, 1);
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_redelivery_waits_for_the_standby_like_the_first() {
    on_each_driver(async |driver| {
        let primary = Postgres::new().await;
        let standby = primary.add_standby().await;
        let url = application_url("store", &[primary.addr()]);
        let first = Inbox::new("test", driver.store(&url).await);
        let second = Inbox::new("test", driver.store(&url).await);

        standby.crash().await;
        commit_on_the_primary_alone(&primary, first.accept(&push(1).delivery())).await;
        assert_eq!(count(&second, State::Received).await, 1);

        // The second has another id, and is known by its signed bytes.
        let redeliveries = [push(1).delivery(), push(1).id("new").delivery()];
        for redelivery in &redeliveries {
            let answer = timeout(A_WHILE, second.accept(redelivery)).await;
            assert!(answer.is_err(), "no standby has it, yet: {answer:?}");
        }

        standby.start().await;
        for redelivery in &redeliveries {
            assert_eq!(second.accept(redelivery).await.unwrap(), Admission::Known);
        }
        primary.crash().await;
        standby.promote().await;
        let url = application_url("store", &[standby.addr()]);
        let promoted = Inbox::new("test", driver.store(&url).await);
        assert_eq!(count(&promoted, State::Received).await, 1);
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn an_inline_duplicate_waits_until_the_standby_has_the_completion() {
    on_each_driver(async |driver| {
        let primary = Postgres::new().await;
        let standby = primary.add_standby().await;
        let url = application_url("store", &[primary.addr()]);
        let first = driver.store(&url).await;
        let second = driver.store(&url).await;

        let terms = Terms::default();
        let key = Digest([1; 16]);
        let fingerprint = Some(Digest([2; 16]));
        let receipt = Receipt::new(key, fingerprint);
        let replay = Receipt::new(Digest([3; 16]), fingerprint);
        let claim = ReceiptStore::claim(&first, receipt, terms).await.unwrap();
        let Claim::Granted { lease, .. } = claim else {
            panic!("the first claim was not granted: {claim:?}");
        };

        standby.crash().await;
        commit_on_the_primary_alone(&primary, ReceiptStore::complete(&first, lease, terms)).await;
        for again in [receipt, replay] {
            let answer = timeout(A_WHILE, ReceiptStore::claim(&second, again, terms)).await;
            assert!(answer.is_err(), "no standby has it, yet: {answer:?}");
        }

        standby.start().await;
        let claim = ReceiptStore::claim(&second, receipt, terms).await.unwrap();
        assert_eq!(claim, Claim::Duplicate);
        primary.crash().await;
        standby.promote().await;
        let url = application_url("store", &[standby.addr()]);
        assert!(driver.store(&url).await.is_completed(key).await.unwrap());
    });
}

/// Gives `call` up once its commit waits for the standby, and ends that wait. PostgreSQL then shows
/// the commit to everyone, though no standby has it.
async fn commit_on_the_primary_alone(
    primary: &Postgres,
    call: impl Future<Output: std::fmt::Debug>,
) {
    const WAITING: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    const TERMINATE_WAITING: &str = "
        SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE wait_event = 'SyncRep'";

    tokio::select! {
        answer = call => panic!("the first call did not wait for the standby: {answer:?}"),
        () = eventually(async || primary.number(WAITING).await > 0) => {}
    }
    primary.execute(TERMINATE_WAITING).await;
}
