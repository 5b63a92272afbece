//! What an operator sees of an inbox.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::receipts::Digest;
use crate::error::ConfigError;

/// Where a delivery stands.
///
/// ```text
/// received → processing → completed
///               ↓ ↑
///              failed → dead → discarded
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    /// Waiting for its first attempt.
    Received,
    /// Claimed by a worker, whose lease may have run out.
    Processing,
    /// Waiting for a retry.
    Failed,
    /// Out of attempts, or failed for good. It stays until an operator or a redelivery acts.
    Dead,
    /// Handled. It never runs again by itself.
    Completed,
    /// Given up by an operator. It never runs again.
    Discarded,
}

impl State {
    /// Every state, in the order of a delivery's life.
    pub const ALL: [Self; 6] = [
        Self::Received,
        Self::Processing,
        Self::Failed,
        Self::Dead,
        Self::Completed,
        Self::Discarded,
    ];

    /// The lower-case name, which is also what parses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Received => "received",
            Self::Processing => "processing",
            Self::Failed => "failed",
            Self::Dead => "dead",
            Self::Completed => "completed",
            Self::Discarded => "discarded",
        }
    }

    /// Whether it suppresses redeliveries.
    pub(crate) fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Discarded)
    }

    /// Whether it will run without an operator.
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::Received | Self::Processing | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for State {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let unknown = || {
            ConfigError::new(format!(
                "the states are {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        };
        Self::ALL
            .into_iter()
            .find(|state| state.name() == name)
            .ok_or_else(unknown)
    }
}

/// What is kept of a delivery after its payload is erased. No text in it holds a control character.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// The sender's id.
    pub id: String,
    /// The event.
    pub event: String,
    /// The action.
    pub action: Option<String>,
    /// The repository's full name.
    pub repository: Option<String>,
    /// The repository's id.
    pub repository_id: Option<u64>,
    /// The tenant's name.
    pub tenant: Option<String>,
    /// The label of the secret that matched.
    pub secret_label: String,
    /// The body's length before compression.
    pub size: u64,
}

/// One delivery in an inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Unique in the store, and never reused.
    pub number: i64,
    /// The receipt's key.
    pub key: Digest,
    /// Which delivery it is.
    pub summary: Summary,
    /// Where it stands.
    pub state: State,
    /// Attempts since it was accepted, redelivered or replayed.
    pub attempts: u32,
    /// When the store first took it.
    pub received_at: SystemTime,
    /// When it may next be claimed; `None` when it is behind its ordering key or not pending.
    pub due_at: Option<SystemTime>,
    /// The last attempt's error, which is erased on completion.
    pub error: Option<String>,
}

/// Which entries to list, oldest first. Every field that is set must match.
///
/// ```
/// use tower_webhook::store::{Filter, State};
///
/// let dead_pushes = Filter::new().state(State::Dead).event("push").limit(20);
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use]
pub struct Filter {
    /// See [`state`](Self::state()).
    pub state: Option<State>,
    /// See [`event`](Self::event()).
    pub event: Option<String>,
    /// See [`repository`](Self::repository()).
    pub repository: Option<String>,
    /// See [`secret_label`](Self::secret_label()).
    pub secret_label: Option<String>,
    /// See [`ids`](Self::ids()).
    pub ids: Option<Vec<String>>,
    /// Only entries whose `(received_at, number)` is greater.
    pub after: Option<(SystemTime, i64)>,
    /// See [`until`](Self::until()).
    pub until: Option<SystemTime>,
    /// See [`limit`](Self::limit()).
    pub limit: u32,
}

impl Filter {
    /// The first 100 entries.
    pub fn new() -> Self {
        Self {
            state: None,
            event: None,
            repository: None,
            secret_label: None,
            ids: None,
            after: None,
            until: None,
            limit: 100,
        }
    }

    /// In this state.
    pub fn state(self, state: State) -> Self {
        Self {
            state: Some(state),
            ..self
        }
    }

    /// Of this `event` or `event.action`.
    pub fn event(self, pattern: impl Into<String>) -> Self {
        Self {
            event: Some(pattern.into()),
            ..self
        }
    }

    /// From this repository: its full name in any case, or its id in decimal.
    pub fn repository(self, repository: impl ToString) -> Self {
        Self {
            repository: Some(repository.to_string()),
            ..self
        }
    }

    /// Signed with the secret of this label.
    pub fn secret_label(self, label: impl Into<String>) -> Self {
        Self {
            secret_label: Some(label.into()),
            ..self
        }
    }

    /// With one of these delivery ids.
    pub fn ids(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            ids: Some(ids.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Received at or after this time.
    pub fn since(self, time: SystemTime) -> Self {
        Self {
            after: self.after.max(Some((time, 0))),
            ..self
        }
    }

    /// Received before this time.
    pub fn until(self, time: SystemTime) -> Self {
        Self {
            until: Some(time),
            ..self
        }
    }

    /// The next page: what follows `entry`, the last of the page before.
    pub fn after(self, entry: &Entry) -> Self {
        Self {
            after: self.after.max(Some((entry.received_at, entry.number))),
            ..self
        }
    }

    /// At most this many.
    pub fn limit(self, entries: u32) -> Self {
        Self {
            limit: entries,
            ..self
        }
    }

    pub(super) fn repository_id(&self) -> Option<u64> {
        self.repository.as_ref()?.parse().ok()
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self::new()
    }
}

/// How many entries stand in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    counts: [u64; State::ALL.len()],
    pending_bytes: u64,
    oldest_pending: Option<Duration>,
}

impl Stats {
    /// The entries in this state.
    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    /// The entries that are received, processing or failed.
    pub fn pending(&self) -> u64 {
        State::ALL
            .into_iter()
            .filter(|state| state.is_pending())
            .map(|state| self.count(state))
            .sum()
    }

    /// The size of the pending entries' bodies.
    pub fn pending_bytes(&self) -> u64 {
        self.pending_bytes
    }

    /// How long ago the oldest pending entry was accepted, or last came back from the dead.
    pub fn oldest_pending(&self) -> Option<Duration> {
        self.oldest_pending
    }

    /// For stores: counts a group of entries in one state, with their total size and greatest age.
    pub fn add(&mut self, state: State, entries: u64, bytes: u64, oldest: Duration) {
        self.counts[state as usize] += entries;
        if state.is_pending() && entries > 0 {
            self.pending_bytes += bytes;
            self.oldest_pending = self.oldest_pending.max(Some(oldest));
        }
    }
}
