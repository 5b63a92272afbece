//! Random sequences of deliver, redeliver, claim, expire, complete, fail, replay, discard and prune, beside a model.

use std::time::Duration;

use fastrand::Rng;

use super::{HOUR, Receiver};
use crate::store::{
    Admission, Entry, Filter, NewEntry, Next, Settlement, State, StoreError, Ticket,
};

/// Rows stand in the order in which they joined their lines.
#[derive(Default)]
struct Model(Vec<Row>);

struct Row {
    new: NewEntry,
    state: State,
    attempts: u32,
    crashes: u32,
    ticket: Option<Ticket>,
    /// Its wait or its lease is over.
    is_due: bool,
    has_payload: bool,
    error: Option<String>,
}

pub(super) async fn agrees(at: Receiver<'_>, seed: u64) -> Result<(), StoreError> {
    let (mut rng, mut model, mut tickets) = (Rng::with_seed(seed), Model::default(), Vec::new());
    let mut listed: Vec<Entry> = Vec::new();
    for step in 0..80 {
        let here = format!("seed {seed}, step {step}");
        let wait = if rng.bool() { HOUR } else { Duration::ZERO };
        let ticket = rng.choice(tickets.iter().rev().take(5)).copied();
        match (rng.u8(..20), ticket, rng.choice(&listed)) {
            (0..=4, ..) => {
                let entry = at.entry(
                    rng.u8(..10),
                    rng.bool().then(|| rng.u8(..6)),
                    rng.bool().then(|| rng.u8(..2)),
                );
                let entry = NewEntry {
                    has_room: rng.u8(..10) > 0,
                    ..entry
                };
                assert_eq!(
                    at.store.holds(entry.receipt.key).await?,
                    model
                        .0
                        .iter()
                        .any(|row| row.new.receipt.key == entry.receipt.key),
                    "{here}"
                );
                assert_eq!(
                    at.store.accept(entry.clone()).await?,
                    model.accept(entry),
                    "{here}"
                );
            }
            (5..=10, Some(ticket), _) => {
                let next = [
                    Next::Complete,
                    Next::Dead,
                    Next::Retry(wait),
                    Next::Retry(wait),
                ][rng.usize(..4)];
                let settlement = Settlement {
                    ticket,
                    next,
                    error: rng.bool().then(|| here.clone()),
                    counts: next == Next::Complete || rng.u8(..4) > 0,
                };
                let keeps = rng.bool();
                assert_eq!(
                    at.store
                        .settle(std::slice::from_ref(&settlement), keeps)
                        .await?,
                    [model.settle(settlement, keeps)],
                    "{here}"
                );
            }
            (11, Some(ticket), _) => {
                let is_good = model
                    .held(ticket)
                    .map(|row| row.is_due = wait.is_zero())
                    .is_some();
                assert_eq!(at.store.renew(&[ticket], wait).await?, [is_good], "{here}");
            }
            (12, _, Some(entry)) => {
                assert_eq!(
                    at.store.replay(&[entry.number]).await?,
                    u64::from(model.replay(model.index(entry))),
                    "{here}"
                )
            }
            (13, _, Some(entry)) => {
                assert_eq!(
                    at.store.discard(&[entry.number]).await?,
                    u64::from(model.discard(model.index(entry))),
                    "{here}"
                )
            }
            (14, ..) => {
                let before = model.0.len();
                model
                    .0
                    .retain(|row| !(row.state.is_finished() && wait.is_zero()));
                assert_eq!(
                    at.store.prune(&at.name, wait, 100).await?,
                    (before - model.0.len()) as u64,
                    "{here}"
                );
            }
            _ => {
                let (limit, mut claimable) = (rng.u32(1..4), model.claimable());
                let jobs = at.claim(limit, wait).await?;
                assert_eq!(jobs.len(), claimable.len().min(limit as usize), "{here}");
                for job in jobs {
                    let found = claimable
                        .iter()
                        .position(|&index| model.0[index].new.receipt.key == job.key);
                    let row = &mut model.0[claimable
                        .remove(found.unwrap_or_else(|| {
                            panic!("{here}: claimed {job:?}, which is not due")
                        }))];
                    (row.attempts, row.crashes) = (
                        row.attempts + 1,
                        row.crashes + u32::from(row.state == State::Processing),
                    );
                    (row.state, row.ticket, row.is_due) =
                        (State::Processing, Some(job.ticket), wait.is_zero());
                    assert_eq!(
                        (job.attempt, job.crashes, &job.payload, job.size),
                        (row.attempts, row.crashes, &row.new.payload, 100),
                        "{here}"
                    );
                    assert!(
                        !tickets.contains(&job.ticket),
                        "{here}: a token was used twice"
                    );
                    tickets.push(job.ticket);
                }
            }
        }
        listed = compare(&at, &model, step % 16 == 15, &here).await?;
    }
    Ok(())
}

