//! How a claim on a delivery ends.

use std::time::Duration;

use crate::store::{Next, Settlement, Ticket};

/// How long a delivery that this process cannot read waits for a process that can.
const UNREADABLE_DELAY: Duration = Duration::from_secs(10);

/// What becomes of a claimed delivery.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Ending {
    /// It was handled.
    Completed,
    /// The attempt failed, and another follows after `delay`.
    Failed { delay: Duration, error: String },
    /// The attempt failed, and none follows.
    Dead { error: String },
    /// The handler snoozed it. The attempt is given back.
    Snoozed { delay: Duration, cause: String },
    /// It failed for a reason unrelated to the delivery, such as a shutdown. The attempt is given
    /// back.
    Postponed { delay: Duration, error: String },
    /// Only a process with another key, or a newer version, can read it. The attempt is given back.
    Unreadable {
        key_id: Option<[u8; 8]>,
        error: String,
    },
    /// It cannot be run, so it becomes a dead letter without another attempt.
    Rejected { error: String },
    /// It goes back to the front of the queue, as if it had not been claimed.
    Released,
}

impl Ending {
    /// What the store is told.
    pub(super) fn to_settlement(&self, ticket: Ticket) -> Settlement {
        let (next, error) = match self {
            Self::Completed => (Next::Complete, None),
            Self::Failed { delay, error } => (Next::Retry(*delay), Some(error)),
            Self::Dead { error } => (Next::Dead, Some(error)),
            Self::Snoozed { delay, cause } => (Next::Postpone(*delay), Some(cause)),
            Self::Postponed { delay, error } if delay.is_zero() => (Next::Release, Some(error)),
            Self::Postponed { delay, error } => (Next::Postpone(*delay), Some(error)),
            Self::Unreadable { error, .. } => (Next::Postpone(UNREADABLE_DELAY), Some(error)),
            Self::Rejected { error } => (Next::Reject, Some(error)),
            Self::Released => (Next::Release, None),
        };
        Settlement {
            ticket,
            next,
            error: error.cloned(),
        }
    }
}

/// What an attempt shows about the destination, for the circuit breaker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    Down,
    Unknown,
}

/// The result of one attempt.
#[derive(Debug)]
pub(super) struct Report {
    pub(super) ticket: Ticket,
    pub(super) ending: Ending,
    pub(super) health: Health,
}
