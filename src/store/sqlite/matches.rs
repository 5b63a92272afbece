//! Which stored receipts a request matches, for both inline claims and the inbox.

use rusqlite::params;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};

use super::writer::Step;
use crate::store::{Receipt, State};

pub(super) struct Match {
    is_in_inbox: bool,
    is_by_key: bool,
    pub(super) number: i64,
    pub(super) state: State,
    /// Whether it is processing under a lease that has not run out.
    pub(super) is_running: bool,
}

pub(super) enum Matched {
    FinishedByKey,
    FinishedByFingerprint,
    Unfinished(Match),
    Nothing,
}

/// A finished receipt counts wherever it is; an unfinished one only in the caller's own table.
pub(super) fn find(step: Step<'_>, receipt: Receipt, for_inbox: bool) -> rusqlite::Result<Matched> {
    let mut statement = step.connection.prepare_cached(sql!("matches"))?;
    let rows = statement.query_map(
        params![receipt.key.0, receipt.fingerprint.map(|digest| digest.0)],
        |row| {
            let (StoredState(state), lease_ends): (_, Option<i64>) = (row.get(3)?, row.get(4)?);
            let is_running = state == State::Processing && lease_ends > Some(step.now);
            Ok(Match {
                is_in_inbox: row.get(0)?,
                is_by_key: row.get(1)?,
                number: row.get(2)?,
                state,
                is_running,
            })
        },
    )?;
    let matches = rows
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .filter(|found| found.state.is_finished() || found.is_in_inbox == for_inbox);
    Ok(
        match matches.max_by_key(|found| (found.state.is_finished(), found.is_by_key)) {
            Some(found) if !found.state.is_finished() => Matched::Unfinished(found),
            Some(found) if found.is_by_key => Matched::FinishedByKey,
            Some(_) => Matched::FinishedByFingerprint,
            None => Matched::Nothing,
        },
    )
}

/// Keeps rusqlite's trait out of the public type's API.
pub(super) struct StoredState(pub(super) State);

impl FromSql for StoredState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value
            .as_str()?
            .parse()
            .map(Self)
            .map_err(|error| FromSqlError::Other(Box::new(error)))
    }
}