async fn compare(
    at: &Receiver<'_>,
    model: &Model,
    is_thorough: bool,
    here: &str,
) -> Result<Vec<Entry>, StoreError> {
    let listed = at.store.list(&at.name, &Filter::new()).await?;
    assert_eq!(listed.len(), model.0.len(), "{here}");
    for entry in &listed {
        let row = &model.0[model.index(entry)];
        assert_eq!(
            (entry.state, entry.attempts, &entry.error),
            (row.state, row.attempts, &row.error),
            "{here}"
        );
        if is_thorough {
            assert_eq!(
                at.store.payload(entry.number).await?,
                row.has_payload.then(|| row.new.payload.clone()),
                "{here}"
            );
        }
    }
    if is_thorough {
        let stats = at.store.stats(&at.name, true).await?;
        assert_eq!(
            (stats.pending_bytes(), stats.oldest_pending().is_some()),
            (stats.pending() * 100, stats.pending() > 0),
            "{here}"
        );
        for state in State::ALL {
            let expected: Vec<_> = listed
                .iter()
                .filter(|entry| entry.state == state)
                .cloned()
                .collect();
            assert_eq!(stats.count(state), expected.len() as u64, "{here}: {state}");
            assert_eq!(
                at.store.list(&at.name, &Filter::new().state(state)).await?,
                expected,
                "{here}: {state}"
            );
        }
    }
    Ok(listed)
}

impl Model {
    fn index(&self, entry: &Entry) -> usize {
        self.0
            .iter()
            .position(|row| row.new.receipt.key == entry.key)
            .expect("the store lists an entry that it should not hold")
    }

    fn held(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.0.iter_mut().find(|row| row.ticket == Some(ticket))
    }

    fn claimable(&self) -> Vec<usize> {
        let blocks = |earlier: &Row, row: &Row| {
            earlier.state.is_pending()
                && earlier.new.line.is_some()
                && earlier.new.line == row.new.line
        };
        let is_claimable = |index: usize, row: &Row| {
            row.state.is_pending()
                && row.is_due
                && !self.0[..index].iter().any(|earlier| blocks(earlier, row))
        };
        (0..self.0.len())
            .filter(|&index| is_claimable(index, &self.0[index]))
            .collect()
    }

    fn accept(&mut self, new: NewEntry) -> Admission {
        let by_key = self
            .0
            .iter()
            .position(|row| row.new.receipt.key == new.receipt.key);
        let by_bytes = self.0.iter().position(|row| {
            new.receipt.fingerprint.is_some()
                && row.new.receipt.fingerprint == new.receipt.fingerprint
        });
        let is_finished =
            |found: Option<usize>| found.is_some_and(|index| self.0[index].state.is_finished());
        match by_key.or(by_bytes) {
            _ if is_finished(by_key) => Admission::Duplicate,
            _ if is_finished(by_bytes) => Admission::Replay,
            Some(index) => {
                let row = &mut self.0[index];
                if row.state == State::Processing && row.is_due {
                    (row.attempts, row.crashes) = (0, 0);
                }
                self.replay(index);
                Admission::Known
            }
            None if !new.has_room => Admission::Full,
            None => {
                self.0.push(Row {
                    new,
                    state: State::Received,
                    attempts: 0,
                    crashes: 0,
                    ticket: None,
                    is_due: true,
                    has_payload: true,
                    error: None,
                });
                Admission::Stored
            }
        }
    }

    fn settle(
        &mut self,
        Settlement {
            ticket,
            next,
            error,
            counts,
        }: Settlement,
        keeps_payload: bool,
    ) -> Option<State> {
        let row = self.held(ticket)?;
        (row.ticket, row.error) = (None, error.or(row.error.take()));
        (row.attempts, row.crashes) = if counts {
            (row.attempts, 0)
        } else {
            (row.attempts.saturating_sub(1), row.crashes)
        };
        match next {
            Next::Complete => {
                (row.state, row.has_payload, row.error) = (State::Completed, keeps_payload, None)
            }
            Next::Dead => row.state = State::Dead,
            Next::Retry(wait) => {
                (row.state, row.is_due) = (
                    if row.attempts == 0 && !counts {
                        State::Received
                    } else {
                        State::Failed
                    },
                    wait.is_zero(),
                )
            }
        }
        Some(row.state)
    }

    fn replay(&mut self, index: usize) -> bool {
        let row = &mut self.0[index];
        if !row.has_payload || matches!(row.state, State::Received | State::Processing) {
            return false;
        }
        let had_left_its_line = row.state != State::Failed;
        (row.state, row.attempts, row.crashes, row.is_due, row.error) =
            (State::Received, 0, 0, true, None);
        if had_left_its_line {
            self.0[index..].rotate_left(1);
        }
        true
    }

    fn discard(&mut self, index: usize) -> bool {
        let row = &mut self.0[index];
        let can_be = matches!(row.state, State::Received | State::Failed | State::Dead);
        if can_be {
            (row.state, row.has_payload, row.error) = (State::Discarded, false, None);
        }
        can_be
    }
}
