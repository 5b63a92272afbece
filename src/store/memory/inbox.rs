use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::Clock;
use crate::store::{
    Admission, Digest, Entry, Filter, InboxStore, Job, JobRequest, NewEntry, Next, Settlement,
    State, Stats, StoreError, Ticket, Topic,
};

/// An inbox for tests. It is not durable, a claim scans its backlog, and it follows tokio's clock, which a test can pause.
#[derive(Clone)]
pub struct MemoryInbox {
    rows: Arc<Mutex<Rows>>,
    wakeups: watch::Sender<()>,
    clock: Clock,
    started: SystemTime,
}

#[derive(Default)]
struct Rows {
    by_number: BTreeMap<i64, Row>,
    by_digest: HashMap<Digest, i64>,
    /// The numbers of the pending rows, in the order in which they joined their lines.
    pending: Vec<i64>,
    last_number: i64,
    last_token: i64,
}

struct Row {
    new: NewEntry,
    has_payload: bool,
    state: State,
    attempts: u32,
    crashes: u32,
    token: Option<i64>,
    error: Option<String>,
    received: Duration,
    queued: Duration,
    /// When it is due, when its lease ends, or when it finished.
    time: Duration,
}

impl MemoryInbox {
    /// An empty inbox.
    pub fn new() -> Self {
        Self {
            rows: Arc::default(),
            wakeups: watch::Sender::new(()),
            clock: Clock::start(),
            started: SystemTime::now(),
        }
    }

    fn lock(&self) -> (MutexGuard<'_, Rows>, Duration) {
        (
            self.rows.lock().unwrap_or_else(PoisonError::into_inner),
            self.clock.now(),
        )
    }
}

impl Rows {
    fn held(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.by_number
            .get_mut(&ticket.entry)
            .filter(|row| row.token == Some(ticket.token))
    }

    fn restart(&mut self, number: i64, now: Duration) {
        let Some(row) = self.by_number.get_mut(&number) else {
            return;
        };
        if !row.state.is_pending() {
            self.pending.push(number);
            row.queued = now;
        }
        (row.state, row.attempts, row.crashes, row.error, row.time) =
            (State::Received, 0, 0, None, now);
    }

    fn forget_unpending(&mut self) {
        self.pending
            .retain(|number| self.by_number[number].state.is_pending());
    }

    /// The pending rows that are first in their line, or in none.
    fn unblocked(&self) -> impl Iterator<Item = (i64, &Row)> {
        let mut lines = HashSet::new();
        let rows = self
            .pending
            .iter()
            .map(|&number| (number, &self.by_number[&number]));
        rows.filter(move |(_, row)| row.new.line.is_none_or(|line| lines.insert(line)))
    }
}

impl Row {
    fn finish(&mut self, state: State, keep_payload: bool, now: Duration) {
        (self.state, self.error, self.time, self.has_payload) = (state, None, now, keep_payload);
        if !keep_payload {
            self.new.payload = Bytes::new();
        }
    }

    fn is_about(&self, topic: &Topic) -> bool {
        self.new.summary.event == topic.event
            && (topic.action.is_none() || self.new.summary.action == topic.action)
    }
}

