//! Makes random calls on a receipt store, and compares its answers with a model's.

use std::time::Duration;

use fastrand::Rng;

use super::fixtures::{Digests, HOUR, STEPS, terms};
use crate::store::{Claim, Lease, Receipt, ReceiptStore, StoreError};

pub(super) async fn run(store: &dyn ReceiptStore, seed: u64) -> Result<(), StoreError> {
    let mut rng = Rng::with_seed(seed);
    let digests = Digests::random();
    let mut sequence = Sequence {
        store,
        model: Vec::new(),
        leases: Vec::new(),
        step: String::new(),
    };
    for step in 1..=STEPS {
        sequence.step = format!("seed {seed}, step {step}");
        // A lease either outlasts the test or expires at once, so the model needs no clock.
        let duration = if rng.bool() { HOUR } else { Duration::ZERO };
        if sequence.leases.is_empty() || rng.bool() {
            // The ranges are small, so that many receipts collide.
            let id = rng.u8(..8);
            let body = rng.bool().then(|| rng.u8(..5));
            sequence.claim(digests.receipt(id, body), duration).await?;
        } else {
            let issued = sequence.leases.len();
            let recent = sequence.leases[rng.usize(issued.saturating_sub(4)..issued)];
            let update = match rng.u8(..5) {
                0 => Update::Complete,
                1 | 2 => Update::Fail,
                _ => Update::Renew(duration),
            };
            sequence.update(recent, update).await?;
        }
    }
    Ok(())
}

struct Sequence<'a> {
    store: &'a dyn ReceiptStore,
    model: Vec<Row>,
    /// Every lease that the store has granted, valid or not.
    leases: Vec<Lease>,
    /// Names the step in a failed assertion.
    step: String,
}

struct Row {
    receipt: Receipt,
    attempts: u32,
    /// The lease that is valid, whether or not it has expired.
    lease: Option<Lease>,
    is_expired: bool,
    is_completed: bool,
}

enum Update {
    Complete,
    Fail,
    Renew(Duration),
}

impl Sequence<'_> {
    async fn claim(&mut self, receipt: Receipt, duration: Duration) -> Result<(), StoreError> {
        let step = &self.step;
        let by_key = self
            .model
            .iter()
            .position(|row| row.receipt.key == receipt.key);
        let by_fingerprint = self.model.iter().position(|row| {
            receipt.fingerprint.is_some() && row.receipt.fingerprint == receipt.fingerprint
        });
        let is_duplicate = by_key.is_some_and(|index| self.model[index].is_completed);
        let is_replay = by_fingerprint.is_some_and(|index| self.model[index].is_completed);
        let is_completed = self.store.is_completed(receipt.key).await?;
        assert_eq!(is_completed, is_duplicate, "{step}");

        let claim = self.store.claim(receipt, terms(duration)).await?;
        if is_duplicate {
            assert_eq!(claim, Claim::Duplicate, "{step}");
            return Ok(());
        }
        if is_replay {
            assert_eq!(claim, Claim::Replay, "{step}");
            return Ok(());
        }

        let index = by_key.or(by_fingerprint).unwrap_or(self.model.len());
        if index == self.model.len() {
            self.model.push(Row {
                receipt,
                attempts: 0,
                lease: None,
                is_expired: true,
                is_completed: false,
            });
        }
        let row = &mut self.model[index];
        if row.lease.is_some() && !row.is_expired {
            assert_eq!(claim, Claim::InProgress, "{step}");
            return Ok(());
        }

        let Claim::Granted { lease, attempt } = claim else {
            panic!("{step}: expected a grant, got {claim:?}");
        };
        row.attempts += 1;
        row.lease = Some(lease);
        row.is_expired = duration.is_zero();
        assert_eq!(lease.key, row.receipt.key, "{step}");
        assert_eq!(attempt, row.attempts, "{step}");
        assert!(
            !self.leases.contains(&lease),
            "{step}: a token was used twice"
        );
        self.leases.push(lease);
        Ok(())
    }

    async fn update(&mut self, lease: Lease, update: Update) -> Result<(), StoreError> {
        let was_valid = match update {
            Update::Complete => self.store.complete(lease, terms(HOUR)).await?,
            Update::Fail => self.store.fail(lease).await?,
            Update::Renew(duration) => self.store.renew(lease, terms(duration)).await?,
        };
        let row = self.model.iter_mut().find(|row| row.lease == Some(lease));
        assert_eq!(was_valid, row.is_some(), "{}", self.step);

        if let Some(row) = row {
            match update {
                Update::Complete => {
                    row.lease = None;
                    row.is_completed = true;
                }
                Update::Fail => row.lease = None,
                Update::Renew(duration) => row.is_expired = duration.is_zero(),
            }
        }
        Ok(())
    }
}
