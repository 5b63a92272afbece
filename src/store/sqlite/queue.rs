//! The inbox's changes of state, each within a write transaction.

use std::collections::BTreeSet;

use rusqlite::{OptionalExtension, Params, params};

use super::matches::{self, Matched, StoredState};
use super::writer::Step;
use crate::store::sql::{micros, state_and_delay};
use crate::store::{Admission, Digest, Job, JobRequest, NewEntry, Next, Settlement, State, Ticket};

type Line = Option<[u8; 16]>;

pub(super) fn accept(step: Step<'_>, entry: &NewEntry) -> rusqlite::Result<Admission> {
    match matches::find(step, entry.receipt, true)? {
        Matched::FinishedByKey => Ok(Admission::Duplicate),
        Matched::FinishedByFingerprint => Ok(Admission::Replay),
        Matched::Unfinished(found) if found.is_running || found.state == State::Received => {
            Ok(Admission::Known)
        }
        Matched::Unfinished(found) if found.state == State::Dead => {
            replay(step, found.number).map(|_| Admission::Known)
        }
        Matched::Unfinished(found) => step
            .execute(sql!("queue_restart"), [found.number, step.now])
            .map(|_| Admission::Known),
        Matched::Nothing if !entry.has_room => Ok(Admission::Full),
        Matched::Nothing => insert(step, entry).map(|()| Admission::Stored),
    }
}

fn insert(
    step: Step<'_>,
    NewEntry {
        receiver,
        receipt,
        line,
        summary,
        payload,
        ..
    }: &NewEntry,
) -> rusqlite::Result<()> {
    let line = line.map(|digest| digest.0);
    let columns = params![
        receipt.key.0,
        receipt.fingerprint.map(|digest| digest.0),
        line,
        receiver,
        summary.id,
        summary.event,
        summary.action,
        summary.repository,
        summary.repository_id.map(u64::cast_signed),
        summary.tenant,
        summary.secret_label,
        summary.size.cast_signed(),
        step.now,
    ];
    step.execute(sql!("delivery_insert"), columns)?;
    let number = step.connection.last_insert_rowid();
    step.execute(sql!("payload_insert"), params![number, &payload[..]])?;
    enqueue(step, number, line)
}

fn enqueue(step: Step<'_>, number: i64, line: Line) -> rusqlite::Result<()> {
    let tail = line
        .map(|line| step.row(sql!("line_tail"), [line], |row| row.get::<_, i64>(0)))
        .transpose()?;
    step.execute(
        sql!("queue_insert"),
        params![number, step.now, tail.map(|tail| tail + 1)],
    )
    .map(drop)
}

pub(super) fn claim(
    step: Step<'_>,
    request: &JobRequest,
    token: i64,
) -> rusqlite::Result<Vec<Job>> {
    let (mut due, limit) = (BTreeSet::new(), request.limit as usize);
    match &request.topics {
        None => add_due(
            step,
            sql!("queue_due"),
            params![request.receiver, step.now],
            limit,
            &mut due,
        )?,
        Some(topics) => topics.iter().try_for_each(|topic| {
            add_due(
                step,
                sql!("queue_due_topic"),
                params![request.receiver, step.now, topic.event, topic.action],
                limit,
                &mut due,
            )
        })?,
    }
    let (mut jobs, mut bytes) = (Vec::new(), 0);
    for (_, entry) in due.into_iter().take(limit) {
        if bytes >= request.bytes {
            break;
        }
        step.execute(
            sql!("queue_claim"),
            [entry, token, step.now + micros(request.lease)],
        )?;
        let job = step.row(sql!("queue_job"), [entry], |row| {
            Ok(Job {
                ticket: Ticket { entry, token },
                key: Digest(row.get(0)?),
                attempt: row.get(1)?,
                crashes: row.get(2)?,
                is_completed: row.get(3)?,
                size: row.get::<_, i64>(4)?.cast_unsigned(),
                payload: row.get::<_, Vec<u8>>(5)?.into(),
            })
        })?;
        bytes += job.size;
        jobs.push(job);
    }
    Ok(jobs)
}

