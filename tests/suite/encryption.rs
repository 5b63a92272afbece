use crate::support::*;

fn key(name: &str) -> Secrets {
    Secrets::new(name.repeat(32)).unwrap()
}

#[tokio::test]
async fn stored_payloads_are_unreadable_and_keys_rotate() {
    let (store, seen) = (MemoryInbox::new(), Seen::default());
    let with = |keys: Secrets| {
        Inbox::new("test", store.clone())
            .encrypt_with(&keys)
            .unwrap()
    };
    let inboxes = [
        Inbox::new("test", store.clone()),
        with(key("old")),
        with(key("new").and(key("old"))),
    ];
    for (number, inbox) in inboxes.iter().enumerate() {
        inbox.accept(&push(number).delivery()).await.unwrap();
        let stored = store
            .payload(entries(inbox).await[number].number)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&stored).contains("refs/heads/main"),
            number == 0
        );
    }
    let listed = entries(&inboxes[0]).await;
    assert!(
        inboxes[1].show(&listed[2]).await.is_err()
            && with(key("new")).show(&listed[2]).await.is_ok()
    );
    let moved = Entry {
        key: listed[1].key,
        ..listed[2].clone()
    };
    assert!(
        inboxes[2]
            .show(&moved)
            .await
            .unwrap_err()
            .to_string()
            .contains("damaged")
    );

    inboxes[2]
        .worker(seen.succeeding())
        .concurrency(1)
        .drain()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(seen.all().iter().map(|seen| seen.payload().clone())),
        [0, 1, 2].map(|number| push(number).delivery().payload().clone())
    );
    assert!(
        Inbox::new("test", store)
            .encrypt_with(&Secrets::new("short").unwrap())
            .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_is_a_clear_error_and_destroys_nothing() {
    let (plain, seen) = (Inbox::new("test", MemoryInbox::new()), Seen::default());
    let right = plain.clone().encrypt_with(&key("right")).unwrap();
    right.accept(&push(1).delivery()).await.unwrap();
    for wrong in [plain.clone().encrypt_with(&key("wrong")).unwrap(), plain] {
        let worker = start(wrong.worker(seen.succeeding()).max_attempts(1));
        sleep(ms(100_000)).await;
        worker.stop().await;
        let entry = entries(&wrong).await.remove(0);
        assert_eq!(
            (entry.state, entry.attempts, seen.count()),
            (State::Received, 0, 0)
        );
        assert!(
            entry
                .error
                .unwrap()
                .contains("a key that this process does not have")
        );
    }
    sleep(ms(10_000)).await;
    assert_eq!(
        right
            .worker(seen.succeeding())
            .drain()
            .await
            .unwrap()
            .completed,
        1
    );
}
