//! What workers do with the jobs that they have claimed.

use std::time::Duration;

use rusqlite::named_params;

use super::error::Result;
use super::payloads;
use super::queue::{self, StoredJob};
use super::transaction::Transaction;
use crate::store::sql::micros;
use crate::store::{Next, Settled, Settlement, State, Ticket};

/// Returns whether the ticket is valid.
pub(super) fn renew(tx: &Transaction<'_>, ticket: Ticket, lease: Duration) -> Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_jobs SET due_at = :now + :lease, scheduled_at = :now
         WHERE number = :number AND token = :token",
        named_params! {
            ":number": ticket.entry,
            ":token": ticket.token,
            ":now": tx.now,
            ":lease": micros(lease),
        },
    )?;
    Ok(changed == 1)
}

/// Completes a job in its handler's transaction. It stays in the queue until it is settled.
///
/// Returns false if the ticket is not valid or the job is completed already.
pub(super) fn complete(tx: &Transaction<'_>, ticket: Ticket) -> Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_jobs SET state = 'completed', error = NULL
         WHERE number = :number AND token = :token AND state = 'processing'",
        named_params! { ":number": ticket.entry, ":token": ticket.token },
    )?;
    Ok(changed == 1)
}

pub(super) fn settle(
    tx: &Transaction<'_>,
    settlement: &Settlement,
    keep_payload: bool,
) -> Result<Settled> {
    let job = match StoredJob::read(tx, settlement.ticket.entry)? {
        Some(job) if job.token == Some(settlement.ticket.token) => job,
        _ => return Ok(Settled::Stale),
    };
    if job.state != State::Completed && settlement.next != Next::Complete {
        let state = reschedule(tx, &job, settlement.next, settlement.error.as_deref())?;
        return Ok(Settled::Recorded(state));
    }

    if !keep_payload {
        payloads::erase(tx, job.number, job.size)?;
    }
    queue::finish(tx, &job, State::Completed)?;
    Ok(Settled::Recorded(State::Completed))
}

/// Gives back the jobs that were claimed with this token.
pub(super) fn release(tx: &Transaction<'_>, receiver: &str, token: i64) -> Result<()> {
    let numbers = tx.query_all(
        "SELECT number FROM webhook_jobs WHERE subscriber = :subscriber AND token = :token",
        named_params! { ":subscriber": queue::subscriber(tx, receiver)?, ":token": token },
        |row| row.get(0),
    )?;
    for number in numbers {
        match StoredJob::read(tx, number)? {
            // Only a worker knows whether to keep its payload, so the next claim settles it.
            Some(job) if job.state == State::Completed => {
                tx.execute(
                    "UPDATE webhook_jobs
                     SET token = NULL, due_at = min(queued_at, :now), scheduled_at = :now
                     WHERE number = :number",
                    named_params! { ":number": number, ":now": tx.now },
                )?;
            }
            Some(job) => {
                reschedule(tx, &job, Next::Release, None)?;
            }
            None => {}
        }
    }
    Ok(())
}

/// Makes a job that has not completed wait or become a dead letter, and returns its new state.
fn reschedule(
    tx: &Transaction<'_>,
    job: &StoredJob,
    next: Next,
    error: Option<&str>,
) -> Result<State> {
    let attempts = if next.spends_attempt() {
        job.attempts
    } else {
        job.attempts.saturating_sub(1)
    };
    let state = match next {
        Next::Dead | Next::Reject => State::Dead,
        Next::Postpone(_) | Next::Release if attempts == 0 => State::Received,
        _ => State::Failed,
    };
    let delay = match next {
        Next::Retry(delay) | Next::Postpone(delay) => Some(micros(delay)),
        _ => None,
    };
    tx.execute(
        "UPDATE webhook_jobs
         SET state = :state, attempts = :attempts, token = NULL,
             crashes = iif(:spends_attempt, 0, crashes),
             error = coalesce(:error, error),
             position = iif(:state = 'dead', NULL, position),
             scheduled_at = :now,
             due_at = CASE
                 WHEN :state = 'dead' THEN NULL
                 WHEN :delay IS NULL THEN min(queued_at, :now)
                 ELSE :now + :delay
             END
         WHERE number = :number",
        named_params! {
            ":number": job.number,
            ":state": state.name(),
            ":attempts": attempts,
            ":spends_attempt": next.spends_attempt(),
            ":error": error,
            ":delay": delay,
            ":now": tx.now,
        },
    )?;
    if state == State::Dead {
        queue::unblock_next(tx, job)?;
    }
    Ok(state)
}
