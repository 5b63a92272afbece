//! The receipts, entries and requests that the suites send to a store.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::error::BoxError;
use crate::store::{
    Digest, Entry, Filter, InboxStore, Job, JobRequest, NewEntry, Next, Receipt, Settled,
    Settlement, StoreError, Summary, Terms, Ticket,
};

/// A wait that does not end during a test.
pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// The size of every entry's body.
pub(super) const SIZE: u64 = 100;

/// The number of random sequences that each suite runs, and the number of steps in each.
pub(super) const SEQUENCES: u64 = 20;
pub(super) const STEPS: u32 = 80;

/// Every way to settle a job. The delays are [`HOUR`].
pub(super) const EVERY_NEXT: [Next; 6] = [
    Next::Complete,
    Next::Retry(HOUR),
    Next::Dead,
    Next::Postpone(HOUR),
    Next::Release,
    Next::Reject,
];

/// Commits a transaction that completes the ticket's entry.
pub(super) type Complete<'a> =
    &'a (dyn Fn(Ticket) -> BoxFuture<'a, Result<(), BoxError>> + Sync + 'a);

/// Makes digests that share a random prefix, so that no earlier run has used them.
#[derive(Clone, Copy)]
pub(super) struct Digests([u8; 16]);

impl Digests {
    pub(super) fn random() -> Self {
        Self(fastrand::u128(..).to_be_bytes())
    }

    /// Equal `id`s give equal keys, and equal `body`s give equal fingerprints.
    pub(super) fn receipt(self, id: u8, body: Option<u8>) -> Receipt {
        let fingerprint = body.map(|body| self.digest(b'f', body));
        Receipt::new(self.digest(b'k', id), fingerprint)
    }

    fn digest(self, kind: u8, number: u8) -> Digest {
        let mut bytes = self.0;
        bytes[14] = kind;
        bytes[15] = number;
        Digest(bytes)
    }
}

/// An inbox with a random name, in the store under test.
pub(super) struct TestInbox<'a> {
    pub(super) store: &'a dyn InboxStore,
    pub(super) name: String,
    digests: Digests,
}

impl<'a> TestInbox<'a> {
    pub(super) fn new(store: &'a dyn InboxStore) -> Self {
        let digests = Digests::random();
        Self {
            store,
            name: format!("conformance-{}", Digest(digests.0)),
            digests,
        }
    }

    /// Returns a `push` whose payload is the single byte `id`.
    pub(super) fn entry(&self, id: u8, body: Option<u8>, ordering_key: Option<u8>) -> NewEntry {
        NewEntry {
            receiver: self.name.clone(),
            receipt: self.digests.receipt(id, body),
            key_id: None,
            ordering_key: ordering_key.map(|key| self.digests.digest(b'o', key)),
            summary: Summary {
                id: id.to_string(),
                event: "push".to_owned(),
                size: SIZE,
                ..Summary::default()
            },
            payload: vec![id].into(),
            has_room: true,
        }
    }

    pub(super) fn request(&self, limit: u32, lease: Duration) -> JobRequest {
        JobRequest {
            receiver: self.name.clone(),
            topics: None,
            skipped_keys: Vec::new(),
            token: fastrand::i64(1..),
            limit,
            bytes: u64::MAX,
            lease,
        }
    }

    pub(super) async fn claim(&self, limit: u32, lease: Duration) -> Result<Vec<Job>, StoreError> {
        self.store.claim(&self.request(limit, lease)).await
    }

    /// Claims the only entry that is due.
    pub(super) async fn claim_one(&self, lease: Duration) -> Result<Job, StoreError> {
        let mut jobs = self.claim(10, lease).await?;
        assert_eq!(jobs.len(), 1, "exactly one entry is due");
        Ok(jobs.remove(0))
    }

    pub(super) async fn settle(&self, job: &Job, next: Next) -> Result<Settled, StoreError> {
        let settlement = settlement(job.ticket, next);
        Ok(self.store.settle(&[settlement], false).await?[0])
    }

    /// Reads a job's payload as a worker does, from the store if the claim has left it out.
    pub(super) async fn payload(&self, job: &Job) -> Result<Option<Bytes>, StoreError> {
        match &job.payload {
            Some(payload) => Ok(Some(payload.clone())),
            None => self.store.payload(job.ticket.entry).await,
        }
    }

    /// Returns the entry that a job was claimed from.
    pub(super) async fn listed(&self, job: &Job) -> Result<Entry, StoreError> {
        let entries = self.list(&Filter::new().ids([id(job).to_string()])).await?;
        Ok(entries.into_iter().next().expect("the entry is not listed"))
    }

    pub(super) async fn list(&self, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        self.store.list(&self.name, filter).await
    }
}

pub(super) fn terms(lease: Duration) -> Terms {
    Terms {
        lease,
        retention: HOUR,
    }
}

pub(super) fn settlement(ticket: Ticket, next: Next) -> Settlement {
    Settlement {
        ticket,
        next,
        error: None,
    }
}

/// Returns the jobs' ids in ascending order.
pub(super) fn ids(jobs: &[Job]) -> Vec<u8> {
    let mut ids: Vec<_> = jobs.iter().map(id).collect();
    ids.sort_unstable();
    ids
}

/// A job may come without its payload, so this reads the id from its key.
fn id(job: &Job) -> u8 {
    job.key.0[15]
}