/// The limit is applied here: binding another `LIMIT` would make SQLite plan the statement again.
fn add_due(
    step: Step<'_>,
    query: &str,
    parameters: impl Params,
    limit: usize,
    due: &mut BTreeSet<(i64, i64)>,
) -> rusqlite::Result<()> {
    let mut statement = step.connection.prepare_cached(query)?;
    for row in statement
        .query_map(parameters, |row| row.try_into())?
        .take(limit)
    {
        due.insert(row?);
    }
    Ok(())
}

pub(super) fn settle(
    step: Step<'_>,
    settlement: &Settlement,
    keep_payload: bool,
) -> rusqlite::Result<Option<State>> {
    let Settlement {
        ticket: Ticket { entry, token },
        next,
        error,
        counts,
    } = settlement;
    let held = step
        .row(sql!("queue_held"), [entry, token], |row| {
            <(StoredState, u32, Line)>::try_from(row)
        })
        .optional()?;
    let Some((StoredState(state), attempts, line)) = held else {
        return Ok(None);
    };
    if state == State::Completed || *next == Next::Complete {
        return finish(step, *entry, State::Completed, attempts, line, keep_payload)
            .map(|()| Some(State::Completed));
    }
    let attempts = attempts.saturating_sub(u32::from(!counts));
    let state = match next {
        Next::Dead => State::Dead,
        _ if attempts == 0 && !counts => State::Received,
        _ => State::Failed,
    };
    step.execute(
        sql!("queue_fail"),
        params![
            entry,
            state.name(),
            attempts,
            counts,
            error,
            step.now,
            state_and_delay(*next).1
        ],
    )?;
    advance(step, line).map(|()| Some(state))
}

fn finish(
    step: Step<'_>,
    number: i64,
    state: State,
    attempts: u32,
    line: Line,
    keep_payload: bool,
) -> rusqlite::Result<()> {
    step.execute(sql!("queue_delete"), [number])?;
    step.execute(
        sql!("delivery_finish"),
        params![number, state.name(), attempts, step.now],
    )?;
    if !keep_payload {
        step.execute(sql!("payload_delete"), [number])?;
    }
    advance(step, line)
}

/// Makes the first in a line due, if it is not.
fn advance(step: Step<'_>, line: Line) -> rusqlite::Result<()> {
    line.map_or(Ok(()), |line| {
        step.execute(sql!("line_advance"), [line]).map(drop)
    })
}

/// Its state in the queue and as finished, its attempts in the queue, its line, and whether it has a payload.
type Standing = (
    Option<StoredState>,
    Option<StoredState>,
    Option<u32>,
    Line,
    bool,
);

fn standing(step: Step<'_>, number: i64) -> rusqlite::Result<Option<Standing>> {
    step.row(sql!("delivery_state"), [number], |row| row.try_into())
        .optional()
}

pub(super) fn replay(step: Step<'_>, number: i64) -> rusqlite::Result<bool> {
    match standing(step, number)? {
        Some((Some(StoredState(State::Failed)), ..)) => step
            .execute(sql!("queue_restart"), [number, step.now])
            .map(|_| true),
        Some(
            (Some(StoredState(State::Dead)), _, _, line, _)
            | (None, Some(StoredState(State::Completed)), _, line, true),
        ) => {
            step.execute(sql!("delivery_finish"), [Some(number), None, None, None])?;
            enqueue(step, number, line).map(|()| true)
        }
        _ => Ok(false),
    }
}

pub(super) fn discard(step: Step<'_>, number: i64) -> rusqlite::Result<bool> {
    match standing(step, number)? {
        Some((
            Some(StoredState(State::Received | State::Failed | State::Dead)),
            _,
            Some(attempts),
            line,
            _,
        )) => finish(step, number, State::Discarded, attempts, line, false).map(|()| true),
        _ => Ok(false),
    }
}

pub(super) fn prune(
    step: Step<'_>,
    receiver: &str,
    age_micros: i64,
    limit: u32,
) -> rusqlite::Result<u64> {
    let mut statement = step.connection.prepare_cached(sql!("delivery_prune"))?;
    let numbers = statement
        .query_map(params![receiver, step.now - age_micros, limit], |row| {
            row.get(0)
        })?
        .collect::<Result<Vec<i64>, _>>()?;
    numbers
        .iter()
        .try_for_each(|number| step.execute(sql!("payload_delete"), [number]).map(drop))?;
    Ok(numbers.len() as u64)
}
