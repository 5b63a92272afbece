//! The suite for receipt stores.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::fixtures::{Digests, HOUR, SEQUENCES, terms};
use super::receipt_sequences;
use crate::store::{Claim, Lease, Receipt, ReceiptStore, StoreError};

/// Tests a [`ReceiptStore`].
///
/// The suite covers races, fencing tokens and the expiry of leases. It also runs seeded random
/// sequences of calls, and compares the answers with those of a model.
///
/// # Panics
///
/// Panics if the store gives a wrong answer or returns an error.
pub async fn receipts(store: impl ReceiptStore) {
    run(&store).await.expect("the store failed");
}

async fn run(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    one_of_many_copies_is_granted(store).await?;
    a_replaced_token_is_refused(store).await?;
    a_lease_expires_by_itself(store).await?;
    for seed in 0..SEQUENCES {
        receipt_sequences::run(store, seed).await?;
    }
    Ok(())
}

async fn one_of_many_copies_is_granted(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    // Copies with one id, copies with one body, and copies that race for an expired lease.
    for (distinct_ids, is_takeover) in [(1, false), (64, false), (64, true)] {
        let digests = Digests::random();
        if is_takeover {
            expect_grant(store, digests.receipt(0, Some(0)), Duration::ZERO).await?;
        }
        let copies = (0..64).map(|copy| digests.receipt(copy % distinct_ids, Some(0)));
        let claims = try_join_all(copies.map(|copy| store.claim(copy, terms(HOUR)))).await?;

        let granted = claims
            .iter()
            .filter(|claim| matches!(claim, Claim::Granted { .. }));
        assert_eq!(granted.count(), 1, "{claims:?}");
        let refused = claims.iter().filter(|&&claim| claim == Claim::InProgress);
        assert_eq!(refused.count(), 63, "{claims:?}");
    }
    Ok(())
}

async fn a_replaced_token_is_refused(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    let receipt = Digests::random().receipt(0, None);
    let stale = expect_grant(store, receipt, Duration::ZERO).await?;
    let current = expect_grant(store, receipt, HOUR).await?;

    let renewed = store.renew(stale, terms(HOUR)).await?;
    assert!(!renewed, "a stale token renewed the lease");
    let failed = store.fail(stale).await?;
    assert!(!failed, "a stale token failed the receipt");
    let completed = store.complete(stale, terms(HOUR)).await?;
    assert!(!completed, "a stale token completed the receipt");
    let completed = store.complete(current, terms(HOUR)).await?;
    assert!(completed, "the current token was refused");
    Ok(())
}

async fn a_lease_expires_by_itself(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    let receipt = Digests::random().receipt(0, None);
    let lease = Duration::from_millis(30);
    expect_grant(store, receipt, lease).await?;
    tokio::time::sleep(lease * 2).await;
    expect_grant(store, receipt, HOUR).await?;
    Ok(())
}

async fn expect_grant(
    store: &dyn ReceiptStore,
    receipt: Receipt,
    lease: Duration,
) -> Result<Lease, StoreError> {
    match store.claim(receipt, terms(lease)).await? {
        Claim::Granted { lease, .. } => Ok(lease),
        refused => panic!("expected a grant, got {refused:?}"),
    }
}
