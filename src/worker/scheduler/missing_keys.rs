//! The encryption keys that a worker has needed and does not have.

use std::time::Duration;

use tokio::time::Instant;

/// After this long the worker tries such entries again. That repeats the error in the log for as
/// long as they wait.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct MissingKeys {
    /// Each key's id, and when to forget it.
    keys: Vec<([u8; 8], Instant)>,
}

impl MissingKeys {
    pub(super) fn insert(&mut self, key_id: [u8; 8], now: Instant) {
        if self.keys.iter().all(|(known, _)| *known != key_id) {
            self.keys.push((key_id, now + FORGET_AFTER));
        }
    }

    pub(super) fn current(&mut self, now: Instant) -> Vec<[u8; 8]> {
        self.keys.retain(|(_, forget_at)| now < *forget_at);
        self.keys.iter().map(|(key_id, _)| *key_id).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}
