//! The suite for stores in which a handler can complete its delivery in a transaction.

use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::{FutureExt, TryFutureExt};

use super::fixtures::{Complete, EVERY_NEXT, HOUR, SEQUENCES, TestInbox, ids, settlement};
use super::inbox_sequences;
use crate::error::BoxError;
use crate::store::{Admission, Filter, InboxStore, Next, Settled, State, Ticket};

/// How often each race is run.
const RACES: u8 = 30;

/// Tests an [`InboxStore`] whose handlers can complete a delivery in a transaction of their own.
///
/// `complete` does what such a handler does: it opens a transaction, completes the ticket's entry
/// in it, and commits. It returns an error if the store refuses. The suite makes up to four such
/// calls at once.
///
/// The suite checks that a ticket completes its entry at most once, and never after a takeover. It
/// also checks that such an entry counts as completed from then on, but blocks its ordering key
/// until a worker settles it. It then runs seeded random sequences, as [`inbox`](super::inbox())
/// does.
///
/// ```
/// use tower_webhook::store::MemoryInbox;
/// use tower_webhook::testing::conformance;
///
/// # #[tokio::main] async fn main() {
/// let store = MemoryInbox::new();
/// conformance::completion(store.clone(), |ticket| store.complete_with(ticket, || Ok(()))).await;
/// # }
/// ```
///
/// # Panics
///
/// Panics if the store gives a wrong answer or returns an error.
pub async fn completion<F, E>(store: impl InboxStore, complete: impl Fn(Ticket) -> F + Sync)
where
    F: Future<Output = Result<(), E>> + Send,
    E: Into<BoxError>,
{
    let complete = |ticket| complete(ticket).map_err(E::into).boxed();
    run(&store, &complete).await.expect("the store failed");
}

async fn run<'a>(store: &'a dyn InboxStore, complete: Complete<'a>) -> Result<(), BoxError> {
    let fresh = || TestInbox::new(store);
    only_the_valid_ticket_completes(fresh(), complete).await?;
    one_of_racing_completions_commits(fresh(), complete).await?;
    a_completion_or_a_takeover_wins(fresh(), complete).await?;
    a_completion_or_a_failure_wins(fresh(), complete).await?;
    an_unsettled_entry_is_completed(fresh(), complete).await?;
    the_next_claim_only_settles(fresh(), complete).await?;
    a_release_does_not_undo_a_completion(fresh(), complete).await?;
    for next in EVERY_NEXT {
        any_settlement_leaves_it_completed(fresh(), complete, next).await?;
    }
    for seed in 0..SEQUENCES {
        inbox_sequences::run(fresh(), Some(complete), seed).await?;
    }
    Ok(())
}

async fn only_the_valid_ticket_completes(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, None)).await?;
    let failed = inbox.claim_one(HOUR).await?;
    inbox.settle(&failed, Next::Retry(Duration::ZERO)).await?;
    assert!(
        complete(failed.ticket).await.is_err(),
        "a settled ticket completed its entry"
    );

    let released = inbox.claim_one(HOUR).await?;
    inbox
        .store
        .release(&inbox.name, released.ticket.token)
        .await?;
    assert!(
        complete(released.ticket).await.is_err(),
        "a released ticket completed its entry"
    );

    let taken_over = inbox.claim_one(Duration::ZERO).await?;
    let valid = inbox.claim_one(Duration::ZERO).await?;
    let unknown = Ticket::new(i64::MAX, valid.ticket.token);
    for ticket in [taken_over.ticket, unknown] {
        assert!(complete(ticket).await.is_err(), "{ticket:?} is not valid");
    }
    assert_eq!(inbox.listed(&valid).await?.state, State::Processing);

    // Its lease has run out, but nobody has taken the entry over.
    complete(valid.ticket).await?;
    assert!(
        complete(valid.ticket).await.is_err(),
        "a ticket completed its entry twice"
    );
    inbox.settle(&valid, Next::Complete).await?;
    assert!(
        complete(valid.ticket).await.is_err(),
        "a settled entry was completed again"
    );
    Ok(())
}

async fn one_of_racing_completions_commits(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, None)).await?;
    let job = inbox.claim_one(HOUR).await?;
    let results = join_all([job.ticket; 4].map(complete)).await;
    let commits = results.iter().filter(|result| result.is_ok()).count();
    assert_eq!(commits, 1, "{results:?}");
    Ok(())
}

async fn a_completion_or_a_takeover_wins(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    for id in 0..RACES {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
        let old = inbox.claim_one(Duration::ZERO).await?;
        let (result, jobs) = race(id, complete(old.ticket), inbox.claim(1, HOUR)).await;

        // A claim may pass over an entry that the transaction has locked.
        let new = match jobs?.pop() {
            Some(job) => job,
            None => inbox.claim_one(HOUR).await?,
        };
        assert_eq!(
            new.is_completed,
            result.is_ok(),
            "the new job must be completed if, and only if, the completion commits: {result:?}"
        );
        inbox.settle(&new, Next::Complete).await?;
    }
    Ok(())
}

/// A worker records a failure when it cancels a handler, whose commit may be on its way.
async fn a_completion_or_a_failure_wins(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    for id in 0..RACES {
        inbox.store.accept(inbox.entry(id, None, None)).await?;
        let job = inbox.claim_one(HOUR).await?;
        let (result, settled) =
            race(id, complete(job.ticket), inbox.settle(&job, Next::Dead)).await;

        let settled = match settled? {
            Settled::Locked => inbox.settle(&job, Next::Dead).await?,
            settled => settled,
        };
        let state = match result {
            Ok(()) => State::Completed,
            Err(_) => State::Dead,
        };
        assert_eq!(settled, Settled::Recorded(state), "{result:?}");
        assert_eq!(inbox.listed(&job).await?.state, state, "{result:?}");
    }
    Ok(())
}

