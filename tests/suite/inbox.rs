//! Accepting deliveries into an inbox, and managing them.

use std::time::SystemTime;

use futures_util::future::join_all;

use crate::support::*;
use crate::workers::wait;

fn new_inbox() -> Inbox {
    Inbox::new("test", MemoryInbox::new())
}

async fn deliver(inbox: &Inbox, delivery: &TestDelivery) -> Answer {
    answer(github().inbox(inbox).unwrap(), delivery.signed(&secrets())).await
}

/// Completes everything that is due, and returns what the handler saw.
async fn drain(inbox: &Inbox) -> Seen {
    let seen = Seen::default();
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    seen
}

#[tokio::test]
async fn the_memory_inbox_conforms() {
    let store = MemoryInbox::new();
    testing::conformance::inbox(store.clone()).await;
    let complete = |ticket| store.complete_with(ticket, || Ok(()));
    testing::conformance::completion(store.clone(), complete).await;
}

#[tokio::test(start_paused = true)]
async fn a_drained_inbox_has_room_again_on_a_paused_clock() {
    let inbox = Inbox::new("test", MemoryInbox::new()).max_backlog(1, u64::MAX);
    inbox.accept(&push(1).delivery()).await.unwrap();
    inbox.accept(&push(2).delivery()).await.unwrap_err();
    drain(&inbox).await;
    inbox.accept(&push(2).delivery()).await.unwrap();
}

#[tokio::test]
async fn a_name_that_is_blank_or_unprintable_is_an_error() {
    for name in ["", " ", "a\nb"] {
        let error = Inbox::try_new(name, MemoryInbox::new()).unwrap_err();
        assert!(error.to_string().contains("name"), "{error}");
    }
}

#[tokio::test]
#[should_panic(expected = "blank")]
async fn new_panics_where_try_new_fails() {
    drop(Inbox::new("", MemoryInbox::new()));
}

#[tokio::test]
async fn a_delivery_is_accepted_until_it_has_run_and_is_then_a_duplicate() {
    let inbox = new_inbox();
    let replayed = push(1).id("replayed");
    for delivery in [&push(1), &push(1), &replayed] {
        let answer = deliver(&inbox, delivery).await;
        assert_eq!(answer.status, 202);
        assert_eq!(answer.outcome, Some(Outcome::Accepted));
    }
    assert_eq!(drain(&inbox).await.ids(), ["id-1"]);

    for (delivery, outcome) in [(push(1), Outcome::Duplicate), (replayed, Outcome::Replay)] {
        assert_eq!(deliver(&inbox, &delivery).await.outcome, Some(outcome));
    }
}

#[tokio::test]
async fn a_worker_sees_what_the_receiver_saw_and_no_other_header() {
    let inbox = new_inbox();
    let before = SystemTime::now() - ms(1);
    let sent = push(1).form();
    let request = sent
        .signed(&secrets())
        .with("x-github-hook-id", "7")
        .with("authorization", "x");
    answer(github().inbox(&inbox).unwrap(), request).await;

    let got = drain(&inbox).await.all().remove(0);
    let expected = sent.delivery();
    assert_eq!(got.raw_body(), expected.raw_body());
    assert_eq!(got.payload(), expected.payload());
    assert_eq!(got.repository(), expected.repository());
    assert_eq!(got.git_ref(), Some("refs/heads/main"));
    assert_eq!(got.header("x-github-hook-id").unwrap(), "7");
    assert_eq!(got.header("authorization"), None);
    assert_eq!(got.header("x-hub-signature-256"), None);
    assert_eq!(got.secret_label(), "default");
    assert!(got.received_at() >= before);
    assert!(got.ticket().is_ok());
    assert!(expected.ticket().is_err());
}

#[tokio::test]
async fn a_tag_belongs_to_the_handle_that_first_accepted_the_delivery() {
    let inbox = new_inbox();
    let tagged = inbox.clone().tag("größe\n1");
    deliver(&tagged, &push(1)).await;
    deliver(&inbox, &push(1)).await;
    deliver(&inbox, &push(2)).await;
    let shown = inbox.show(&entries(&inbox).await[0]).await.unwrap();
    assert_eq!(shown.unwrap().tag(), Some("größe\n1"));

    let seen = drain(&tagged).await.all();
    assert_eq!(seen[0].tag(), Some("größe\n1"));
    assert_eq!(seen[1].tag(), None);

    let other = new_inbox();
    other.accept(&seen[0]).await.unwrap();
    assert_eq!(drain(&other).await.all()[0].tag(), None);
}

