//! How jobs enter and leave the queue.
//!
//! Jobs with the same ordering key have increasing positions. Only the one with the lowest position
//! has a `due_at`, so a claim never sees the others.

use rusqlite::{Row, named_params};

use super::columns::{OrderingKey, get_state, get_u64};
use super::error::Result;
use super::matches::{self, Matched, Table};
use super::transaction::Transaction;
use super::{disk, history, migration, payloads};
use crate::store::{Admission, NewEntry, State};

pub(super) fn accept(tx: &Transaction<'_>, entry: &NewEntry) -> Result<Admission> {
    match matches::find(tx, entry.receipt, Table::Inbox)? {
        Matched::FinishedByKey => Ok(Admission::Duplicate),
        Matched::FinishedByFingerprint => Ok(Admission::Replay),
        Matched::Unfinished(found) => {
            if found.state == State::Dead {
                replay(tx, found.number)?;
            } else if found.state != State::Received && !found.is_running {
                reset_attempts(tx, found.number)?;
            }
            Ok(Admission::Known)
        }
        Matched::Nothing if entry.has_room => {
            insert(tx, entry)?;
            Ok(Admission::Stored)
        }
        Matched::Nothing => Ok(Admission::Full),
    }
}

/// Returns whether the delivery could be replayed.
pub(super) fn replay(tx: &Transaction<'_>, number: i64) -> Result<bool> {
    migration::move_entry(tx, number)?;
    let Some(job) = StoredJob::read(tx, number)? else {
        return replay_finished(tx, number);
    };
    match job.state {
        State::Failed => reset_attempts(tx, number)?,
        State::Dead => enqueue(tx, number, job.subscriber, job.ordering_key)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Returns whether the delivery could be discarded.
pub(super) fn discard(tx: &Transaction<'_>, number: i64) -> Result<bool> {
    let Some(job) = StoredJob::read(tx, number)? else {
        return Ok(false);
    };
    if !matches!(job.state, State::Received | State::Failed | State::Dead) {
        return Ok(false);
    }
    payloads::erase(tx, number, job.size)?;
    finish(tx, &job, State::Discarded)?;
    Ok(true)
}

/// Returns the id of an inbox's default subscriber, or `None` if it has never stored a delivery.
pub(super) fn subscriber(tx: &Transaction<'_>, receiver: &str) -> Result<Option<i64>> {
    tx.query_optional(
        "SELECT id FROM webhook_subscribers WHERE receiver = ? AND name = ''",
        [receiver],
        |row| row.get(0),
    )
}

/// The columns of a job that decide what can happen to it.
pub(super) struct StoredJob {
    pub(super) number: i64,
    pub(super) state: State,
    pub(super) attempts: u32,
    pub(super) token: Option<i64>,
    pub(super) size: u64,
    subscriber: i64,
    ordering_key: Option<OrderingKey>,
}

impl StoredJob {
    pub(super) fn read(tx: &Transaction<'_>, number: i64) -> Result<Option<Self>> {
        tx.query_optional(
            "SELECT number, state, attempts, token, size, subscriber, ordering_key
             FROM webhook_jobs WHERE number = ?",
            [number],
            Self::from_row,
        )
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            number: row.get("number")?,
            state: get_state(row, "state")?,
            attempts: row.get("attempts")?,
            token: row.get("token")?,
            size: get_u64(row, "size")?,
            subscriber: row.get("subscriber")?,
            ordering_key: row.get("ordering_key")?,
        })
    }
}

/// Replaces a job with its outcome.
pub(super) fn finish(tx: &Transaction<'_>, job: &StoredJob, state: State) -> Result<()> {
    tx.execute("DELETE FROM webhook_jobs WHERE number = ?", [job.number])?;
    // A clock that has jumped back must not shorten the retention.
    tx.execute(
        "INSERT INTO webhook_outcomes (number, subscriber, state, attempts, finished_at)
         VALUES (
             :number, :subscriber, :state, :attempts,
             max(:now, (SELECT trusted_at FROM webhook_clock))
         )",
        named_params! {
            ":number": job.number,
            ":subscriber": job.subscriber,
            ":state": state.name(),
            ":attempts": job.attempts,
            ":now": tx.now,
        },
    )?;
    unblock_next(tx, job)
}

