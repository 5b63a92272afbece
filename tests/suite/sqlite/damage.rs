//! A page of the table of payloads is overwritten with zeros.

use std::os::unix::fs::FileExt;

use super::*;

const PAGE_SIZE: u64 = 4096;

/// Zeroes the page that holds `text`. No connection may be open.
pub(super) fn zero_page_with(dir: &Path, text: &str) {
    let path = dir.join(FILE);
    let offset = find_in_file(&path, text).unwrap() as u64;
    let file = std::fs::File::options().write(true).open(path).unwrap();
    let page = offset / PAGE_SIZE * PAGE_SIZE;
    file.write_all_at(&[0; PAGE_SIZE as usize], page).unwrap();
}

/// Stores `total` deliveries of `size` bytes, in the order of their numbers.
async fn store_deliveries(dir: &Path, total: usize, size: usize) {
    let inbox = open_inbox(dir).await;
    for number in 0..total {
        let delivery = large_push(number, size).delivery();
        inbox.accept(&delivery).await.unwrap();
    }
}

/// Drains the inbox, and checks that only the damaged deliveries die and nothing is stuck.
async fn only_the_damaged_die(dir: &Path, total: usize, size: usize, damaged: &[usize]) {
    let inbox = open_inbox(dir).await;
    inbox
        .accept(&large_push(total, size).delivery())
        .await
        .unwrap();
    let seen = Seen::default();
    inbox.worker(seen.succeeding()).drain().await.unwrap();

    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    let dead_ids: Vec<_> = dead.iter().map(|entry| entry.summary.id.clone()).collect();
    let damaged_ids: Vec<_> = damaged.iter().map(|n| format!("id-{n}")).collect();
    assert_eq!(dead_ids, damaged_ids);
    assert_eq!(seen.count(), total + 1 - damaged.len());

    let error = inbox.show(&dead[0]).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Damaged);
    assert_eq!(inbox.discard(&dead).await.unwrap(), dead.len() as u64);
    for entry in entries(&inbox).await {
        assert!(inbox.show(&entry).await.unwrap().is_none(), "{entry:?}");
    }
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), total as u64 + 1);

    drop(inbox);
    for number in (0..=total).filter(|number| !damaged.contains(number)) {
        let found = find_in_file(&dir.join(FILE), &noise(number, 32));
        assert_eq!(found, None, "payload {number} was not erased");
    }
}

#[tokio::test]
async fn a_zeroed_overflow_page_kills_one_delivery() {
    const SIZE: usize = 20_000;
    // SQLite notices the first of these. The second is the payload's last page, and it does not.
    for offset in [SIZE / 2, SIZE - 100] {
        let dir = scratch();
        store_deliveries(dir.path(), 40, SIZE).await;
        zero_page_with(dir.path(), &noise(7, SIZE)[offset..][..32]);
        only_the_damaged_die(dir.path(), 40, SIZE, &[7]).await;
    }
}

#[tokio::test]
async fn a_zeroed_page_in_a_large_payload_kills_one_delivery() {
    const SIZE: usize = 1_100_000;
    let dir = scratch();
    store_deliveries(dir.path(), 2, SIZE).await;
    zero_page_with(dir.path(), &noise(0, SIZE)[SIZE / 2..][..32]);
    only_the_damaged_die(dir.path(), 2, SIZE, &[0]).await;
}

#[tokio::test]
async fn a_zeroed_leaf_page_kills_only_the_deliveries_on_it() {
    const SIZE: usize = 800;
    // A page in the middle, the page that new payloads go to, and the table's only page.
    for (total, victim) in [(60, 30), (60, 59), (2, 0)] {
        let dir = scratch();
        store_deliveries(dir.path(), total, SIZE).await;
        zero_page_with(dir.path(), &noise(victim, 32));

        let is_gone =
            |&number: &usize| find_in_file(&dir.path().join(FILE), &noise(number, 32)).is_none();
        let damaged: Vec<_> = (0..total).filter(is_gone).collect();
        only_the_damaged_die(dir.path(), total, SIZE, &damaged).await;
    }
}

#[tokio::test]
async fn a_kept_payload_that_is_damaged_does_not_stop_replays_or_pruning() {
    const SIZE: usize = 20_000;
    let dir = scratch();
    store_deliveries(dir.path(), 10, SIZE).await;
    drain(&open_inbox(dir.path()).await.keep_payloads()).await;
    zero_page_with(dir.path(), &noise(3, SIZE)[SIZE / 2..][..32]);

    let inbox = open_inbox(dir.path()).await;
    let mut completed = entries(&inbox).await;
    assert_eq!(inbox.replay(&completed.split_off(8)).await.unwrap(), 2);
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 8);

    assert_eq!(drain(&inbox.clone().keep_payloads()).await.completed, 2);
    assert_eq!(inbox.replay(&entries(&inbox).await).await.unwrap(), 2);
    assert_eq!(drain(&inbox).await.completed, 2);
    assert_eq!(inbox.replay(&entries(&inbox).await).await.unwrap(), 0);
}
