//! Encrypted payloads in an inbox.

use crate::support::*;
use crate::workers::{errors, states, wait};

fn key(name: &str) -> Secrets {
    Secrets::new(name.repeat(32)).unwrap()
}

fn encrypted(inbox: &Inbox, keys: Secrets) -> Inbox {
    inbox.clone().encrypt_with(&keys).unwrap()
}

#[tokio::test]
async fn stored_payloads_are_unreadable_and_keys_rotate() {
    let store = MemoryInbox::new();
    let plain = Inbox::new("test", store.clone());
    let old = encrypted(&plain, key("old"));
    let both = encrypted(&plain, key("new").and(key("old")));
    let new = encrypted(&plain, key("new"));
    for (number, inbox) in [&plain, &old, &both].into_iter().enumerate() {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }

    let entries = entries(&plain).await;
    for (entry, is_readable) in entries.iter().zip([true, false, false]) {
        let stored = store.payload(entry.number).await.unwrap().unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert_eq!(stored.contains("refs/heads/main"), is_readable);
    }
    assert!(old.show(&entries[2]).await.is_err());
    assert!(new.show(&entries[2]).await.is_ok());

    let seen = Seen::default();
    let worker = both.worker(seen.succeeding()).concurrency(1);
    assert_eq!(worker.drain().await.unwrap().completed, 3);
    for (number, delivery) in seen.all().iter().enumerate() {
        assert_eq!(delivery.payload(), push(number).delivery().payload());
    }
}

#[tokio::test]
async fn a_payload_cannot_be_moved_to_another_entry() {
    let inbox = encrypted(&Inbox::new("test", MemoryInbox::new()), key("only"));
    inbox.accept(&push(1).delivery()).await.unwrap();
    inbox.accept(&push(2).delivery()).await.unwrap();
    let mut entries = entries(&inbox).await;
    entries[1].key = entries[0].key;
    let error = inbox.show(&entries[1]).await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}

#[tokio::test]
async fn a_short_key_is_refused() {
    let inbox = Inbox::new("test", MemoryInbox::new());
    assert!(inbox.encrypt_with(&Secrets::new("short").unwrap()).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_is_a_clear_error_and_destroys_nothing() {
    let plain = Inbox::new("test", MemoryInbox::new());
    let right = encrypted(&plain, key("right"));
    right.accept(&push(1).delivery()).await.unwrap();

    let seen = Seen::default();
    for wrong in [encrypted(&plain, key("wrong")), plain] {
        let worker = start(wrong.worker(seen.succeeding()).max_attempts(1));
        wait(100).await;
        worker.stop().await;
        assert_eq!(seen.count(), 0);
        assert_eq!(states(&wrong).await, [(State::Received, 0)]);
        assert!(errors(&wrong).await[0].contains("a key that this process does not have"));
    }

    wait(10).await;
    let drained = right.worker(seen.succeeding()).drain().await.unwrap();
    assert_eq!(drained.completed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_worker_without_the_key_leaves_the_backlog_alone_and_handles_the_rest() {
    let plain = Inbox::new("test", MemoryInbox::new());
    let right = encrypted(&plain, key("right"));
    for number in 0..200 {
        right.accept(&push(number).delivery()).await.unwrap();
    }
    let wrong = encrypted(&plain, key("wrong"));
    wrong.accept(&push(200).delivery()).await.unwrap();

    let seen = Seen::default();
    let worker = start(wrong.worker(seen.succeeding()));
    wait(30).await;
    worker.stop().await;
    assert_eq!(seen.ids(), ["id-200"]);
    let entries = entries(&plain).await;
    let touched = entries.iter().filter(|entry| entry.error.is_some()).count();
    assert!(
        (1..=16).contains(&touched),
        "{touched} entries were written"
    );
}
