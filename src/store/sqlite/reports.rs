//! The inbox's read-only queries.

use std::time::Duration;

use rusqlite::{Row, named_params};

use super::columns::{from_epoch_micros, get_state, get_u64};
use super::error::Result;
use super::queue;
use super::transaction::Transaction;
use crate::store::sql::{epoch_micros, from_micros};
use crate::store::{Digest, Entry, Filter, State, Stats, Summary};

pub(super) fn receivers(tx: &Transaction<'_>) -> Result<Vec<String>> {
    tx.query_all(
        "SELECT DISTINCT receiver FROM webhook_subscribers ORDER BY receiver",
        [],
        |row| row.get(0),
    )
}

pub(super) fn backlog(tx: &Transaction<'_>, receiver: &str) -> Result<Stats> {
    tx.query_row(
        include_str!("sql/backlog.sql"),
        named_params! { ":subscriber": queue::subscriber(tx, receiver)? },
        |row| backlog_stats(row, tx.now),
    )
}

pub(super) fn stats(tx: &Transaction<'_>, receiver: &str) -> Result<Stats> {
    let mut stats = backlog(tx, receiver)?;
    // The plus sign rules out the index, since one pass over the table is faster.
    tx.query_row(
        "SELECT count(*) FILTER (WHERE state = 'completed') AS completed,
                count(*) FILTER (WHERE state = 'discarded') AS discarded
         FROM webhook_outcomes WHERE +subscriber = ?",
        [queue::subscriber(tx, receiver)?],
        |row| add_counts(&mut stats, row, [State::Completed, State::Discarded]),
    )?;
    Ok(stats)
}

pub(super) fn list(tx: &Transaction<'_>, receiver: &str, filter: &Filter) -> Result<Vec<Entry>> {
    let Some(subscriber) = queue::subscriber(tx, receiver)? else {
        return Ok(Vec::new());
    };
    let (after_time, after_number) = filter.after.unzip();
    let ids = filter.ids.as_deref().map(serde_json::Value::from);
    let params = named_params! {
        ":receiver": receiver,
        ":subscriber": subscriber,
        ":after_time": after_time.map_or(-1, epoch_micros),
        ":after_number": after_number.unwrap_or(0),
        ":until": filter.until.map_or(i64::MAX, epoch_micros),
        ":event": filter.event,
        ":repository": filter.repository,
        ":repository_id": filter.repository_id().map(u64::cast_signed),
        ":secret_label": filter.secret_label,
        ":ids": ids.map(|json| json.to_string()),
        ":state": filter.state.map(State::name),
    };

    let mut entries = Vec::new();
    for query in list_queries(filter.state) {
        let wanted = filter.limit - entries.len() as u32;
        entries.extend(tx.query_up_to(wanted, &query, params, entry)?);
    }
    Ok(entries)
}

/// Returns the query for the entries that have the cursor's time, and the one for later entries.
///
/// A single query could not seek to the cursor's number, so each page would read all the entries
/// that share its time.
fn list_queries(state: Option<State>) -> [String; 2] {
    // Few entries in a long history are in these states, so those lists start from the jobs.
    let index = match state {
        Some(State::Dead) => Some(("webhook_jobs_dead", "j.state = 'dead'")),
        Some(State::Failed) => Some(("webhook_jobs_failed", "j.state = 'failed'")),
        Some(State::Processing) => Some(("webhook_jobs_running", "j.token IS NOT NULL")),
        _ => None,
    };
    let first = if index.is_some() { "j" } else { "h" };
    let source = match index {
        Some((index, condition)) => format!(
            "webhook_jobs j INDEXED BY {index} CROSS JOIN webhook_history h
             ON h.number = j.number AND j.subscriber = :subscriber AND {condition}"
        ),
        None => "webhook_history h INDEXED BY webhook_history_time
                 LEFT JOIN webhook_jobs j ON j.number = h.number AND j.subscriber = :subscriber"
            .to_owned(),
    };

    let same_time = format!(
        "{first}.received_at = :after_time AND {first}.number > :after_number
         AND :after_time < :until"
    );
    // Both queries take the same parameters, so this one has to mention the number too.
    let later = format!(
        "{first}.received_at > :after_time AND {first}.received_at < :until
         AND :after_number IS NOT NULL"
    );
    [same_time, later].map(|start| {
        format!(
            include_str!("sql/list.sql"),
            source = source,
            first = first,
            start = start
        )
    })
}

