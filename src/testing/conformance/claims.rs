//! What a claim hands over, and how it is given back.

use std::time::Duration;

use super::fixtures::{EVERY_NEXT, HOUR, TestInbox, ids, settlement};
use crate::error::BoxError;
use crate::store::{InboxStore, Next, Settled, State, Ticket};

pub(super) async fn a_release_undoes_only_its_own_claim(
    inbox: TestInbox<'_>,
) -> Result<(), BoxError> {
    for id in 0..4 {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
    }
    let lost = inbox.claim(2, HOUR).await?;
    let held = inbox.claim(1, HOUR).await?;
    let token = lost[0].ticket.token;

    // The answer to a release can be lost too, so it must be safe to repeat.
    inbox.store.release(&inbox.name, token).await?;
    inbox.store.release(&inbox.name, token).await?;
    let entry = inbox.listed(&lost[0]).await?;
    assert_eq!((entry.state, entry.attempts), (State::Received, 0));
    let tickets = [lost[0].ticket, held[0].ticket];
    assert_eq!(inbox.store.renew(&tickets, HOUR).await?, [false, true]);

    let jobs = inbox.claim(2, HOUR).await?;
    assert_eq!(
        ids(&jobs),
        [0, 1],
        "released entries must keep their places"
    );
    assert_eq!((jobs[0].attempt, jobs[0].crashes), (1, 0));

    inbox.store.release(&inbox.name, token).await?;
    let jobs = inbox.claim(10, HOUR).await?;
    assert_eq!(ids(&jobs), [3], "a late release has undone a later claim");
    Ok(())
}

/// Settles a job that has been taken over once, in each of the ways that there are.
pub(super) async fn only_a_spent_attempt_resets_the_crashes(
    store: &dyn InboxStore,
) -> Result<(), BoxError> {
    let cases = [
        // The settlement, the state and attempts after it, and the crashes at the next claim.
        (Next::Complete, State::Completed, 2, None),
        (Next::Retry(Duration::ZERO), State::Failed, 2, Some(0)),
        (Next::Dead, State::Dead, 2, None),
        (Next::Postpone(Duration::ZERO), State::Failed, 1, Some(1)),
        (Next::Release, State::Failed, 1, Some(1)),
        (Next::Reject, State::Dead, 1, None),
    ];
    for (next, state, attempts, crashes) in cases {
        let inbox = TestInbox::new(store);
        store.accept(inbox.entry(0, None, None)).await?;
        inbox.claim_one(Duration::ZERO).await?;
        let job = inbox.claim_one(HOUR).await?;
        assert_eq!((job.attempt, job.crashes), (2, 1));

        let settled = inbox.settle(&job, next).await?;
        assert_eq!(settled, Settled::Recorded(state), "{next:?}");
        assert_eq!(inbox.listed(&job).await?.attempts, attempts, "{next:?}");
        let jobs = inbox.claim(1, HOUR).await?;
        assert_eq!(jobs.first().map(|job| job.crashes), crashes, "{next:?}");
    }
    Ok(())
}

/// A worker that has claimed an entry again can send its old and its new ticket together.
pub(super) async fn a_batch_is_answered_in_its_order(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    for id in 0..EVERY_NEXT.len() as u8 {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
    }
    let old_token = inbox.claim(10, Duration::ZERO).await?[0].ticket.token;
    let jobs = inbox.claim(10, HOUR).await?;

    let mut batch = Vec::new();
    for (job, next) in jobs.iter().rev().zip(EVERY_NEXT) {
        batch.push(settlement(
            Ticket::new(job.ticket.entry, old_token),
            Next::Dead,
        ));
        batch.push(settlement(job.ticket, next));
    }
    let tickets: Vec<_> = batch.iter().map(|settlement| settlement.ticket).collect();
    let are_valid = inbox.store.renew(&tickets, HOUR).await?;
    assert_eq!(are_valid, [false, true].repeat(EVERY_NEXT.len()));

    let states = [
        State::Completed,
        State::Failed,
        State::Dead,
        State::Failed,
        State::Failed,
        State::Dead,
    ];
    let expected = states.map(|state| [Settled::Stale, Settled::Recorded(state)]);
    assert_eq!(inbox.store.settle(&batch, false).await?, expected.concat());
    Ok(())
}

pub(super) async fn skipped_keys_are_passed_over(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    const SKIPPED: [u8; 8] = *b"\0skipped";
    const KNOWN: [u8; 8] = *b"\0\0\0known";
    let entries = [
        // The id of the encryption key, and the ordering key.
        (Some(SKIPPED), None),
        (Some(SKIPPED), Some(0)),
        (Some(KNOWN), Some(0)),
        (Some(KNOWN), None),
        (None, None),
    ];
    for (id, (key_id, ordering_key)) in (0..).zip(entries) {
        let mut entry = inbox.entry(id, None, ordering_key);
        entry.key_id = key_id;
        inbox.store.accept(entry).await?;
    }

    let mut request = inbox.request(2, HOUR);
    request.skipped_keys = vec![[0xff; 8], SKIPPED];
    assert_eq!(
        ids(&inbox.store.claim(&request).await?),
        [3, 4],
        "a skipped entry must not use up the limit, and must still block its ordering key"
    );
    let jobs = inbox.claim(10, HOUR).await?;
    assert_eq!(ids(&jobs), [0, 1]);
    assert_eq!(jobs[0].attempt, 1, "skipping an entry has spent an attempt");
    Ok(())
}

/// The claim may bring the payload or leave it out.
pub(super) async fn a_large_payload_can_be_read(inbox: TestInbox<'_>) -> Result<(), BoxError> {
    const LARGE: usize = 3 << 20;
    let mut entry = inbox.entry(0, None, None);
    entry.payload = Vec::from_iter(0..=u8::MAX).repeat(LARGE / 256).into();
    entry.summary.size = LARGE as u64;
    let stored = Some(entry.payload.clone());
    inbox.store.accept(entry).await?;

    // `assert_eq!` would print megabytes.
    let job = inbox.claim_one(HOUR).await?;
    assert!(
        inbox.payload(&job).await? == stored,
        "the payload has changed"
    );
    inbox.settle(&job, Next::Complete).await?;
    let payload = inbox.store.payload(job.ticket.entry).await?;
    assert!(payload.is_none(), "the payload was not erased");
    Ok(())
}
