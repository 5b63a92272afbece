//! Which entries a topic claims and a filter lists.

use std::time::Duration;

use super::fixtures::{HOUR, SIZE, TestInbox, ids};
use crate::error::BoxError;
use crate::store::{Filter, Next, StoreError, Summary, Topic};

/// Events with their actions. An entry's id is its index here.
const EVENTS: [(&str, Option<&str>); 18] = [
    ("customer.subscription.updated", None),
    ("customer.subscription.created", Some("now")),
    ("customer.subscription.updated", None),
    ("customer.subscription", None),
    ("customer.subscriptions", None),
    ("customer.subscription-old", None),
    ("customer.subscription/old", None),
    ("Customer.Subscription.updated", None),
    ("invoice.payment_failed", None),
    ("a%.b", None),
    ("a_.b", None),
    ("ax.b", None),
    ("é.😀.b", None),
    ("issues", Some("opened")),
    ("issues", Some("closed")),
    ("issues", Some("closed.late")),
    ("issues.old", Some("closed")),
    ("push", None),
];

/// Event names, and the ids of the entries that each selects.
const NAMES: [(&str, &[u8]); 13] = [
    ("customer.subscription", &[0, 1, 2, 3]),
    ("customer.subscription.updated", &[0, 2]),
    ("customer", &[0, 1, 2, 3, 4, 5, 6]),
    ("Customer", &[7]),
    ("custom", &[]),
    ("invoice.payment", &[]),
    ("invoice", &[8]),
    ("a%", &[9]),
    ("a_", &[10]),
    ("%", &[]),
    ("é.😀", &[12]),
    ("issues", &[13, 14, 15, 16]),
    ("push", &[17]),
];

pub(super) async fn topics_select_events_and_actions(
    inbox: TestInbox<'_>,
    other: TestInbox<'_>,
) -> Result<(), BoxError> {
    accept_events(&inbox).await?;
    accept_events(&other).await?;

    let customers = [Topic::new("customer", None)];
    assert_eq!(
        claimed_ids(&inbox, &customers, 2).await?,
        [0, 1],
        "the most overdue entries must come first, whatever their events"
    );
    for (name, expected) in NAMES {
        let topics = [Topic::new(name, None)];
        assert_eq!(claimed_ids(&inbox, &topics, 100).await?, expected, "{name}");
    }

    let overlapping = [
        Topic::new("issues", Some("closed")),
        Topic::new("customer.subscription", None),
        Topic::new("customer.subscription.updated", None),
        Topic::new("push", None),
        Topic::new("push", None),
    ];
    let claimed = claimed_ids(&inbox, &overlapping, 100).await?;
    assert_eq!(claimed, [0, 1, 2, 3, 14, 17]);
    assert!(
        claimed_ids(&inbox, &[], 100).await?.is_empty(),
        "an empty list of topics must select nothing"
    );
    Ok(())
}

pub(super) async fn event_filters_select_as_topics_do(
    inbox: TestInbox<'_>,
) -> Result<(), BoxError> {
    accept_events(&inbox).await?;
    let with_actions: [(&str, &[u8]); 3] = [
        ("issues.closed", &[14]),
        ("issues.closed.late", &[15]),
        ("customer.subscription.created.now", &[1]),
    ];
    for (pattern, expected) in NAMES.into_iter().chain(with_actions) {
        let filter = Filter::new().event(pattern);
        assert_eq!(listed_ids(&inbox, &filter).await?, expected, "{pattern}");
    }
    Ok(())
}

pub(super) async fn lists_filter_and_page(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    let special = Summary {
        id: "2".to_owned(),
        event: "issues".to_owned(),
        action: Some("opened".to_owned()),
        repository: Some("Acme/App'; --".to_owned()),
        repository_id: Some(u64::MAX),
        tenant: Some("acme".to_owned()),
        secret_label: "old".to_owned(),
        size: SIZE,
    };
    for id in 0..5 {
        let mut entry = inbox.entry(id, None, None);
        if id == 2 {
            entry.summary = special.clone();
        }
        inbox.store.accept(entry).await?;
        // The time filters need a different time for each entry.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let all = inbox.list(&Filter::new()).await?;
    assert_eq!(all[2].summary, special);

    let period = Filter::new()
        .since(all[1].received_at)
        .until(all[3].received_at);
    let cases: [(Filter, &[u8]); 10] = [
        (Filter::new().limit(2), &[0, 1]),
        (Filter::new().after(&all[1]).limit(2), &[2, 3]),
        (period, &[1, 2]),
        (Filter::new().event("push"), &[0, 1, 3, 4]),
        (Filter::new().event("issues.opened"), &[2]),
        (Filter::new().event("issues.closed"), &[]),
        (Filter::new().repository("acme/app'; --"), &[2]),
        (Filter::new().repository(u64::MAX), &[2]),
        (Filter::new().secret_label("old"), &[2]),
        (Filter::new().ids(["4", "1", "9"]), &[1, 4]),
    ];
    for (filter, expected) in cases {
        assert_eq!(listed_ids(&inbox, &filter).await?, expected, "{filter:?}");
    }
    Ok(())
}

async fn accept_events(inbox: &TestInbox<'_>) -> Result<(), StoreError> {
    for (id, (event, action)) in (0..).zip(EVENTS) {
        let mut entry = inbox.entry(id, None, None);
        entry.summary.event = event.to_owned();
        entry.summary.action = action.map(str::to_owned);
        inbox.store.accept(entry).await?;
    }
    Ok(())
}

/// Claims by topic, and releases the entries for the next claim.
async fn claimed_ids(
    inbox: &TestInbox<'_>,
    topics: &[Topic],
    limit: u32,
) -> Result<Vec<u8>, StoreError> {
    let mut request = inbox.request(limit, HOUR);
    request.topics = Some(topics.into());
    let jobs = inbox.store.claim(&request).await?;
    for job in &jobs {
        inbox.settle(job, Next::Retry(Duration::ZERO)).await?;
    }
    Ok(ids(&jobs))
}

async fn listed_ids(inbox: &TestInbox<'_>, filter: &Filter) -> Result<Vec<u8>, BoxError> {
    let mut ids = Vec::new();
    for entry in inbox.list(filter).await? {
        ids.push(entry.summary.id.parse()?);
    }
    Ok(ids)
}
