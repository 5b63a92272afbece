//! A store outside the crate can build every record that it has to return.

use std::time::SystemTime;

use tokio::sync::watch;

use crate::support::*;

/// Answers as the memory stores do, but with records of its own making. Its claims leave out
/// every payload.
#[derive(Default)]
struct Rebuilding {
    receipts: MemoryStore,
    inbox: MemoryInbox,
}

#[tokio::test]
async fn a_store_that_builds_its_own_records_conforms() {
    testing::conformance::receipts(Rebuilding::default()).await;
    testing::conformance::inbox(Rebuilding::default()).await;
}

#[tokio::test]
async fn its_completions_conform() {
    let store = Rebuilding::default();
    let inbox = store.inbox.clone();
    testing::conformance::completion(store, |ticket| inbox.complete_with(ticket, || Ok(()))).await;
}

#[tokio::test]
#[should_panic = "a settled ticket completed its entry"]
async fn a_completion_that_ignores_its_ticket_does_not_conform() {
    let complete = |_ticket| async { Ok::<(), BoxError>(()) };
    testing::conformance::completion(MemoryInbox::new(), complete).await;
}

#[tokio::test]
async fn effects_that_fail_undo_a_completion_in_the_memory_inbox() {
    let store = MemoryInbox::new();
    let inbox = Inbox::new("test", store.clone());
    inbox.accept(&push(1).delivery()).await.unwrap();

    let handler = service_fn(move |delivery: Delivery| {
        let store = store.clone();
        async move {
            let effects = || Err::<(), BoxError>("out of stock".into());
            store.complete_with(delivery.ticket()?, effects).await
        }
    });
    assert_eq!(inbox.worker(handler).drain().await.unwrap().failed, 1);
    assert_eq!(
        entries(&inbox).await[0].error.as_deref(),
        Some("out of stock")
    );
}

#[test]
fn a_new_entry_has_no_attempts_due_time_or_error() {
    let key = Digest([1; 16]);
    let entry = Entry::new(7, key, Summary::default(), State::Dead, SystemTime::now());
    assert_eq!((entry.attempts, entry.due_at, entry.error), (0, None, None));
}

#[test]
fn a_store_can_give_its_errors_a_kind_and_a_source() {
    let cause = std::io::Error::other("no reply");
    let error = StoreError::new(cause).with_kind(StoreErrorKind::Timeout);
    assert_eq!(error.kind(), StoreErrorKind::Timeout);
    assert_eq!(error.to_string(), "no reply");
    assert!(error.get_ref().is::<std::io::Error>());
    assert!(find_source::<std::io::Error>(&error).is_some());
}

#[async_trait]
impl ReceiptStore for Rebuilding {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let receipt = Receipt::new(receipt.key, receipt.fingerprint);
        Ok(match self.receipts.claim(receipt, terms).await? {
            Claim::Granted { lease, attempt } => Claim::Granted {
                lease: Lease::new(lease.key, lease.token),
                attempt,
            },
            refused => refused,
        })
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.receipts.renew(lease, terms).await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.receipts.complete(lease, terms).await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.receipts.fail(lease).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        self.receipts.is_completed(key).await
    }
}

#[async_trait]
impl InboxStore for Rebuilding {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        self.inbox.accept(entry).await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let mut request = request.clone();
        if let Some(topics) = &mut request.topics {
            *topics = topics.iter().map(rebuild_topic).collect();
        }
        let jobs = self.inbox.claim(&request).await?;
        Ok(jobs.into_iter().map(rebuild_job).collect())
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        self.inbox.renew(tickets, lease).await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        self.inbox.settle(settlements, keep_payloads).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.inbox.wakeups()
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        self.inbox.backlog(receiver).await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        self.inbox.payload(entry).await
    }

    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError> {
        self.inbox.release(receiver, token).await
    }
}

#[async_trait]
impl InboxAdmin for Rebuilding {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.inbox.receivers().await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        self.inbox.stats(receiver).await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let entries = self.inbox.list(receiver, filter).await?;
        Ok(entries.into_iter().map(rebuild_entry).collect())
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        self.inbox.holds(key).await
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.inbox.replay(entries).await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.inbox.discard(entries).await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        self.inbox.prune(receiver, age, limit).await
    }
}

fn rebuild_topic(old: &Topic) -> Topic {
    Topic::new(&old.event, old.action.as_deref())
}

fn rebuild_job(old: Job) -> Job {
    let ticket = Ticket::new(old.ticket.entry, old.ticket.token);
    let mut job = Job::new(ticket, old.key, old.attempt, old.size, None);
    job.crashes = old.crashes;
    job.is_completed = old.is_completed;
    job
}

fn rebuild_entry(old: Entry) -> Entry {
    let summary = rebuild_summary(old.summary);
    let mut entry = Entry::new(old.number, old.key, summary, old.state, old.received_at);
    entry.attempts = old.attempts;
    entry.due_at = old.due_at;
    entry.error = old.error;
    entry
}

fn rebuild_summary(old: Summary) -> Summary {
    let mut summary = Summary::default();
    summary.id = old.id;
    summary.event = old.event;
    summary.action = old.action;
    summary.repository = old.repository;
    summary.repository_id = old.repository_id;
    summary.tenant = old.tenant;
    summary.secret_label = old.secret_label;
    summary.size = old.size;
    summary
}
