use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};

use super::{HOUR, Receiver, inbox_model, settlement};
use crate::delivery::Delivery;
use crate::error::BoxError;
use crate::inbox::Inbox;
use crate::store::{
    Admission, Filter, InboxStore, Job, JobRequest, Next, Settlement, State, Summary, Topic,
};
use crate::testing::TestDelivery;
use crate::worker::{Failure, Handlers};

/// Checks an [`InboxStore`]: races, limits, filters, awkward text, and seeded random sequences against a model.
///
/// # Panics
/// When the store misbehaves or fails.
pub async fn inbox(store: impl InboxStore) {
    let store: Arc<dyn InboxStore> = Arc::new(store);
    let fresh = || Receiver::fresh(&*store);
    let suite = async {
        one_of_many_twins_is_stored(fresh()).await?;
        racing_claims_share_nothing(fresh()).await?;
        a_line_keeps_its_order_while_it_grows(fresh()).await?;
        claims_keep_to_their_limits(fresh(), fresh()).await?;
        waits_end_by_themselves(fresh()).await?;
        lists_filter_and_page(fresh()).await?;
        awkward_text_is_stored_and_handled(Inbox::new(fresh().name, store.clone())).await?;
        for seed in 0..20 {
            inbox_model::agrees(fresh(), seed).await?;
        }
        Ok::<(), BoxError>(())
    };
    suite.await.expect("the store failed");
}

fn ids(jobs: &[Job]) -> Vec<u8> {
    let mut ids: Vec<_> = jobs.iter().map(|job| job.payload[0]).collect();
    ids.sort_unstable();
    ids
}

async fn one_of_many_twins_is_stored(at: Receiver<'_>) -> Result<(), BoxError> {
    let wakeups = at.store.wakeups();
    let twins = (0..64)
        .map(|_| at.entry(0, None, None))
        .chain((1..=64).map(|id| at.entry(id, Some(0), None)));
    let admissions = try_join_all(twins.map(|twin| at.store.accept(twin))).await?;
    let count = |admissions: &[Admission], wanted| {
        admissions
            .iter()
            .filter(|&&admission| admission == wanted)
            .count()
    };
    for group in admissions.chunks(64) {
        assert_eq!(
            (
                count(group, Admission::Stored),
                count(group, Admission::Known)
            ),
            (1, 63),
            "{group:?}"
        );
    }
    assert!(
        wakeups.has_changed()?,
        "an accept did not wake this process's workers"
    );
    assert!(at.store.receivers().await?.contains(&at.name));
    Ok(())
}

async fn racing_claims_share_nothing(at: Receiver<'_>) -> Result<(), BoxError> {
    try_join_all((0..100).map(|id| at.store.accept(at.entry(id, None, None)))).await?;
    let batches = try_join_all((0..16).map(|_| at.claim(5, HOUR))).await?;
    assert!(
        batches.iter().all(|batch| batch.len() <= 5),
        "a claim took more than its limit"
    );
    assert_eq!(
        ids(&[batches.concat(), at.claim(100, HOUR).await?].concat()),
        Vec::from_iter(0..100)
    );
    Ok(())
}

/// The race between the last entry leaving a line and a new one joining it.
async fn a_line_keeps_its_order_while_it_grows(at: Receiver<'_>) -> Result<(), BoxError> {
    at.store.accept(at.entry(0, None, Some(0))).await?;
    for id in 0..60 {
        let jobs = at.claim(10, HOUR).await?;
        assert_eq!(ids(&jobs), [id]);
        try_join(
            at.store
                .settle(&[settlement(jobs[0].ticket, Next::Complete)], false),
            at.store.accept(at.entry(id + 1, None, Some(0))),
        )
        .await?;
    }
    Ok(())
}

async fn claims_keep_to_their_limits(
    at: Receiver<'_>,
    other: Receiver<'_>,
) -> Result<(), BoxError> {
    for (id, event, action) in [
        (0, "push", None),
        (1, "issues", Some("opened")),
        (2, "issues", Some("closed")),
        (3, "push", None),
        (4, "push", None),
        (5, "fork", None),
    ] {
        let mut entry = at.entry(id, None, None);
        (entry.summary.event, entry.summary.action) = (event.to_owned(), action.map(str::to_owned));
        at.store.accept(entry).await?;
    }
    assert!(
        other.claim(10, HOUR).await?.is_empty(),
        "another receiver's entries were claimed"
    );
    let topics = [("issues", Some("closed")), ("fork", None), ("fork", None)];
    let topics = topics.map(|(event, action)| Topic {
        event: event.to_owned(),
        action: action.map(str::to_owned),
    });
    assert_eq!(
        ids(&at
            .store
            .claim(&JobRequest {
                topics: Some(topics.into()),
                ..at.request(10, HOUR)
            })
            .await?),
        [2, 5]
    );

    let first = at
        .store
        .claim(&JobRequest {
            bytes: 1,
            ..at.request(10, HOUR)
        })
        .await?;
    assert_eq!(
        ids(&first),
        [0],
        "one entry is taken even if it is over the byte limit"
    );
    at.store
        .settle(
            &[Settlement {
                counts: false,
                ..settlement(first[0].ticket, Next::Retry(Duration::ZERO))
            }],
            false,
        )
        .await?;
    assert_eq!(
        ids(&at
            .store
            .claim(&JobRequest {
                bytes: 200,
                ..at.request(10, HOUR)
            })
            .await?),
        [0, 1],
        "an entry that is given back regains its place"
    );
    Ok(())
}