#[tokio::test]
async fn a_tag_is_not_a_header() {
    let inbox = new_inbox().tag("forward");
    deliver(&inbox, &push(1)).await;
    let delivery = drain(&inbox).await.all().remove(0);
    assert_eq!(delivery.tag(), Some("forward"));
    assert_eq!(delivery.header(":tag"), None);
    assert_eq!(delivery.header("tag"), None);
}

#[tokio::test]
async fn a_full_inbox_refuses_only_what_is_new_and_only_until_there_is_room() {
    let size = push(1).delivery().payload().len() as u64;
    for (max_entries, max_bytes) in [(3, u64::MAX), (u64::MAX, size * 3)] {
        let store = MemoryInbox::new();
        let inbox = Inbox::new("test", store.clone()).max_backlog(max_entries, max_bytes);
        let requests = (1..=5).map(async |number| deliver(&inbox, &push(number)).await.status);
        assert_eq!(join_all(requests).await, [202, 202, 202, 503, 503]);
        assert_eq!(deliver(&inbox, &push(1)).await.status, 202);

        let restarted = Inbox::new("test", store).max_backlog(max_entries, max_bytes);
        let refusal = deliver(&restarted, &push(4)).await;
        assert!(refusal.text.contains("inbox is full"));

        drain(&inbox).await;
        assert_eq!(deliver(&inbox, &push(4)).await.status, 202);
    }
}

#[tokio::test]
async fn accept_fails_when_the_inbox_is_full() {
    let inbox = new_inbox().max_backlog(1, u64::MAX);
    for expected in [Admission::Stored, Admission::Known] {
        assert_eq!(inbox.accept(&push(1).delivery()).await.unwrap(), expected);
    }
    let error = inbox.accept(&push(2).delivery()).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Full);
}

#[tokio::test]
async fn dead_letters_can_be_listed_shown_replayed_and_discarded() {
    let inbox = new_inbox();
    for number in 1..=3 {
        deliver(&inbox, &push(number)).await;
    }
    assert_eq!(inbox.worker(Handlers::new()).drain().await.unwrap().dead, 3);
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert!(dead[0].error.as_ref().unwrap().contains("no handler"));
    let shown = inbox.show(&dead[0]).await.unwrap().unwrap();
    assert_eq!(shown.payload(), push(1).delivery().payload());
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 0);

    assert_eq!(inbox.replay(&dead[..1]).await.unwrap(), 1);
    assert_eq!(inbox.discard(&dead[1..2]).await.unwrap(), 1);
    assert_eq!(deliver(&inbox, &push(2)).await.status, 200);
    assert_eq!(deliver(&inbox, &push(3)).await.status, 202);
    assert_eq!(drain(&inbox).await.ids(), ["id-1", "id-3"]);

    assert!(inbox.show(&dead[0]).await.unwrap().is_none());
    assert_eq!(inbox.replay(&dead).await.unwrap(), 0);
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 3);
}

#[tokio::test]
async fn a_kept_payload_can_be_replayed_after_completion() {
    let inbox = new_inbox().keep_payloads();
    deliver(&inbox, &push(1)).await;
    assert_eq!(drain(&inbox).await.ids(), ["id-1"]);
    inbox.replay(&entries(&inbox).await).await.unwrap();
    assert_eq!(drain(&inbox).await.ids(), ["id-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_prunes_what_is_past_its_retention() {
    let inbox = new_inbox().retention(ms(600_000));
    let worker = inbox.worker(Seen::default().succeeding());
    let worker = start(worker.poll_interval(HOUR));
    deliver(&inbox, &push(1)).await;
    wait(590).await;
    assert_eq!(count(&inbox, State::Completed).await, 1);
    wait(80).await;
    assert_eq!(count(&inbox, State::Completed).await, 0);
    worker.stop().await;
}
