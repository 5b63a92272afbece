//! Keeps the number of metric series bounded, whatever requests say.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

use crate::delivery::Delivery;

/// The event header is unsigned, so a name that the sender is not known to use takes no place.
pub(super) fn event_label(delivery: &Delivery) -> &'static str {
    static EVENTS: Labels = Labels::new(256);
    EVENTS.get(delivery.event(), |event| {
        delivery.provider().scheme().knows(event)
    })
}

pub(super) fn secret_label(delivery: &Delivery) -> &'static str {
    static SECRETS: Labels = Labels::new(64);
    SECRETS.get(delivery.secret_label(), |_| true)
}

/// The first `capacity` values that are admitted; all others become `other`.
struct Labels {
    seen: RwLock<BTreeSet<&'static str>>,
    capacity: usize,
}

impl Labels {
    const fn new(capacity: usize) -> Self {
        Self {
            seen: RwLock::new(BTreeSet::new()),
            capacity,
        }
    }

    fn get(&self, value: &str, admits: impl FnOnce(&str) -> bool) -> &'static str {
        if let Some(label) = self
            .seen
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(value)
        {
            return label;
        }
        let mut seen = self.seen.write().unwrap_or_else(PoisonError::into_inner);
        if seen.len() < self.capacity && !seen.contains(value) && admits(value) {
            seen.insert(value.to_owned().leak());
        }
        seen.get(value).copied().unwrap_or("other")
    }
}
