//! The inbox's counts and lists.

use rusqlite::{Row, named_params};

use super::matches::StoredState;
use super::writer::Step;
use crate::store::sql::{epoch_micros, from_epoch_micros, from_micros};
use crate::store::{Digest, Entry, Filter, State, Stats, Summary};

pub(super) fn stats(
    step: Step<'_>,
    receiver: &str,
    with_finished: bool,
) -> rusqlite::Result<Stats> {
    let mut stats = Stats::default();
    let number = |row: &Row<'_>, column: usize| {
        row.get::<_, Option<i64>>(column)
            .map(|value| value.unwrap_or(0))
    };
    step.row(sql!("stats_queue"), [receiver], |row| {
        let (mut bytes, oldest) = (
            number(row, 5)?.cast_unsigned(),
            from_micros(step.now - number(row, 6)?),
        );
        for (column, state) in [
            State::Received,
            State::Processing,
            State::Failed,
            State::Dead,
            State::Completed,
        ]
        .into_iter()
        .enumerate()
        {
            // The bytes and the age are of all pending states together, so the first with entries carries them.
            let entries = number(row, column)?.cast_unsigned();
            stats.add(
                state,
                entries,
                if entries > 0 {
                    std::mem::take(&mut bytes)
                } else {
                    0
                },
                oldest,
            );
        }
        Ok(())
    })?;
    if with_finished {
        let (completed, discarded): (i64, i64) =
            step.row(sql!("stats_finished"), [receiver], |row| row.try_into())?;
        stats.add(
            State::Completed,
            completed.cast_unsigned(),
            0,
            Default::default(),
        );
        stats.add(
            State::Discarded,
            discarded.cast_unsigned(),
            0,
            Default::default(),
        );
    }
    Ok(stats)
}

pub(super) fn list(
    step: Step<'_>,
    receiver: &str,
    filter: &Filter,
) -> rusqlite::Result<Vec<Entry>> {
    // A few dead letters in a long history are found from the queue's side; anything else in time's order.
    let query = match filter.state {
        Some(State::Dead | State::Failed | State::Processing) => {
            format!(
                sql!("list"),
                tables = "webhook_queue q CROSS JOIN webhook_deliveries d",
                state = "q.state"
            )
        }
        _ => format!(
            sql!("list"),
            tables = "webhook_deliveries d LEFT JOIN webhook_queue q",
            state = "coalesce(q.state, d.state)"
        ),
    };
    let parameters = named_params! {
        ":receiver": receiver,
        ":after_time": filter.after.map_or(0, |(time, _)| epoch_micros(time)),
        ":after_number": filter.after.map_or(0, |(_, number)| number),
        ":until": filter.until.map_or(i64::MAX, epoch_micros),
        ":event": filter.event,
        ":repository": filter.repository,
        ":repository_id": filter.repository_id().map(u64::cast_signed),
        ":secret_label": filter.secret_label,
        ":ids": filter.ids.clone().map(|ids| serde_json::Value::from(ids).to_string()),
        ":state": filter.state.map(State::name),
        ":limit": filter.limit,
    };
    step.connection
        .prepare(&query)?
        .query_map(parameters, entry)?
        .collect()
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    Ok(Entry {
        number: row.get(0)?,
        key: Digest(row.get(1)?),
        summary: Summary {
            id: row.get(2)?,
            event: row.get(3)?,
            action: row.get(4)?,
            repository: row.get(5)?,
            repository_id: row.get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
            tenant: row.get(7)?,
            secret_label: row.get(8)?,
            size: row.get::<_, i64>(9)?.cast_unsigned(),
        },
        state: row.get::<_, StoredState>(10)?.0,
        attempts: row.get(11)?,
        received_at: from_epoch_micros(row.get(12)?),
        due_at: row.get::<_, Option<i64>>(13)?.map(from_epoch_micros),
        error: row.get(14)?,
    })
}
