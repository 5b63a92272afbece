//! Finds the stored receipt that a request matches, for both inline claims and the inbox.

use rusqlite::named_params;

use super::columns::get_optional_state;
use super::error::Result;
use super::migration;
use super::transaction::Transaction;
use crate::store::{Receipt, State};

pub(super) enum Matched {
    FinishedByKey,
    FinishedByFingerprint,
    Unfinished(Match),
    Nothing,
}

pub(super) struct Match {
    pub(super) number: i64,
    pub(super) state: State,
    /// Whether it is processing under a lease that has not expired.
    pub(super) is_running: bool,
    pub(super) lease_ends: Option<i64>,
    pub(super) token: Option<i64>,
    table: Table,
    is_by_key: bool,
}

/// The two tables of receipts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Table {
    Inline,
    Inbox,
}

/// Returns the best match: a finished one before an unfinished one, then the key's before the
/// fingerprint's.
///
/// A finished receipt matches in either table, so a delivery stays completed when an application
/// moves from inline handling to an inbox, or back. An unfinished one matches only in `own_table`.
pub(super) fn find(tx: &Transaction<'_>, receipt: Receipt, own_table: Table) -> Result<Matched> {
    migration::move_matches(tx, receipt)?;
    let matches = tx.query_all(
        include_str!("sql/matches.sql"),
        named_params! {
            ":key": receipt.key.0,
            ":fingerprint": receipt.fingerprint.map(|digest| digest.0),
        },
        |row| {
            // A discarded delivery has no job either, and matches like a completed one.
            let state = get_optional_state(row, "state")?.unwrap_or(State::Completed);
            let lease_ends: Option<i64> = row.get("lease_ends")?;
            let table = if row.get("is_in_inbox")? {
                Table::Inbox
            } else {
                Table::Inline
            };
            Ok(Match {
                number: row.get("number")?,
                state,
                is_running: state == State::Processing && lease_ends > Some(tx.now),
                lease_ends,
                token: row.get("token")?,
                table,
                is_by_key: row.get("is_by_key")?,
            })
        },
    )?;
    let best = matches
        .into_iter()
        .filter(|found| found.state.is_finished() || found.table == own_table)
        .max_by_key(|found| (found.state.is_finished(), found.is_by_key));
    Ok(match best {
        Some(found) if !found.state.is_finished() => Matched::Unfinished(found),
        Some(found) if found.is_by_key => Matched::FinishedByKey,
        Some(_) => Matched::FinishedByFingerprint,
        None => Matched::Nothing,
    })
}