fn backlog_stats(row: &Row<'_>, now: i64) -> rusqlite::Result<Stats> {
    let mut stats = Stats::default();
    let age = from_micros(now - row.get::<_, i64>("oldest_queued_at")?);
    // The query gives one size for all pending states, so only the first that has entries adds it.
    let mut bytes = get_u64(row, "pending_bytes")?;
    for state in [State::Received, State::Processing, State::Failed] {
        let entries = get_u64(row, state.name())?;
        if entries > 0 {
            stats.add(state, entries, bytes, age);
            bytes = 0;
        }
    }
    add_counts(&mut stats, row, [State::Dead, State::Completed])?;
    Ok(stats)
}

/// Adds the counts of states that are not pending, from the columns that are named after them.
fn add_counts(stats: &mut Stats, row: &Row<'_>, states: [State; 2]) -> rusqlite::Result<()> {
    for state in states {
        stats.add(state, get_u64(row, state.name())?, 0, Duration::ZERO);
    }
    Ok(())
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let repository_id: Option<i64> = row.get("repository_id")?;
    let due_at: Option<i64> = row.get("due_at")?;
    Ok(Entry {
        number: row.get("number")?,
        key: Digest(row.get("key")?),
        summary: Summary {
            id: row.get("id")?,
            event: row.get("event")?,
            action: row.get("action")?,
            repository: row.get("repository")?,
            repository_id: repository_id.map(i64::cast_unsigned),
            tenant: row.get("tenant")?,
            secret_label: row.get("secret_label")?,
            size: get_u64(row, "size")?,
        },
        state: get_state(row, "state")?,
        attempts: row.get("attempts")?,
        received_at: from_epoch_micros(row.get("received_at")?),
        due_at: due_at.map(from_epoch_micros),
        error: row.get("error")?,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rusqlite::Connection;

    use super::super::files::Paths;
    use super::super::schema;
    use super::*;

    const ENTRIES: u64 = 10_000;

    /// Returns a database whose entries are all in `state`, and were received `interval` apart.
    fn database(state: State, interval: u32) -> Connection {
        let mut connection = Connection::open_in_memory().unwrap();
        schema::upgrade(&mut connection).unwrap();
        let finish_or_queue = if state.is_finished() {
            format!("INSERT INTO webhook_outcomes SELECT number, 1, '{state}', 1, 0")
        } else {
            format!(
                "INSERT INTO webhook_jobs (
                     number, subscriber, key, event, size, received_at, state, queued_at,
                     scheduled_at
                 )
                 SELECT number, 1, key, event, size, received_at, '{state}', 0, 0"
            )
        };
        let statements = format!(
            "INSERT INTO webhook_subscribers VALUES (1, 'test', '');
             WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter)
             INSERT INTO webhook_history (key, receiver, id, event, secret_label, size, received_at)
             SELECT randomblob(16), 'test', n, 'push', '', 2, n * {interval}
             FROM counter LIMIT {ENTRIES};
             {finish_or_queue} FROM webhook_history"
        );
        connection.execute_batch(&statements).unwrap();
        connection
    }

    /// Lists everything in pages, and returns how many thousand instructions that took.
    fn cost_of_listing(connection: &mut Connection, state: State, page_size: u32) -> u64 {
        let cost = Arc::new(AtomicU64::new(0));
        let counter = cost.clone();
        let count = move || {
            counter.fetch_add(1, Ordering::Relaxed);
            false
        };
        connection.progress_handler(1000, Some(count)).unwrap();

        let paths = Paths::of(&std::env::temp_dir()).unwrap();
        let tx = Transaction::new(connection, &paths);
        let mut filter = Filter::new().state(state).limit(page_size);
        let mut listed = 0;
        loop {
            let page = list(&tx, "test", &filter).unwrap();
            let Some(last) = page.last() else { break };
            listed += page.len() as u64;
            filter = filter.after(last);
        }
        assert_eq!(listed, ENTRIES);
        cost.load(Ordering::Relaxed)
    }

    #[test]
    fn a_hundred_pages_cost_about_as_much_as_one_with_all_their_entries() {
        for state in [
            State::Received,
            State::Failed,
            State::Dead,
            State::Completed,
        ] {
            for interval in [0, 1] {
                let mut connection = database(state, interval);
                let whole = cost_of_listing(&mut connection, state, 10_000);
                let paged = cost_of_listing(&mut connection, state, 100);
                assert!(
                    paged < 2 * whole,
                    "{state}, {interval}: {paged} and {whole}"
                );
            }
        }
    }
}
