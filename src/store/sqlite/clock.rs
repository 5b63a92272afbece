//! Limits the harm that a jump of the system's clock can do.
//!
//! A jump ahead would make every receipt look expired. So automatic pruning goes by a trusted time,
//! which follows the clock in small steps but believes a large one only once it has lasted.
//! It would also end every lease, so a connection that sees the jump extends them.
//!
//! After a jump back, some jobs are due in what is then the far future, and are moved back.

use std::time::{Duration, Instant, SystemTime};

use rusqlite::named_params;

use super::error::Result;
use super::queue;
use super::transaction::Transaction;
use crate::store::sql::{epoch_micros, micros};

const MINUTE: i64 = 60_000_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The trusted time follows steps up to this size.
const MAX_STEP: i64 = HOUR;

/// How far the trusted time may lag before it is written again.
const WRITE_INTERVAL: i64 = MINUTE;

/// A larger step is believed once it has lasted this long.
const BELIEVE_AFTER: i64 = DAY;

/// If a suspicion seems older than this, the clock has jumped again.
const MAX_SUSPICION: i64 = 7 * DAY;

/// A time that is only this far in the future is left alone.
const TOLERANCE: i64 = 5_000_000;

/// Leases and retries are rarely this long, so it is cheap to check all of those that are.
pub(super) const FAR_AHEAD: Duration = Duration::from_secs(2 * 3600);

/// The system's clock and the monotonic clock at one moment.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    system: i64,
    monotonic: Instant,
}

impl Reading {
    pub(super) fn now() -> Self {
        Self {
            system: epoch_micros(SystemTime::now()),
            monotonic: Instant::now(),
        }
    }
}

/// If the clock jumped ahead between two readings, gives that time back to the running leases.
///
/// Otherwise their deliveries would start again while their handlers are still running.
pub(super) fn extend_leases(tx: &Transaction<'_>, before: Reading, after: Reading) -> Result<()> {
    let expected = before.system + micros(after.monotonic - before.monotonic);
    let jump = after.system - expected;
    if jump <= TOLERANCE {
        return Ok(());
    }
    // Every process sees the jump. The conditions leave out the leases that another has extended.
    let params = named_params! { ":expected": expected, ":jump": jump };
    tx.execute(
        "UPDATE webhook_jobs SET due_at = due_at + :jump, scheduled_at = :expected + :jump
         WHERE token IS NOT NULL AND scheduled_at <= :expected AND due_at > :expected",
        params,
    )?;
    tx.execute(
        "UPDATE webhook_receipts
         SET lease_ends = lease_ends + :jump, expires_at = expires_at + :jump
         WHERE state = 'processing' AND lease_ends BETWEEN :expected AND :expected + :jump",
        params,
    )?;
    Ok(())
}

/// Returns the time to prune by, which is never later than the system's.
pub(super) fn trusted_now(tx: &Transaction<'_>) -> Result<i64> {
    let stored = Clock::read(tx)?;
    let clock = stored.observe(tx.now);
    if clock != stored {
        tx.execute(
            "UPDATE webhook_clock SET trusted_at = :trusted_at, suspect_since = :suspect_since",
            named_params! {
                ":trusted_at": clock.trusted_at,
                ":suspect_since": clock.suspect_since,
            },
        )?;
    }
    Ok(match clock.suspect_since {
        Some(_) => clock.trusted_at.min(tx.now),
        None => tx.now,
    })
}

