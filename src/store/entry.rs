//! An inbox entry, as lists show it.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use super::receipts::Digest;
use crate::error::ConfigError;

/// One delivery in an inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Identifies the entry in its store. Numbers are never reused.
    pub number: i64,
    /// The [`Receipt::key`](super::Receipt::key) of the delivery.
    pub key: Digest,
    /// The delivery's id, event, repository and so on.
    pub summary: Summary,
    /// The delivery's state.
    pub state: State,
    /// The number of attempts since the delivery was last accepted, redelivered or replayed.
    pub attempts: u32,
    /// When the store first accepted the delivery.
    pub received_at: SystemTime,
    /// When a worker can next claim the delivery. It is `None` if the delivery is not pending, or
    /// if it waits for an earlier one with the same ordering key.
    pub due_at: Option<SystemTime>,
    /// The error of the last attempt. It is erased when the delivery completes.
    pub error: Option<String>,
}

impl Entry {
    /// Creates an entry with no attempts, no due time and no error. Set those fields afterwards.
    pub fn new(
        number: i64,
        key: Digest,
        summary: Summary,
        state: State,
        received_at: SystemTime,
    ) -> Self {
        Self {
            number,
            key,
            summary,
            state,
            attempts: 0,
            received_at,
            due_at: None,
            error: None,
        }
    }
}

/// The state of a delivery in an inbox.
///
/// ```text
/// received → processing → completed
///               ↓ ↑
///              failed → dead → discarded
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Waiting for its first attempt.
    Received,
    /// Claimed by a worker. The worker's lease may have expired.
    Processing,
    /// Waiting for a retry.
    Failed,
    /// Out of attempts, or failed permanently. It stays until it is replayed, redelivered or
    /// discarded.
    Dead,
    /// Handled successfully. It runs again only if an operator replays it.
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

    /// Returns the state's name in lower case, which [`str::parse`] accepts.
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

    /// Whether a redelivery is ignored in this state.
    pub(crate) fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Discarded)
    }

    /// Whether the delivery will run without an operator's help.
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
        let state = Self::ALL.into_iter().find(|state| state.name() == name);
        state.ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            ConfigError::new(format!("the states are {names}"))
        })
    }
}

/// The facts about a delivery that are kept after its payload is erased.
///
/// None of the strings contains a control character. To build one, start from
/// [`Summary::default`] and set its fields.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The id that the sender gave the delivery.
    pub id: String,
    /// The event's name.
    pub event: String,
    /// The event's action.
    pub action: Option<String>,
    /// The repository's full name.
    pub repository: Option<String>,
    /// The repository's id.
    pub repository_id: Option<u64>,
    /// The tenant's name.
    pub tenant: Option<String>,
    /// The label of the secret that signed the delivery.
    pub secret_label: String,
    /// The body's length in bytes, before compression.
    pub size: u64,
}

impl Summary {
    /// Whether the event is `name`, or starts with `name` and a dot.
    pub(super) fn is_event_under(&self, name: &str) -> bool {
        self.event
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}
