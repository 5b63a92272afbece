//! The suite for inbox stores.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};

use super::fixtures::{HOUR, SEQUENCES, SIZE, TestInbox, ids};
use super::{claims, inbox_sequences, selection};
use crate::delivery::Delivery;
use crate::error::BoxError;
use crate::inbox::Inbox;
use crate::store::{Admission, Filter, InboxStore, Next, State};
use crate::testing::TestDelivery;
use crate::worker::{Failure, Handlers};

/// Tests an [`InboxStore`].
///
/// The suite covers races, limits, topics, filters and unusual text. It also runs seeded random
/// sequences of calls, and compares the answers with those of a model.
///
/// If handlers can complete a delivery in a transaction, run
/// [`completion`](super::completion()) as well.
///
/// # Panics
///
/// Panics if the store gives a wrong answer or returns an error.
pub async fn inbox(store: impl InboxStore) {
    run(Arc::new(store)).await.expect("the store failed");
}

async fn run(store: Arc<dyn InboxStore>) -> Result<(), BoxError> {
    let fresh = || TestInbox::new(&*store);
    one_of_many_copies_is_stored(fresh()).await?;
    racing_claims_share_nothing(fresh()).await?;
    an_ordering_key_keeps_its_order_while_entries_arrive(fresh()).await?;
    claims_keep_to_their_inbox_and_byte_limit(fresh(), fresh()).await?;
    leases_and_delays_end_by_themselves(fresh()).await?;
    claims::a_release_undoes_only_its_own_claim(fresh()).await?;
    claims::only_a_spent_attempt_resets_the_crashes(&*store).await?;
    claims::a_batch_is_answered_in_its_order(fresh()).await?;
    claims::skipped_keys_are_passed_over(fresh()).await?;
    claims::a_large_payload_can_be_read(fresh()).await?;
    only_old_finished_entries_expire(fresh(), fresh()).await?;
    selection::topics_select_events_and_actions(fresh(), fresh()).await?;
    selection::event_filters_select_as_topics_do(fresh()).await?;
    selection::lists_filter_and_page(fresh()).await?;
    unusual_text_is_stored_and_handled(Inbox::new(fresh().name, store.clone())).await?;
    for seed in 0..SEQUENCES {
        inbox_sequences::run(fresh(), None, seed).await?;
    }
    Ok(())
}

async fn one_of_many_copies_is_stored(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    let wakeups = inbox.store.wakeups();
    let same_key = (0..64).map(|_| inbox.entry(0, None, None));
    let same_fingerprint = (1..=64).map(|id| inbox.entry(id, Some(0), None));
    let copies = same_key.chain(same_fingerprint);
    let admissions = try_join_all(copies.map(|copy| inbox.store.accept(copy))).await?;

    for group in admissions.chunks(64) {
        let count = |wanted| group.iter().filter(|&&found| found == wanted).count();
        assert_eq!(count(Admission::Stored), 1, "{group:?}");
        assert_eq!(count(Admission::Known), 63, "{group:?}");
    }
    assert!(
        wakeups.has_changed()?,
        "an accept did not wake this process's workers"
    );
    assert!(inbox.store.receivers().await?.contains(&inbox.name));
    Ok(())
}

async fn racing_claims_share_nothing(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    try_join_all((0..100).map(|id| inbox.store.accept(inbox.entry(id, None, None)))).await?;

    let batches = try_join_all((0..16).map(|_| inbox.claim(5, HOUR))).await?;
    assert!(
        batches.iter().all(|batch| batch.len() <= 5),
        "a claim took more than its limit"
    );
    let mut jobs = batches.concat();
    jobs.extend(inbox.claim(100, HOUR).await?);
    assert_eq!(ids(&jobs), Vec::from_iter(0..100));
    Ok(())
}

/// The last entry with an ordering key completes at the moment when the next one arrives.
async fn an_ordering_key_keeps_its_order_while_entries_arrive(
    inbox: TestInbox<'_>,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, Some(0))).await?;
    for id in 0..60 {
        let jobs = inbox.claim(10, HOUR).await?;
        assert_eq!(ids(&jobs), [id]);
        let next = inbox.entry(id + 1, None, Some(0));
        try_join(
            inbox.settle(&jobs[0], Next::Complete),
            inbox.store.accept(next),
        )
        .await?;
    }
    Ok(())
}