async fn an_unsettled_entry_is_completed(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    let store = inbox.store;
    store.accept(inbox.entry(0, Some(0), None)).await?;
    let mut failure = settlement(inbox.claim_one(HOUR).await?.ticket, Next::Release);
    failure.error = Some("an earlier error".to_owned());
    store.settle(&[failure], false).await?;
    let job = inbox.claim_one(HOUR).await?;
    complete(job.ticket).await?;

    assert_eq!(
        store.accept(inbox.entry(0, Some(0), None)).await?,
        Admission::Duplicate
    );
    assert_eq!(
        store.accept(inbox.entry(1, Some(0), None)).await?,
        Admission::Replay
    );
    assert_eq!(store.replay(&[job.ticket.entry]).await?, 0);
    assert_eq!(store.discard(&[job.ticket.entry]).await?, 0);
    assert_eq!(store.prune(&inbox.name, Duration::ZERO, 10).await?, 0);

    let stats = store.stats(&inbox.name).await?;
    assert_eq!((stats.count(State::Completed), stats.pending()), (1, 0));
    assert_eq!(store.backlog(&inbox.name).await?.pending(), 0);

    let entry = inbox.listed(&job).await?;
    assert_eq!((entry.state, entry.attempts), (State::Completed, 1));
    assert_eq!((entry.due_at, &entry.error), (None, &None));
    assert_eq!(
        inbox.list(&Filter::new().state(State::Processing)).await?,
        []
    );
    assert_eq!(
        inbox.list(&Filter::new().state(State::Completed)).await?,
        [entry]
    );

    let are_valid = store.renew(&[job.ticket], HOUR).await?;
    assert_eq!(are_valid, [true], "the handler may go on after its commit");
    Ok(())
}

/// The worker dies between its handler's commit and its own settlement.
async fn the_next_claim_only_settles(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, Some(0))).await?;
    inbox.store.accept(inbox.entry(1, None, Some(0))).await?;
    let old = inbox.claim_one(Duration::ZERO).await?;
    complete(old.ticket).await?;

    let new = inbox.claim_one(HOUR).await?;
    assert_eq!((new.key, new.is_completed, new.attempt), (old.key, true, 1));
    assert!(
        complete(new.ticket).await.is_err(),
        "an entry was completed twice"
    );
    assert_eq!(inbox.settle(&old, Next::Complete).await?, Settled::Stale);

    let settled = inbox.settle(&new, Next::Complete).await?;
    assert_eq!(settled, Settled::Recorded(State::Completed));
    assert_eq!(ids(&inbox.claim(10, HOUR).await?), [1]);
    Ok(())
}

/// Only a worker knows whether to keep the payload, so the entry is left for a later claim to settle.
async fn a_release_does_not_undo_a_completion(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, Some(0))).await?;
    inbox.store.accept(inbox.entry(1, None, Some(0))).await?;
    complete(inbox.claim_one(Duration::ZERO).await?.ticket).await?;
    let lost = inbox.claim_one(Duration::ZERO).await?;
    inbox.store.release(&inbox.name, lost.ticket.token).await?;
    assert_eq!(inbox.listed(&lost).await?.state, State::Completed);

    let unsettled = inbox.claim_one(HOUR).await?;
    assert!(
        unsettled.is_completed,
        "a release settled a completed entry"
    );
    inbox.settle(&unsettled, Next::Complete).await?;
    let job = inbox.claim_one(HOUR).await?;
    assert_eq!(
        ids(&[job]),
        [1],
        "a completed entry was claimed to run again"
    );
    Ok(())
}

async fn any_settlement_leaves_it_completed(
    inbox: TestInbox<'_>,
    complete: Complete<'_>,
    next: Next,
) -> Result<(), BoxError> {
    inbox.store.accept(inbox.entry(0, None, Some(0))).await?;
    let job = inbox.claim_one(HOUR).await?;
    complete(job.ticket).await?;
    inbox.store.accept(inbox.entry(1, None, Some(0))).await?;
    assert!(
        inbox.claim(10, HOUR).await?.is_empty(),
        "the handler may still be running, so its ordering key must stay blocked"
    );

    let mut late_error = settlement(job.ticket, next);
    late_error.error = Some("an error after the commit".to_owned());
    let results = inbox.store.settle(&[late_error], false).await?;
    assert_eq!(results, [Settled::Recorded(State::Completed)], "{next:?}");
    let entry = inbox.listed(&job).await?;
    assert_eq!((entry.attempts, entry.error), (1, None), "{next:?}");
    assert_eq!(inbox.store.payload(entry.number).await?, None, "{next:?}");
    assert_eq!(ids(&inbox.claim(10, HOUR).await?), [1], "{next:?}");
    Ok(())
}

/// Runs both calls at once. The round decides which of them starts first, and by how much.
async fn race<A: Future, B: Future>(round: u8, one: A, other: B) -> (A::Output, B::Output) {
    let head_start = Duration::from_millis(u64::from(round / 2 % 3));
    if round.is_multiple_of(2) {
        return join(one, after(head_start, other)).await;
    }
    let (other, one) = join(other, after(head_start, one)).await;
    (one, other)
}

async fn after<F: Future>(delay: Duration, call: F) -> F::Output {
    // Even a sleep of zero can wait for the timer's next tick.
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    call.await
}
