//! What workers do to the queue: claim, renew, complete and settle.

use std::collections::BTreeSet;
use std::time::Duration;

use rusqlite::{OptionalExtension, Row, named_params};

use super::columns::{OrderingKey, get_state, get_u64};
use super::queue;
use super::transaction::Transaction;
use crate::store::sql::micros;
use crate::store::{Digest, Job, JobRequest, Next, Settlement, State, Ticket};

pub(super) fn claim(
    tx: Transaction<'_>,
    request: &JobRequest,
    token: i64,
) -> rusqlite::Result<Vec<Job>> {
    let mut jobs = Vec::new();
    let mut bytes = 0;
    for due in find_due(tx, request)? {
        if jobs.len() >= request.limit as usize || bytes >= request.bytes {
            break;
        }
        let job = claim_one(tx, Ticket::new(due.number, token), request.lease)?;
        bytes += job.size;
        jobs.push(job);
    }
    Ok(jobs)
}

/// Returns whether the ticket is valid.
pub(super) fn renew(
    tx: Transaction<'_>,
    ticket: Ticket,
    lease: Duration,
) -> rusqlite::Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_queue SET due_at = :lease_ends WHERE number = :number AND token = :token",
        named_params! {
            ":number": ticket.entry,
            ":token": ticket.token,
            ":lease_ends": tx.now + micros(lease),
        },
    )?;
    Ok(changed == 1)
}

/// Completes a delivery in its handler's transaction. It stays in the queue until it is settled.
///
/// Returns false if the ticket is not valid or the delivery is completed already.
pub(super) fn complete(tx: Transaction<'_>, ticket: Ticket) -> rusqlite::Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_queue SET state = 'completed', error = NULL
         WHERE number = :number AND token = :token AND state = 'processing'",
        named_params! { ":number": ticket.entry, ":token": ticket.token },
    )?;
    Ok(changed == 1)
}

/// Returns the delivery's new state, or `None` if the ticket is not valid.
pub(super) fn settle(
    tx: Transaction<'_>,
    settlement: &Settlement,
    keep_payload: bool,
) -> rusqlite::Result<Option<State>> {
    let Some(held) = Held::read(tx, settlement.ticket)? else {
        return Ok(None);
    };
    let number = settlement.ticket.entry;
    let state = if held.state == State::Completed || settlement.next == Next::Complete {
        queue::finish(tx, number, State::Completed, held.attempts)?;
        if !keep_payload {
            queue::erase_payload(tx, number)?;
        }
        State::Completed
    } else {
        fail(tx, settlement, held.attempts)?
    };
    queue::unblock_next(tx, held.ordering_key)?;
    Ok(Some(state))
}

/// A delivery that can be claimed. The most overdue sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    due_at: i64,
    number: i64,
}

impl Due {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            due_at: row.get("due_at")?,
            number: row.get("number")?,
        })
    }
}

/// Returns up to the request's limit for each event, so there may be more than the limit in all.
fn find_due(tx: Transaction<'_>, request: &JobRequest) -> rusqlite::Result<BTreeSet<Due>> {
    let Some(topics) = &request.topics else {
        return due_of_any_event(tx, request).map(BTreeSet::from_iter);
    };
    let mut due = BTreeSet::new();
    for topic in topics.iter() {
        let action = topic.action.as_deref();
        due.extend(due_of_event(tx, request, &topic.event, action)?);
        if action.is_none() {
            for event in dotted_events(tx, &request.receiver, &topic.event)? {
                due.extend(due_of_event(tx, request, &event, None)?);
            }
        }
    }
    Ok(due)
}

fn due_of_any_event(tx: Transaction<'_>, request: &JobRequest) -> rusqlite::Result<Vec<Due>> {
    tx.query_up_to(
        request.limit as usize,
        "SELECT due_at, number FROM webhook_queue INDEXED BY webhook_queue_due
         WHERE receiver = :receiver AND due_at <= :now
         ORDER BY due_at",
        named_params! { ":receiver": request.receiver, ":now": tx.now },
        Due::from_row,
    )
}

