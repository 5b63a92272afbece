use crate::support::*;

async fn deliver(inbox: &Inbox, delivery: &TestDelivery) -> Answer {
    answer(github().inbox(inbox).unwrap(), delivery.signed(&secrets())).await
}

#[tokio::test]
async fn the_memory_inbox_conforms() {
    testing::conformance::inbox(MemoryInbox::new()).await;
}

#[tokio::test]
async fn a_delivery_is_accepted_until_it_has_run_and_is_then_a_duplicate() {
    let (inbox, seen) = (Inbox::new("test", MemoryInbox::new()), Seen::default());
    for delivery in [push(1), push(1), push(1).id("replayed")] {
        let answer = deliver(&inbox, &delivery).await;
        assert_eq!(
            (answer.status, answer.outcome),
            (202, Some(Outcome::Accepted))
        );
    }
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    assert_eq!(
        deliver(&inbox, &push(1)).await.outcome,
        Some(Outcome::Duplicate)
    );
    assert_eq!(
        deliver(&inbox, &push(1).id("replayed")).await.outcome,
        Some(Outcome::Replay)
    );
    assert_eq!(seen.ids(), ["id-1"]);
}

#[tokio::test]
async fn a_worker_sees_what_the_receiver_saw_and_no_other_header() {
    let (inbox, seen) = (Inbox::new("test", MemoryInbox::new()), Seen::default());
    let (sent, before) = (push(1).form(), std::time::SystemTime::now() - ms(1));
    answer(
        github().inbox(&inbox).unwrap(),
        sent.signed(&secrets())
            .with("x-github-hook-id", "7")
            .with("authorization", "x"),
    )
    .await;
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    let (got, expected) = (&seen.all()[0], sent.delivery());
    assert_eq!(
        (
            got.raw_body(),
            got.payload(),
            got.repository(),
            got.git_ref()
        ),
        (
            expected.raw_body(),
            expected.payload(),
            expected.repository(),
            Some("refs/heads/main")
        )
    );
    assert_eq!(
        ["x-github-hook-id", "authorization", "x-hub-signature-256"]
            .map(|name| got.header(name).is_some()),
        [true, false, false]
    );
    assert!(
        got.secret_label() == "default"
            && got.received_at() >= before
            && got.ticket().is_ok()
            && expected.ticket().is_err()
    );
}

#[tokio::test]
async fn a_full_inbox_refuses_only_what_is_new_and_only_until_there_is_room() {
    let size = push(1).delivery().payload().len() as u64;
    for (most_entries, most_bytes) in [(3, u64::MAX), (u64::MAX, size * 3)] {
        let store = MemoryInbox::new();
        let [inbox, restarted] = [(); 2]
            .map(|()| Inbox::new("test", store.clone()).max_backlog(most_entries, most_bytes));
        let answers = futures_util::future::join_all(
            (1..=5).map(async |number| deliver(&inbox, &push(number)).await.status),
        )
        .await;
        assert_eq!(answers, [202, 202, 202, 503, 503]);
        assert!(
            deliver(&restarted, &push(4))
                .await
                .text
                .contains("inbox is full")
        );
        assert_eq!(deliver(&inbox, &push(1)).await.status, 202);
        inbox
            .worker(Seen::default().succeeding())
            .drain()
            .await
            .unwrap();
        assert_eq!(deliver(&inbox, &push(4)).await.status, 202);
    }
}

#[tokio::test]
async fn dead_letters_can_be_listed_shown_replayed_and_discarded() {
    let (inbox, seen) = (Inbox::new("test", MemoryInbox::new()), Seen::default());
    for number in 1..=3 {
        deliver(&inbox, &push(number)).await;
    }
    assert_eq!(inbox.worker(Handlers::new()).drain().await.unwrap().dead, 3);
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert!(dead[0].error.as_ref().unwrap().contains("no handler"));
    assert_eq!(
        inbox.show(&dead[0]).await.unwrap().unwrap().payload(),
        push(1).delivery().payload()
    );
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 0);

    assert_eq!(
        (
            inbox.replay(&dead[..1]).await.unwrap(),
            inbox.discard(&dead[1..2]).await.unwrap()
        ),
        (1, 1)
    );
    assert_eq!(
        (
            deliver(&inbox, &push(2)).await.status,
            deliver(&inbox, &push(3)).await.status
        ),
        (200, 202)
    );
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    assert_eq!(seen.ids(), ["id-1", "id-3"]);
    assert!(
        inbox.show(&dead[0]).await.unwrap().is_none() && inbox.replay(&dead).await.unwrap() == 0
    );
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 3);
}

#[tokio::test]
async fn a_kept_payload_can_be_replayed_after_completion() {
    let (inbox, seen) = (
        Inbox::new("test", MemoryInbox::new()).keep_payloads(),
        Seen::default(),
    );
    deliver(&inbox, &push(1)).await;
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    inbox.replay(&entries(&inbox).await).await.unwrap();
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    assert_eq!(seen.ids(), ["id-1", "id-1"]);
}

#[tokio::test(start_paused = true)]
async fn retention_runs_by_itself() {
    let inbox = Inbox::new("test", MemoryInbox::new()).retention(ms(600_000));
    let worker = start(
        inbox
            .worker(Seen::default().succeeding())
            .poll_interval(HOUR),
    );
    deliver(&inbox, &push(1)).await;
    for (wait, expected) in [(590_000, 1), (80_000, 0)] {
        sleep(ms(wait)).await;
        assert_eq!(count(&inbox, State::Completed).await, expected);
    }
    worker.stop().await;
}