async fn waits_end_by_themselves(at: Receiver<'_>) -> Result<(), BoxError> {
    let moment = Duration::from_millis(30);
    try_join_all((0..2).map(|id| at.store.accept(at.entry(id, None, None)))).await?;
    let jobs = at.claim(2, moment).await?;
    at.store
        .settle(&[settlement(jobs[0].ticket, Next::Retry(moment))], false)
        .await?;
    tokio::time::sleep(moment * 2).await;
    assert_eq!(ids(&at.claim(2, HOUR).await?), [0, 1]);
    assert!(
        at.store
            .stats(&at.name, false)
            .await?
            .oldest_pending()
            .is_some_and(|age| age >= moment && age < HOUR)
    );
    Ok(())
}

async fn lists_filter_and_page(at: Receiver<'_>) -> Result<(), BoxError> {
    let special = Summary {
        id: "2".to_owned(),
        event: "issues".to_owned(),
        action: Some("opened".to_owned()),
        repository: Some("Acme/App'; --".to_owned()),
        repository_id: Some(u64::MAX),
        tenant: Some("acme".to_owned()),
        secret_label: "old".to_owned(),
        size: 100,
    };
    for id in 0..5 {
        let entry = at.entry(id, None, None);
        at.store
            .accept(if id == 2 {
                crate::store::NewEntry {
                    summary: special.clone(),
                    ..entry
                }
            } else {
                entry
            })
            .await?;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let all = at.store.list(&at.name, &Filter::new()).await?;
    assert_eq!(all[2].summary, special);
    for (filter, expected) in [
        (Filter::new().limit(2), "01"),
        (Filter::new().after(&all[1]).limit(2), "23"),
        (
            Filter::new()
                .since(all[1].received_at)
                .until(all[3].received_at),
            "12",
        ),
        (Filter::new().event("push"), "0134"),
        (Filter::new().event("issues.opened"), "2"),
        (Filter::new().event("issues.closed"), ""),
        (Filter::new().repository("acme/app'; --"), "2"),
        (Filter::new().repository(u64::MAX), "2"),
        (Filter::new().secret_label("old"), "2"),
        (Filter::new().ids(["4", "1", "9"]), "14"),
    ] {
        let listed = at.store.list(&at.name, &filter).await?;
        assert_eq!(
            listed
                .iter()
                .map(|entry| &*entry.summary.id)
                .collect::<String>(),
            expected,
            "{filter:?}"
        );
    }
    Ok(())
}

async fn awkward_text_is_stored_and_handled(inbox: Inbox) -> Result<(), BoxError> {
    const PAYLOAD: &str = r#"{"action":"a\u0000b","comment":{"body":"\u0000 😀 '"},"repository":{"full_name":"a/\u0000"}}"#;
    inbox
        .accept(&TestDelivery::new("custom", PAYLOAD).form().delivery())
        .await?;
    let fail = |delivery: Delivery| async move {
        let is_whole = delivery.payload() == PAYLOAD && delivery.action() == Some("a\0b");
        Err(Failure::permanent(format!("whole: {is_whole}, \0{}", "é".repeat(100_000))).into())
    };
    assert_eq!(
        inbox
            .worker(Handlers::new().otherwise(fail))
            .drain()
            .await?
            .dead,
        1
    );

    let dead = inbox.list(&Filter::new().state(State::Dead)).await?;
    assert!(
        dead[0]
            .error
            .as_ref()
            .is_some_and(|error| error.starts_with(r"whole: true, \u{0}é") && error.len() < 4096),
        "{:?}",
        dead[0].error
    );
    assert!(
        inbox
            .show(&dead[0])
            .await?
            .is_some_and(|delivery| delivery.payload() == PAYLOAD)
    );
    Ok(())
}