/// Makes the first job with this job's ordering key due, if it has been waiting for another.
pub(super) fn unblock_next(tx: &Transaction<'_>, job: &StoredJob) -> Result<()> {
    if let Some(ordering_key) = job.ordering_key {
        tx.execute(
            "UPDATE webhook_jobs SET due_at = min(queued_at, :now), scheduled_at = :now
             WHERE due_at IS NULL AND subscriber = :subscriber AND number = (
                 SELECT number FROM webhook_jobs
                 WHERE subscriber = :subscriber AND ordering_key = :ordering_key
                   AND position IS NOT NULL
                 ORDER BY position LIMIT 1
             )",
            named_params! {
                ":subscriber": job.subscriber,
                ":ordering_key": ordering_key,
                ":now": tx.now,
            },
        )?;
    }
    Ok(())
}

fn insert(tx: &Transaction<'_>, entry: &NewEntry) -> Result<()> {
    disk::spend_on_storing(tx, entry.payload.len() as u64)?;
    let subscriber = match subscriber(tx, &entry.receiver)? {
        Some(subscriber) => subscriber,
        None => add_subscriber(tx, &entry.receiver)?,
    };
    let number = history::insert(tx, entry)?;
    payloads::insert(tx, number, &entry.payload)?;
    let ordering_key = entry.ordering_key.map(|digest| digest.0);
    enqueue(tx, number, subscriber, ordering_key)
}

fn add_subscriber(tx: &Transaction<'_>, receiver: &str) -> Result<i64> {
    tx.execute(
        "INSERT INTO webhook_subscribers (receiver, name) VALUES (?, '')",
        [receiver],
    )?;
    Ok(tx.connection.last_insert_rowid())
}

/// Puts a new job for a delivery at the back of the queue, replacing its old one if it has one.
fn enqueue(
    tx: &Transaction<'_>,
    number: i64,
    subscriber: i64,
    ordering_key: Option<OrderingKey>,
) -> Result<()> {
    let position = match ordering_key {
        Some(ordering_key) => Some(next_position(tx, subscriber, ordering_key)?),
        None => None,
    };
    tx.execute(
        "INSERT OR REPLACE INTO webhook_jobs (
             number, subscriber, key, event, action, size, key_id, received_at,
             ordering_key, position, queued_at, scheduled_at, due_at
         )
         SELECT number, :subscriber, key, event, action, size, key_id, received_at,
                ordering_key, :position, :now, :now, iif(:position > 1, NULL, :now)
         FROM webhook_history WHERE number = :number",
        named_params! {
            ":number": number,
            ":subscriber": subscriber,
            ":position": position,
            ":now": tx.now,
        },
    )?;
    Ok(())
}

/// Returns 1 if no pending job has this ordering key.
fn next_position(tx: &Transaction<'_>, subscriber: i64, ordering_key: OrderingKey) -> Result<i64> {
    tx.query_row(
        "SELECT coalesce(max(position), 0) + 1 FROM webhook_jobs
         WHERE subscriber = :subscriber AND ordering_key = :ordering_key AND position IS NOT NULL",
        named_params! { ":subscriber": subscriber, ":ordering_key": ordering_key },
        |row| row.get(0),
    )
}

/// Queues a completed delivery again if its payload was kept, and returns whether it was.
fn replay_finished(tx: &Transaction<'_>, number: i64) -> Result<bool> {
    let completed = tx.query_optional(
        "SELECT subscriber, ordering_key FROM webhook_outcomes JOIN webhook_history USING (number)
         WHERE number = ? AND state = 'completed'",
        [number],
        |row| Ok((row.get("subscriber")?, row.get("ordering_key")?)),
    )?;
    let Some((subscriber, ordering_key)) = completed else {
        return Ok(false);
    };
    if !payloads::exists(tx, number)? {
        return Ok(false);
    }
    tx.execute("DELETE FROM webhook_outcomes WHERE number = ?", [number])?;
    enqueue(tx, number, subscriber, ordering_key)?;
    Ok(true)
}

/// Resets the attempts of a job that has failed or whose lease has expired.
///
/// A failed one becomes due. An expired one is due already, and its token stays valid until another
/// worker claims it.
fn reset_attempts(tx: &Transaction<'_>, number: i64) -> Result<()> {
    tx.execute(
        "UPDATE webhook_jobs
         SET attempts = 0, crashes = 0, due_at = min(due_at, :now), scheduled_at = :now,
             error = iif(state = 'failed', NULL, error),
             state = iif(state = 'failed', 'received', state)
         WHERE number = :number",
        named_params! { ":number": number, ":now": tx.now },
    )?;
    Ok(())
}
