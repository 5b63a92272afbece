use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;

use super::{Digests, HOUR};
use crate::store::{Claim, Lease, Receipt, ReceiptStore, StoreError, Terms};

const LONG: Terms = Terms {
    lease: HOUR,
    retention: HOUR,
};
const EXPIRED: Terms = Terms {
    lease: Duration::ZERO,
    ..LONG
};

/// Checks a [`ReceiptStore`]: races, fencing, the passing of time, and seeded random sequences against a model.
///
/// # Panics
/// When the store misbehaves or fails.
pub async fn receipts(store: impl ReceiptStore) {
    let suite = async {
        one_of_many_twins_is_granted(&store).await?;
        a_replaced_token_is_refused(&store).await?;
        a_lease_runs_out_by_itself(&store).await?;
        for seed in 0..20 {
            agrees_with_the_model(&store, seed).await?;
        }
        Ok::<(), StoreError>(())
    };
    suite.await.expect("the store failed");
}

async fn granted(
    store: &dyn ReceiptStore,
    receipt: Receipt,
    terms: Terms,
) -> Result<Lease, StoreError> {
    match store.claim(receipt, terms).await? {
        Claim::Granted { lease, .. } => Ok(lease),
        refused => panic!("expected a grant, got {refused:?}"),
    }
}

async fn one_of_many_twins_is_granted(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    // Twins by id, twins by bytes, and twins that race to take over an expired lease.
    for (distinct_ids, is_takeover) in [(1, false), (64, false), (64, true)] {
        let digests = Digests::fresh();
        if is_takeover {
            granted(store, digests.receipt(0, Some(0)), EXPIRED).await?;
        }
        let claims = try_join_all(
            (0..64).map(|twin| store.claim(digests.receipt(twin % distinct_ids, Some(0)), LONG)),
        )
        .await?;
        assert_eq!(
            claims
                .iter()
                .filter(|claim| matches!(claim, Claim::Granted { .. }))
                .count(),
            1,
            "{claims:?}"
        );
        assert_eq!(
            claims
                .iter()
                .filter(|&&claim| claim == Claim::InProgress)
                .count(),
            63,
            "{claims:?}"
        );
    }
    Ok(())
}

async fn a_replaced_token_is_refused(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    let receipt = Digests::fresh().receipt(0, None);
    let (stale, current) = (
        granted(store, receipt, EXPIRED).await?,
        granted(store, receipt, LONG).await?,
    );
    assert!(!store.renew(stale, LONG).await?, "a stale token renewed");
    assert!(
        !store.fail(stale).await?,
        "a stale token failed the receipt"
    );
    assert!(
        !store.complete(stale, LONG).await?,
        "a stale token completed"
    );
    assert!(
        store.complete(current, LONG).await?,
        "the current token was refused"
    );
    Ok(())
}

async fn a_lease_runs_out_by_itself(store: &dyn ReceiptStore) -> Result<(), StoreError> {
    let receipt = Digests::fresh().receipt(0, None);
    granted(
        store,
        receipt,
        Terms {
            lease: Duration::from_millis(30),
            ..LONG
        },
    )
    .await?;
    tokio::time::sleep(Duration::from_millis(60)).await;
    granted(store, receipt, LONG).await.map(drop)
}

struct Modelled {
    receipt: Receipt,
    attempts: u32,
    token: Option<i64>,
    is_live: bool,
    is_completed: bool,
}

async fn agrees_with_the_model(store: &dyn ReceiptStore, seed: u64) -> Result<(), StoreError> {
    let (mut rng, digests) = (Rng::with_seed(seed), Digests::fresh());
    let (mut model, mut leases) = (Vec::<Modelled>::new(), Vec::<Lease>::new());
    for step in 0..80 {
        let at = format!("seed {seed}, step {step}");
        let (is_live, terms) = if rng.bool() {
            (true, LONG)
        } else {
            (false, EXPIRED)
        };
        if leases.is_empty() || rng.bool() {
            let receipt = digests.receipt(rng.u8(..8), rng.bool().then(|| rng.u8(..5)));
            let by_key = model
                .iter()
                .position(|known| known.receipt.key == receipt.key);
            let by_bytes = model.iter().position(|known| {
                receipt.fingerprint.is_some() && known.receipt.fingerprint == receipt.fingerprint
            });
            let [key_completed, bytes_completed] = [by_key, by_bytes]
                .map(|found| found.is_some_and(|index| model[index].is_completed));
            assert_eq!(
                store.is_completed(receipt.key).await?,
                key_completed,
                "{at}"
            );

            let claim = store.claim(receipt, terms).await?;
            if key_completed || bytes_completed {
                assert_eq!(
                    claim,
                    if key_completed {
                        Claim::Duplicate
                    } else {
                        Claim::Replay
                    },
                    "{at}"
                );
                continue;
            }
            let index = by_key.or(by_bytes).unwrap_or_else(|| {
                model.push(Modelled {
                    receipt,
                    attempts: 0,
                    token: None,
                    is_live: false,
                    is_completed: false,
                });
                model.len() - 1
            });
            let known = &mut model[index];
            if known.token.is_some() && known.is_live {
                assert_eq!(claim, Claim::InProgress, "{at}");
                continue;
            }
            let Claim::Granted { lease, attempt } = claim else {
                panic!("{at}: expected a grant, got {claim:?}")
            };
            assert_eq!(
                (lease.key, attempt),
                (known.receipt.key, known.attempts + 1),
                "{at}"
            );
            assert!(!leases.contains(&lease), "{at}: a token was used twice");
            (known.attempts, known.token, known.is_live) = (attempt, Some(lease.token), is_live);
            leases.push(lease);
        } else {
            let lease = leases[rng.usize(leases.len().saturating_sub(4)..leases.len())];
            let action = rng.u8(..5);
            let was_held = match action {
                0 => store.complete(lease, LONG).await?,
                1 | 2 => store.fail(lease).await?,
                _ => store.renew(lease, terms).await?,
            };
            let holder = model
                .iter_mut()
                .find(|known| known.receipt.key == lease.key && known.token == Some(lease.token));
            assert_eq!(was_held, holder.is_some(), "{at}");
            if let Some(known) = holder {
                (known.is_completed, known.is_live, known.token) =
                    (action == 0, is_live, known.token.filter(|_| action > 2));
            }
        }
    }
    Ok(())
}
