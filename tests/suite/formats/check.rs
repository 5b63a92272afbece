//! Checks that a store holds what `write` put there, and that work can go on from it.

use super::samples::*;
use crate::support::*;

/// Each entry's id, state, attempts and error.
const ENTRIES: [(&str, State, u32, Option<&str>); 12] = [
    ("kept", State::Completed, 1, None),
    ("completed", State::Completed, 1, None),
    ("dead", State::Dead, 1, Some("broken")),
    ("discarded", State::Discarded, 1, None),
    ("failed", State::Failed, 1, Some("busy")),
    ("behind the failed", State::Received, 0, None),
    ("processing", State::Processing, 1, None),
    ("completed but unsettled", State::Completed, 1, None),
    ("form", State::Received, 0, None),
    ("tenant", State::Received, 0, None),
    ("custom", State::Received, 0, None),
    ("encrypted", State::Received, 0, None),
];

const WITHOUT_PAYLOAD: [&str; 2] = ["completed", "discarded"];

pub async fn inbox_and_receipts(store: impl InboxStore + ReceiptStore + Clone) {
    let inbox = with_encryption(open_inbox(store.clone()));
    let listed = entries(&inbox).await;
    assert_eq!(listed.len(), ENTRIES.len());
    let mut runnable = vec!["custom", "encrypted", "form", "processing", "tenant"];
    for (entry, (id, state, attempts, error)) in listed.iter().zip(ENTRIES) {
        assert_eq!(entry.summary.id, id);
        assert_eq!(entry.state, state, "{id}");
        assert_eq!(entry.attempts, attempts, "{id}");
        assert_eq!(entry.error.as_deref(), error, "{id}");
        if id == "encrypted" && !cfg!(feature = "encryption") {
            // This build cannot decrypt it, so it must not reach a worker.
            inbox.discard(std::slice::from_ref(entry)).await.unwrap();
            runnable.retain(|&other| other != id);
        } else {
            check_payload(&inbox, entry).await;
        }
    }

    // A new delivery waits behind the stored ones with its ordering key. All the others run.
    deliver(&inbox, sample("behind the behind the failed")).await;
    assert_eq!(sorted(handle(&inbox, runnable.len()).await), runnable);

    assert_eq!(deliver(&inbox, sample("failed")).await, Outcome::Accepted);
    let in_order = [
        "failed",
        "behind the failed",
        "behind the behind the failed",
    ];
    assert_eq!(handle(&inbox, 3).await, in_order);

    assert_eq!(inbox.replay(&listed[..4]).await.unwrap(), 2);
    assert_eq!(sorted(handle(&inbox, 2).await), ["dead", "kept"]);

    for (id, ..) in ENTRIES {
        assert_eq!(
            deliver(&inbox, sample(id)).await,
            Outcome::Duplicate,
            "{id}"
        );
    }
    let replayed = sample("discarded").id("another");
    assert_eq!(deliver(&inbox, replayed).await, Outcome::Replay);

    receipts(store).await;
}

pub async fn receipts(store: impl ReceiptStore + Clone) {
    let seen = Seen::default();
    let service = inline_webhook(store.clone()).layer(seen.clone());
    for (delivery, expected) in [
        (sample("completed"), Outcome::Duplicate),
        (sample("completed").id("another"), Outcome::Replay),
        (sample("failed"), Outcome::Processed),
    ] {
        let answer = answer(service.clone(), request(&delivery)).await;
        assert_eq!(answer.outcome, Some(expected));
    }
    assert_eq!(seen.all()[0].attempt(), 2);

    eventually(async || {
        let claim = store.claim(ABANDONED, Terms::default()).await.unwrap();
        matches!(claim, Claim::Granted { attempt: 2, .. })
    })
    .await;
}

async fn check_payload(inbox: &Inbox, entry: &Entry) {
    let id = entry.summary.id.as_str();
    let shown = inbox.show(entry).await.unwrap();
    assert_eq!(shown.is_none(), WITHOUT_PAYLOAD.contains(&id), "{id}");
    let Some(shown) = shown else {
        return;
    };

    let sent = sample(id).delivery();
    assert_eq!(shown.id(), id);
    assert_eq!(shown.raw_body(), sent.raw_body(), "{id}");
    assert_eq!(shown.payload(), sent.payload(), "{id}");
    assert_eq!(shown.provider().name(), sent.provider().name(), "{id}");
    assert_eq!(shown.event(), sent.event(), "{id}");
    assert_eq!(shown.secret_label(), "first", "{id}");
    assert_eq!(shown.tenant(), (id == "tenant").then_some("acme"), "{id}");
    let hook_id = shown.header("x-github-hook-id");
    let has_hook_id = hook_id.is_some_and(|hook_id| hook_id == "42");
    assert_eq!(has_hook_id, id != "custom", "{id}");
}

/// Runs workers until they have handled at least `deliveries`, and returns the ids in their order.
async fn handle(inbox: &Inbox, deliveries: usize) -> Vec<String> {
    let seen = Seen::default();
    eventually(async || {
        let drained = inbox.worker(seen.succeeding()).drain().await;
        drained.is_ok() && seen.count() >= deliveries
    })
    .await;
    seen.ids()
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}