/// Moves back the times that were written while the clock was ahead, in up to `limit` rows of each
/// table. Returns whether there may be more.
pub(super) fn repair(tx: &Transaction<'_>, receiver: &str, limit: u32) -> Result<bool> {
    let Some(subscriber) = queue::subscriber(tx, receiver)? else {
        return Ok(false);
    };
    // It may be the present time that is wrong, so the history never moves before the trusted time.
    let latest = Clock::read(tx)?.trusted_at.max(tx.now);
    let repaired = [
        repair_history(tx, receiver, latest, limit)?,
        repair_outcomes(tx, subscriber, latest, limit)?,
        repair_jobs(tx, subscriber, limit)?,
    ];
    Ok(repaired.contains(&(limit as usize)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Clock {
    trusted_at: i64,
    /// When the system's clock was first seen to be far from `trusted_at`, by that clock.
    suspect_since: Option<i64>,
}

impl Clock {
    fn read(tx: &Transaction<'_>) -> Result<Self> {
        tx.query_row(
            "SELECT trusted_at, suspect_since FROM webhook_clock",
            [],
            |row| {
                Ok(Self {
                    trusted_at: row.get("trusted_at")?,
                    suspect_since: row.get("suspect_since")?,
                })
            },
        )
    }

    fn trusting(time: i64) -> Self {
        Self {
            trusted_at: time,
            suspect_since: None,
        }
    }

    /// Returns the state after the system's clock has said `now`.
    fn observe(self, now: i64) -> Self {
        let step = now - self.trusted_at;
        if (0..WRITE_INTERVAL).contains(&step) {
            return Self::trusting(self.trusted_at);
        }
        if step.abs() <= MAX_STEP {
            return Self::trusting(now);
        }
        match self.suspect_since.map(|since| now - since) {
            Some(0..BELIEVE_AFTER) => self,
            Some(BELIEVE_AFTER..MAX_SUSPICION) => Self::trusting(now),
            _ => Self {
                suspect_since: Some(now),
                ..self
            },
        }
    }
}

fn repair_history(tx: &Transaction<'_>, receiver: &str, latest: i64, limit: u32) -> Result<usize> {
    let numbers = tx.query_up_to(
        limit,
        "SELECT number FROM webhook_history WHERE receiver = :receiver AND received_at > :after
         ORDER BY received_at",
        named_params! { ":receiver": receiver, ":after": latest + TOLERANCE },
        |row| row.get(0),
    )?;
    for &number in &numbers {
        let params = named_params! { ":number": number, ":latest": latest };
        tx.execute(
            "UPDATE webhook_history SET received_at = :latest WHERE number = :number",
            params,
        )?;
        tx.execute(
            "UPDATE webhook_jobs SET received_at = :latest WHERE number = :number",
            params,
        )?;
        move_job_back(tx, number)?;
    }
    Ok(numbers.len())
}

fn repair_outcomes(
    tx: &Transaction<'_>,
    subscriber: i64,
    latest: i64,
    limit: u32,
) -> Result<usize> {
    tx.execute(
        "UPDATE webhook_outcomes SET finished_at = :latest
         WHERE (number, subscriber) IN (
             SELECT number, subscriber FROM webhook_outcomes INDEXED BY webhook_outcomes_time
             WHERE subscriber = :subscriber AND finished_at > :after
             LIMIT :limit
         )",
        named_params! {
            ":subscriber": subscriber,
            ":latest": latest,
            ":after": latest + TOLERANCE,
            ":limit": limit,
        },
    )
}

fn repair_jobs(tx: &Transaction<'_>, subscriber: i64, limit: u32) -> Result<usize> {
    let numbers = tx.query_up_to(
        limit,
        "SELECT number FROM webhook_jobs INDEXED BY webhook_jobs_due
         WHERE subscriber = :subscriber AND due_at > :now + :far_ahead AND scheduled_at > :now
         ORDER BY due_at",
        named_params! {
            ":subscriber": subscriber,
            ":now": tx.now,
            ":far_ahead": micros(FAR_AHEAD),
        },
        |row| row.get(0),
    )?;
    for &number in &numbers {
        move_job_back(tx, number)?;
    }
    Ok(numbers.len())
}

/// If a job was scheduled in the future, starts its lease or its delay again from the present.
fn move_job_back(tx: &Transaction<'_>, number: i64) -> Result<()> {
    tx.execute(
        "UPDATE webhook_jobs
         SET due_at = min(due_at, :now + max(due_at - scheduled_at, 0)),
             scheduled_at = :now, queued_at = min(queued_at, :now)
         WHERE number = :number AND scheduled_at > :now",
        named_params! { ":number": number, ":now": tx.now },
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::super::files::Paths;
    use super::super::schema;
    use super::*;

    const START: i64 = 20_000 * DAY;
    const YEAR: i64 = 365 * DAY;

    /// Returns the trusted time after the clock has said these times. All count from `START`.
    fn trusted_after(times: &[i64]) -> i64 {
        let mut clock = Clock::trusting(START);
        for time in times {
            clock = clock.observe(START + time);
        }
        clock.trusted_at - START
    }

    #[test]
    fn small_steps_are_followed_but_written_only_once_a_minute() {
        assert_eq!(trusted_after(&[MINUTE - 1]), 0);
        assert_eq!(trusted_after(&[HOUR, 2 * HOUR]), 2 * HOUR);
        assert_eq!(trusted_after(&[-MINUTE]), -MINUTE);
    }

    #[test]
    fn a_jump_is_believed_once_it_has_lasted_a_day() {
        for jump in [YEAR, -YEAR] {
            assert_eq!(trusted_after(&[jump, jump + DAY - 1]), 0);
            assert_eq!(trusted_after(&[jump, jump + DAY]), jump + DAY);
        }
    }

    #[test]
    fn a_jump_ahead_extends_the_running_leases_once() {
        let mut connection = Connection::open_in_memory().unwrap();
        schema::upgrade(&mut connection).unwrap();
        let leases = "
            INSERT INTO webhook_jobs (
                number, subscriber, key, event, size, received_at, token, queued_at, scheduled_at,
                due_at
            )
            VALUES (1, 1, x'', '', 0, 0, 7, 0, 0, 90), (2, 1, x'', '', 0, 0, 7, 0, 0, 130);
            INSERT INTO webhook_receipts (key, state, attempts, lease_ends, expires_at)
            VALUES (x'01', 'processing', 1, 90, 0), (x'02', 'processing', 1, 130, 0)";
        connection.execute_batch(leases).unwrap();
        let paths = Paths::of(&std::env::temp_dir()).unwrap();
        let tx = Transaction::new(&connection, &paths);

        let monotonic = Instant::now();
        let at = |system| Reading { system, monotonic };
        for _process in 0..2 {
            extend_leases(&tx, at(100), at(100 + YEAR)).unwrap();
        }
        for query in [
            "SELECT due_at FROM webhook_jobs ORDER BY number",
            "SELECT lease_ends FROM webhook_receipts ORDER BY number",
        ] {
            let ends: Vec<i64> = tx.query_all(query, [], |row| row.get(0)).unwrap();
            assert_eq!(ends, [90, 130 + YEAR]);
        }
    }

    #[test]
    fn a_return_or_a_second_jump_starts_the_day_again() {
        assert_eq!(trusted_after(&[YEAR, 1, YEAR + DAY]), 0);
        assert_eq!(trusted_after(&[2 * HOUR, YEAR]), 0);
    }
}