async fn claims_keep_to_their_inbox_and_byte_limit(
    inbox: TestInbox<'_>,
    other: TestInbox<'_>,
) -> Result<(), BoxError> {
    for id in 0..4 {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
    }
    assert!(
        other.claim(10, HOUR).await?.is_empty(),
        "another inbox's entries were claimed"
    );

    let mut request = inbox.request(10, HOUR);
    request.bytes = 1;
    let jobs = inbox.store.claim(&request).await?;
    assert_eq!(
        ids(&jobs),
        [0],
        "one entry must be claimed even if it is over the byte limit"
    );

    inbox.settle(&jobs[0], Next::Release).await?;
    let mut request = inbox.request(10, HOUR);
    request.bytes = 2 * SIZE;
    let jobs = inbox.store.claim(&request).await?;
    assert_eq!(
        ids(&jobs),
        [0, 1],
        "an entry that is given back must keep its place"
    );
    Ok(())
}

async fn leases_and_delays_end_by_themselves(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    let wait = Duration::from_millis(30);
    try_join_all((0..2).map(|id| inbox.store.accept(inbox.entry(id, None, None)))).await?;
    let jobs = inbox.claim(2, wait).await?;
    inbox.settle(&jobs[0], Next::Retry(wait)).await?;

    tokio::time::sleep(wait * 2).await;
    assert_eq!(ids(&inbox.claim(2, HOUR).await?), [0, 1]);
    let stats = inbox.store.backlog(&inbox.name).await?;
    let age = stats.oldest_pending().expect("two entries are pending");
    assert!((wait..HOUR).contains(&age), "{age:?}");
    Ok(())
}

async fn only_old_finished_entries_expire(
    inbox: TestInbox<'_>,
    other: TestInbox<'_>,
) -> Result<(), BoxError> {
    other.store.accept(other.entry(0, None, None)).await?;
    other
        .settle(&other.claim_one(HOUR).await?, Next::Complete)
        .await?;
    for (id, next) in (0..).zip([
        Next::Dead,
        Next::Retry(HOUR),
        Next::Complete,
        Next::Complete,
    ]) {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
        inbox.settle(&inbox.claim_one(HOUR).await?, next).await?;
    }
    let everything = Filter::new();

    while inbox.store.expire(&inbox.name, HOUR, 100).await? >= 100 {}
    assert_eq!(
        inbox.list(&everything).await?.len(),
        4,
        "a recent entry has expired"
    );

    let expired = inbox.store.expire(&inbox.name, Duration::ZERO, 1).await?;
    assert!(expired >= 1, "a full batch must be reported");
    assert_eq!(
        inbox.list(&everything).await?.len(),
        3,
        "the limit is one entry"
    );

    while inbox.store.expire(&inbox.name, Duration::ZERO, 100).await? >= 100 {}
    let left = inbox.list(&everything).await?;
    let states: Vec<_> = left.iter().map(|entry| entry.state).collect();
    assert_eq!(states, [State::Dead, State::Failed]);
    assert_eq!(
        other.list(&everything).await?.len(),
        1,
        "another inbox's entry has expired"
    );
    Ok(())
}

async fn unusual_text_is_stored_and_handled(inbox: Inbox) -> Result<(), BoxError> {
    const PAYLOAD: &str = concat!(
        r#"{"action":"a\u0000b","comment":{"body":"\u0000 😀 '"},"#,
        r#""repository":{"full_name":"a/\u0000"}}"#,
    );
    let delivery = TestDelivery::new("custom", PAYLOAD).form().delivery();
    inbox.accept(&delivery).await?;

    let handlers = Handlers::new().otherwise(|delivery: Delivery| async move {
        let is_intact = delivery.payload() == PAYLOAD && delivery.action() == Some("a\0b");
        let error = format!("intact: {is_intact}, \0{}", "é".repeat(100_000));
        Err::<(), BoxError>(Failure::permanent(error).into())
    });
    assert_eq!(inbox.worker(handlers).drain().await?.dead, 1);

    let dead = inbox.list(&Filter::new().state(State::Dead)).await?;
    let error = dead[0].error.as_deref().unwrap_or_default();
    assert!(error.starts_with(r"intact: true, \u{0}é"), "{error:?}");
    assert!(error.len() < 4096, "{error:?}");
    let shown = inbox.show(&dead[0]).await?;
    assert!(shown.is_some_and(|delivery| delivery.payload() == PAYLOAD));
    Ok(())
}
