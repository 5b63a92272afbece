//! Checks that the tests of several stores share.

use super::*;

/// Returns the first error of type `E` among `error`'s sources.
pub fn find_source<E: std::error::Error + 'static>(error: &StoreError) -> Option<&E> {
    let first = std::error::Error::source(error);
    std::iter::successors(first, |error| error.source()).find_map(|error| error.downcast_ref())
}

/// What completed inline stays completed in the inbox, and the other way round.
pub async fn completions_survive_a_change_of_mode(store: impl InboxStore + ReceiptStore + Clone) {
    let seen = Seen::default();
    let inbox = Inbox::new("test", store.clone());
    let queued = github().inbox(&inbox).unwrap();
    let webhook = github().dedupe("test", store).build().unwrap();
    let inline = webhook.layer(seen.clone());

    answer(inline.clone(), push(1).signed(&secrets())).await;
    for (delivery, expected) in [
        (push(1), Outcome::Duplicate),
        (push(1).id("new"), Outcome::Replay),
        (push(2), Outcome::Accepted),
    ] {
        let answer = answer(queued.clone(), delivery.signed(&secrets())).await;
        assert_eq!(answer.outcome, Some(expected));
    }

    inbox.worker(seen.succeeding()).drain().await.unwrap();
    let answer = answer(inline, push(2).signed(&secrets())).await;
    assert_eq!(answer.outcome, Some(Outcome::Duplicate));
    assert_eq!(seen.ids(), ["id-1", "id-2"]);
}