#[async_trait]
impl InboxStore for MemoryInbox {
    async fn accept(&self, new: NewEntry) -> Result<Admission, StoreError> {
        let (mut rows, now) = self.lock();
        let digests = [Some(new.receipt.key), new.receipt.fingerprint];
        let matches = digests.map(|digest| rows.by_digest.get(&digest?).copied());
        match matches
            .map(|number| number.is_some_and(|number| rows.by_number[&number].state.is_finished()))
        {
            [true, _] => return Ok(Admission::Duplicate),
            [_, true] => return Ok(Admission::Replay),
            _ => self.wakeups.send_replace(()),
        }
        if let Some(number) = matches[0].or(matches[1]) {
            match rows.by_number.get_mut(&number) {
                Some(row) if row.state == State::Processing && row.time <= now => {
                    (row.attempts, row.crashes) = (0, 0)
                }
                Some(row) if matches!(row.state, State::Failed | State::Dead) => {
                    rows.restart(number, now)
                }
                _ => {}
            }
            return Ok(Admission::Known);
        }
        if !new.has_room {
            return Ok(Admission::Full);
        }
        rows.last_number += 1;
        let (number, state) = (rows.last_number, State::Received);
        let row = Row {
            new,
            has_payload: true,
            state,
            attempts: 0,
            crashes: 0,
            token: None,
            error: None,
            received: now,
            queued: now,
            time: now,
        };
        rows.by_digest
            .extend(digests.into_iter().flatten().map(|digest| (digest, number)));
        rows.by_number.insert(number, row);
        rows.pending.push(number);
        Ok(Admission::Stored)
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let (mut guard, now) = self.lock();
        let rows = &mut *guard;
        let is_wanted = |row: &Row| {
            request
                .topics
                .as_ref()
                .is_none_or(|topics| topics.iter().any(|topic| row.is_about(topic)))
        };
        let due = rows.unblocked().filter(|(_, row)| {
            row.new.receiver == request.receiver && row.time <= now && is_wanted(row)
        });
        let due: BTreeSet<_> = due.map(|(number, row)| (row.time, number)).collect();

        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for (_, entry) in due.into_iter().take(request.limit as usize) {
            let Some(row) = rows
                .by_number
                .get_mut(&entry)
                .filter(|_| bytes < request.bytes)
            else {
                break;
            };
            rows.last_token += 1;
            row.attempts += 1;
            row.crashes += u32::from(row.state == State::Processing);
            (row.state, row.token, row.time) = (
                State::Processing,
                Some(rows.last_token),
                now.saturating_add(request.lease),
            );
            let (ticket, key, size) = (
                Ticket {
                    entry,
                    token: rows.last_token,
                },
                row.new.receipt.key,
                row.new.summary.size,
            );
            jobs.push(Job {
                ticket,
                key,
                attempt: row.attempts,
                crashes: row.crashes,
                is_completed: false,
                size,
                payload: row.new.payload.clone(),
            });
            bytes += size;
        }
        Ok(jobs)
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        let (mut rows, now) = self.lock();
        Ok(tickets
            .iter()
            .map(|&ticket| {
                rows.held(ticket)
                    .map(|row| row.time = now.saturating_add(lease))
                    .is_some()
            })
            .collect())
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError> {
        let (mut rows, now) = self.lock();
        let settle = |settlement: &Settlement| {
            let row = rows.held(settlement.ticket)?;
            row.token = None;
            row.error = settlement.error.clone().or(row.error.take());
            (row.attempts, row.crashes) = if settlement.counts {
                (row.attempts, 0)
            } else {
                (row.attempts.saturating_sub(1), row.crashes)
            };
            match settlement.next {
                Next::Complete => row.finish(State::Completed, keep_payloads, now),
                Next::Dead => row.state = State::Dead,
                Next::Retry(delay) => {
                    row.state = if row.attempts == 0 && !settlement.counts {
                        State::Received
                    } else {
                        State::Failed
                    };
                    row.time = if delay.is_zero() && !settlement.counts {
                        row.queued
                    } else {
                        now.saturating_add(delay)
                    };
                }
            }
            Some(row.state)
        };
        let states = settlements.iter().map(settle).collect();
        rows.forget_unpending();
        Ok(states)
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        let names: BTreeSet<_> = self
            .lock()
            .0
            .by_number
            .values()
            .map(|row| row.new.receiver.clone())
            .collect();
        Ok(names.into_iter().collect())
    }

    async fn stats(&self, receiver: &str, _with_finished: bool) -> Result<Stats, StoreError> {
        let ((rows, now), mut stats) = (self.lock(), Stats::default());
        for row in rows
            .by_number
            .values()
            .filter(|row| row.new.receiver == receiver)
        {
            stats.add(
                row.state,
                1,
                row.new.summary.size,
                now.saturating_sub(row.queued),
            );
        }
        Ok(stats)
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let (rows, _) = self.lock();
        let unblocked: HashSet<_> = rows.unblocked().map(|(number, _)| number).collect();
        let entries = rows
            .by_number
            .iter()
            .filter(|(_, row)| row.new.receiver == receiver)
            .map(|(&number, row)| Entry {
                number,
                key: row.new.receipt.key,
                summary: row.new.summary.clone(),
                state: row.state,
                attempts: row.attempts,
                received_at: self.started + row.received,
                due_at: self
                    .started
                    .checked_add(row.time)
                    .filter(|_| unblocked.contains(&number)),
                error: row.error.clone(),
            });
        Ok(entries
            .filter(|entry| matches(filter, entry))
            .take(filter.limit as usize)
            .collect())
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        Ok(self.lock().0.by_digest.contains_key(&key))
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        Ok(self
            .lock()
            .0
            .by_number
            .get(&entry)
            .filter(|row| row.has_payload)
            .map(|row| row.new.payload.clone()))
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        let ((mut rows, now), mut replayed) = (self.lock(), 0);
        for &number in entries {
            if rows.by_number.get(&number).is_some_and(|row| {
                row.has_payload && !matches!(row.state, State::Received | State::Processing)
            }) {
                rows.restart(number, now);
                replayed += 1;
            }
        }
        self.wakeups.send_replace(());
        Ok(replayed)
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        let ((mut rows, now), mut discarded) = (self.lock(), 0);
        for number in entries {
            if let Some(row) = rows
                .by_number
                .get_mut(number)
                .filter(|row| !row.state.is_finished() && row.state != State::Processing)
            {
                row.finish(State::Discarded, false, now);
                discarded += 1;
            }
        }
        rows.forget_unpending();
        Ok(discarded)
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let ((mut guard, now), mut pruned) = (self.lock(), 0);
        let Rows {
            by_number,
            by_digest,
            ..
        } = &mut *guard;
        by_number.retain(|_, row| {
            let goes = pruned < limit
                && row.new.receiver == receiver
                && row.state.is_finished()
                && now.saturating_sub(row.time) >= age;
            pruned += u32::from(goes);
            !goes
        });
        by_digest.retain(|_, number| by_number.contains_key(number));
        Ok(pruned.into())
    }
}

fn matches(filter: &Filter, entry: &Entry) -> bool {
    let summary = &entry.summary;
    let is_event = |pattern: &String| {
        *pattern == summary.event
            || summary
                .action
                .as_ref()
                .is_some_and(|action| *pattern == format!("{}.{action}", summary.event))
    };
    let is_repository = |wanted: &String| {
        summary
            .repository
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case(wanted))
            || summary
                .repository_id
                .is_some_and(|id| filter.repository_id() == Some(id))
    };
    filter.state.is_none_or(|state| state == entry.state)
        && filter.event.as_ref().is_none_or(is_event)
        && filter.repository.as_ref().is_none_or(is_repository)
        && filter
            .secret_label
            .as_ref()
            .is_none_or(|label| *label == summary.secret_label)
        && filter
            .ids
            .as_ref()
            .is_none_or(|ids| ids.contains(&summary.id))
        && filter
            .after
            .is_none_or(|after| (entry.received_at, entry.number) > after)
        && filter.until.is_none_or(|until| entry.received_at < until)
}

impl Default for MemoryInbox {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryInbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryInbox").finish_non_exhaustive()
    }
}
