//! Finds the jobs that are due, and leases them to a worker.

use std::collections::BTreeSet;

use bytes::Bytes;
use rusqlite::{Row, named_params};

use super::columns::get_u64;
use super::error::{Error, Result};
use super::queue;
use super::transaction::Transaction;
use crate::store::sql::micros;
use crate::store::{Digest, Job, JobRequest, Ticket};

/// The worker fetches the payload of a larger body itself, without holding the write lock.
const MAX_INCLUDED_SIZE: i64 = 1024 * 1024;

pub(super) fn claim(tx: &Transaction<'_>, request: &JobRequest) -> Result<Vec<Job>> {
    let Some(subscriber) = queue::subscriber(tx, &request.receiver)? else {
        return Ok(Vec::new());
    };
    let skipped_keys = request.skipped_keys.iter().map(const_hex::encode_upper);
    let search = Search {
        tx,
        request,
        subscriber,
        skipped_keys: Vec::from_iter(skipped_keys).join(","),
    };

    let mut jobs = Vec::new();
    let mut bytes = 0;
    for due in search.run()? {
        if jobs.len() >= request.limit as usize || bytes >= request.bytes {
            break;
        }
        let job = lease(tx, due.number, request)?;
        bytes += job.size;
        jobs.push(job);
    }
    Ok(jobs)
}

/// A job that can be claimed. The most overdue sorts first.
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

/// A search for the jobs that a request can claim.
struct Search<'a> {
    tx: &'a Transaction<'a>,
    request: &'a JobRequest,
    subscriber: i64,
    /// In upper-case hex, separated by commas.
    skipped_keys: String,
}

impl Search<'_> {
    /// Returns up to the request's limit for each event, so there may be more than that in all.
    fn run(&self) -> Result<BTreeSet<Due>> {
        let Some(topics) = &self.request.topics else {
            return self.of_any_event().map(BTreeSet::from_iter);
        };
        let mut due = BTreeSet::new();
        for topic in topics.iter() {
            let action = topic.action.as_deref();
            due.extend(self.of_event(&topic.event, action)?);
            if action.is_none() {
                for event in self.dotted_events(&topic.event)? {
                    due.extend(self.of_event(&event, None)?);
                }
            }
        }
        Ok(due)
    }

    fn of_any_event(&self) -> Result<Vec<Due>> {
        self.tx.query_up_to(
            self.request.limit,
            "SELECT due_at, number FROM webhook_jobs INDEXED BY webhook_jobs_due
             WHERE subscriber = :subscriber AND due_at <= :now
               AND (:skipped = '' OR key_id IS NULL OR NOT instr(:skipped, hex(key_id)))
             ORDER BY due_at",
            named_params! {
                ":subscriber": self.subscriber,
                ":skipped": self.skipped_keys,
                ":now": self.tx.now,
            },
            Due::from_row,
        )
    }

    fn of_event(&self, event: &str, action: Option<&str>) -> Result<Vec<Due>> {
        self.tx.query_up_to(
            self.request.limit,
            "SELECT due_at, number FROM webhook_jobs INDEXED BY webhook_jobs_event_due
             WHERE subscriber = :subscriber AND event = :event AND due_at <= :now
               AND (:action IS NULL OR action = :action)
               AND (:skipped = '' OR key_id IS NULL OR NOT instr(:skipped, hex(key_id)))
             ORDER BY due_at",
            named_params! {
                ":subscriber": self.subscriber,
                ":event": event,
                ":action": action,
                ":skipped": self.skipped_keys,
                ":now": self.tx.now,
            },
            Due::from_row,
        )
    }

    fn dotted_events(&self, event: &str) -> Result<Vec<String>> {
        self.tx.query_all(
            include_str!("sql/dotted_events.sql"),
            named_params! { ":subscriber": self.subscriber, ":event": event },
            |row| row.get(0),
        )
    }
}

fn lease(tx: &Transaction<'_>, number: i64, request: &JobRequest) -> Result<Job> {
    // A job that is still processing was abandoned by its last worker, which counts as a crash.
    // One that is completed only needs settling, which does not count as an attempt.
    tx.execute(
        "UPDATE webhook_jobs
         SET attempts = attempts + (state <> 'completed'),
             crashes = crashes + (state = 'processing'),
             state = iif(state = 'completed', state, 'processing'),
             token = :token, due_at = :now + :lease, scheduled_at = :now
         WHERE number = :number",
        named_params! {
            ":number": number,
            ":token": request.token,
            ":now": tx.now,
            ":lease": micros(request.lease),
        },
    )?;
    let mut statement = tx.connection.prepare_cached(
        "SELECT key, attempts, crashes, size, state = 'completed' AS is_completed,
                CASE WHEN size <= :max_size THEN
                    (SELECT payload FROM webhook_payloads WHERE number = :number)
                END AS payload
         FROM webhook_jobs WHERE number = :number",
    )?;
    let params = named_params! { ":number": number, ":max_size": MAX_INCLUDED_SIZE };
    let job = statement.query_row(params, |row| {
        Ok(Job {
            ticket: Ticket::new(number, request.token),
            key: Digest(row.get("key")?),
            attempt: row.get("attempts")?,
            crashes: row.get("crashes")?,
            is_completed: row.get("is_completed")?,
            size: get_u64(row, "size")?,
            payload: included_payload(row)?,
        })
    });
    job.map_err(Error::from_payloads)
}

/// Returns `None` if the payload is too large to include, or if damage has changed its type.
fn included_payload(row: &Row<'_>) -> rusqlite::Result<Option<Bytes>> {
    let payload = row.get_ref("payload")?.as_blob().ok();
    Ok(payload.map(Bytes::copy_from_slice))
}