fn due_of_event(
    tx: Transaction<'_>,
    request: &JobRequest,
    event: &str,
    action: Option<&str>,
) -> rusqlite::Result<Vec<Due>> {
    tx.query_up_to(
        request.limit as usize,
        "SELECT due_at, number FROM webhook_queue INDEXED BY webhook_queue_event_due
         WHERE receiver = :receiver AND event = :event AND due_at <= :now
           AND (:action IS NULL OR action = :action)
         ORDER BY due_at",
        named_params! {
            ":receiver": request.receiver,
            ":event": event,
            ":action": action,
            ":now": tx.now,
        },
        Due::from_row,
    )
}

fn dotted_events(
    tx: Transaction<'_>,
    receiver: &str,
    event: &str,
) -> rusqlite::Result<Vec<String>> {
    tx.query_all(
        include_str!("sql/dotted_events.sql"),
        named_params! { ":receiver": receiver, ":event": event },
        |row| row.get(0),
    )
}

fn claim_one(tx: Transaction<'_>, ticket: Ticket, lease: Duration) -> rusqlite::Result<Job> {
    // A delivery that is still processing was abandoned by its last worker, which counts as a
    // crash. One that is completed only needs settling, which does not count as an attempt.
    tx.execute(
        "UPDATE webhook_queue
         SET attempts = attempts + (state <> 'completed'),
             crashes = crashes + (state = 'processing'),
             state = iif(state = 'completed', state, 'processing'),
             token = :token, due_at = :lease_ends
         WHERE number = :number",
        named_params! {
            ":number": ticket.entry,
            ":token": ticket.token,
            ":lease_ends": tx.now + micros(lease),
        },
    )?;
    tx.query_row(
        "SELECT d.key, q.attempts, q.crashes, q.size,
                q.state = 'completed' AS is_completed, coalesce(p.payload, x'') AS payload
         FROM webhook_queue q
         JOIN webhook_deliveries d USING (number)
         LEFT JOIN webhook_payloads p USING (number)
         WHERE q.number = ?",
        [ticket.entry],
        |row| {
            Ok(Job {
                ticket,
                key: Digest(row.get("key")?),
                attempt: row.get("attempts")?,
                crashes: row.get("crashes")?,
                is_completed: row.get("is_completed")?,
                size: get_u64(row, "size")?,
                payload: Some(row.get::<_, Vec<u8>>("payload")?.into()),
            })
        },
    )
}

/// The queue's row for a valid ticket.
struct Held {
    state: State,
    attempts: u32,
    ordering_key: Option<OrderingKey>,
}

impl Held {
    fn read(tx: Transaction<'_>, ticket: Ticket) -> rusqlite::Result<Option<Self>> {
        tx.query_row(
            "SELECT state, attempts, line FROM webhook_queue
             WHERE number = :number AND token = :token",
            named_params! { ":number": ticket.entry, ":token": ticket.token },
            |row| {
                Ok(Self {
                    state: get_state(row, "state")?,
                    attempts: row.get("attempts")?,
                    ordering_key: row.get("line")?,
                })
            },
        )
        .optional()
    }
}

/// Schedules a retry or makes a dead letter, and returns the new state.
fn fail(
    tx: Transaction<'_>,
    settlement: &Settlement,
    mut attempts: u32,
) -> rusqlite::Result<State> {
    if !settlement.next.spends_attempt() {
        attempts = attempts.saturating_sub(1);
    }
    let (state, delay) = match match settlement.next {
        Next::Postpone(delay) => Next::Retry(delay),
        Next::Release => Next::Retry(Duration::ZERO),
        next => next,
    } {
        Next::Retry(delay) if attempts == 0 && !settlement.next.spends_attempt() => {
            (State::Received, delay)
        }
        Next::Retry(delay) => (State::Failed, delay),
        _ => (State::Dead, Duration::ZERO),
    };
    tx.execute(
        "UPDATE webhook_queue
         SET state = :state, attempts = :attempts, token = NULL,
             crashes = iif(:counts, 0, crashes),
             error = coalesce(:error, error),
             position = iif(:state = 'dead', NULL, position),
             due_at = CASE
                 WHEN :state = 'dead' THEN NULL
                 WHEN :delay = 0 AND NOT :counts THEN queued_at
                 ELSE :now + :delay
             END
         WHERE number = :number",
        named_params! {
            ":number": settlement.ticket.entry,
            ":state": state.name(),
            ":attempts": attempts,
            ":counts": settlement.next.spends_attempt(),
            ":error": settlement.error,
            ":delay": micros(delay),
            ":now": tx.now,
        },
    )?;
    Ok(state)
}
