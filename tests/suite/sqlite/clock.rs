//! Jumps of the system's clock.

use tower_webhook::inbox::OrderBy;

use super::*;

const DAY: i64 = 86_400;
const YEAR: i64 = 365 * DAY;
const RETENTION: Duration = Duration::from_secs(30 * DAY as u64);

/// Makes the store see a jump of the clock, by moving all of its times the other way.
async fn jump(store: &SqliteStore, seconds: i64) {
    let statements = "
        UPDATE webhook_clock SET trusted_at = trusted_at - $, suspect_since = suspect_since - $;
        UPDATE webhook_history SET received_at = received_at - $;
        UPDATE webhook_outcomes SET finished_at = finished_at - $;
        UPDATE webhook_receipts SET lease_ends = lease_ends - $, expires_at = expires_at - $;
        UPDATE webhook_jobs SET received_at = received_at - $, queued_at = queued_at - $,
                                scheduled_at = scheduled_at - $, due_at = due_at - $";
    let micros = (seconds * 1_000_000).to_string();
    execute(store, &statements.replace('$', &micros)).await;
}

async fn expire(store: &SqliteStore) -> u64 {
    store.expire("default", RETENTION, 100).await.unwrap()
}

#[tokio::test]
async fn what_was_accepted_while_the_clock_was_ahead_runs_in_order() {
    for ahead in [600, YEAR] {
        let dir = scratch();
        let store = open(dir.path()).await;
        let inbox = Inbox::new("default", store.clone()).order_by(OrderBy::repository());
        jump(&store, ahead).await;
        for number in 0..3 {
            accept_pushes(&inbox, number..number + 1).await;
            expire(&store).await;
        }
        jump(&store, -ahead).await;
        accept_pushes(&inbox, 3..4).await;

        let seen = Seen::default();
        let worker = start(inbox.worker(seen.succeeding()));
        eventually(async || seen.count() == 4).await;
        worker.stop().await;
        assert_eq!(seen.ids(), ["id-0", "id-1", "id-2", "id-3"]);
        let past = Filter::new().until(std::time::SystemTime::now());
        assert_eq!(inbox.list(&past).await.unwrap().len(), 4);
    }
}

#[tokio::test]
async fn a_retry_that_was_scheduled_while_the_clock_was_ahead_keeps_its_delay() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..1).await;

    jump(&store, YEAR).await;
    let busy = Seen::default().handlers(async |_| Err(Failure::retry_after(HOUR, "busy").into()));
    inbox.worker(busy).drain().await.unwrap();
    jump(&store, -YEAR).await;

    expire(&store).await;
    assert_eq!(drain(&inbox).await.completed, 0);
    jump(&store, 3600).await;
    assert_eq!(drain(&inbox).await.completed, 1);
}

#[tokio::test]
async fn a_jump_ahead_prunes_nothing_until_it_has_lasted_a_day() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..5).await;
    drain(&inbox).await;

    for seconds in [YEAR, -YEAR, YEAR, DAY / 2] {
        jump(&store, seconds).await;
        assert_eq!(expire(&store).await, 0);
    }
    jump(&store, DAY / 2).await;
    assert_eq!(expire(&store).await, 5);
}

#[tokio::test]
async fn an_operator_prunes_by_the_clock_as_it_is() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..5).await;
    drain(&inbox).await;

    jump(&store, YEAR).await;
    assert_eq!(inbox.prune(RETENTION).await.unwrap(), 5);
}

#[tokio::test]
async fn while_the_clock_is_behind_deliveries_run_and_their_receipts_do_not_age() {
    let dir = scratch();
    let store = open(dir.path()).await;
    let inbox = Inbox::new("default", store.clone());
    accept_pushes(&inbox, 0..2).await;
    drain(&inbox).await;
    accept_pushes(&inbox, 2..4).await;

    jump(&store, -YEAR).await;
    accept_pushes(&inbox, 4..6).await;
    expire(&store).await;
    assert_eq!(drain(&inbox).await.completed, 4);

    jump(&store, YEAR).await;
    assert_eq!(expire(&store).await, 0);
    assert_eq!(count(&inbox, State::Completed).await, 6);
}

async fn claim_inline(store: &SqliteStore, byte: u8) -> Claim {
    let receipt = Receipt::new(Digest([byte; 16]), None);
    let claim = ReceiptStore::claim(store, receipt, Terms::default());
    claim.await.unwrap()
}

async fn complete_inline(store: &SqliteStore, bytes: Range<u8>) {
    join_all(bytes.map(async |byte| {
        let Claim::Granted { lease, .. } = claim_inline(store, byte).await else {
            panic!("receipt {byte} is not new");
        };
        assert!(store.complete(lease, Terms::default()).await.unwrap());
    }))
    .await;
}

#[tokio::test]
async fn inline_receipts_outlast_a_jump_in_either_direction() {
    for seconds in [YEAR, -YEAR] {
        let dir = scratch();
        let store = open(dir.path()).await;
        complete_inline(&store, 0..40).await;
        jump(&store, seconds).await;
        complete_inline(&store, 40..80).await;
        jump(&store, -seconds).await;
        complete_inline(&store, 80..120).await;

        for byte in 0..120 {
            assert_eq!(claim_inline(&store, byte).await, Claim::Duplicate);
        }
    }
}

#[tokio::test]
async fn an_inline_lease_that_was_granted_while_the_clock_was_ahead_expires() {
    let dir = scratch();
    let store = open(dir.path()).await;
    jump(&store, YEAR).await;
    claim_inline(&store, 1).await;
    jump(&store, -YEAR).await;

    assert_eq!(claim_inline(&store, 1).await, Claim::InProgress);
    jump(&store, 60).await;
    let claim = claim_inline(&store, 1).await;
    assert!(matches!(claim, Claim::Granted { attempt: 2, .. }));
}
