//! Keeps the number of metric series bounded, whatever requests contain.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

use crate::delivery::Delivery;

/// The event header is not signed, so only names that the sender is known to use get a label.
pub(super) fn event_label(delivery: &Delivery) -> &'static str {
    static EVENTS: Labels = Labels::new(256);
    let scheme = delivery.provider().scheme();
    EVENTS.get(delivery.event(), |event| scheme.knows(event))
}

pub(super) fn secret_label(delivery: &Delivery) -> &'static str {
    static SECRETS: Labels = Labels::new(64);
    SECRETS.get(delivery.secret_label(), |_| true)
}

/// Gives the first `capacity` allowed values a label of their own. All the rest share `other`.
struct Labels {
    known: RwLock<BTreeSet<&'static str>>,
    capacity: usize,
}

impl Labels {
    const fn new(capacity: usize) -> Self {
        Self {
            known: RwLock::new(BTreeSet::new()),
            capacity,
        }
    }

    fn get(&self, value: &str, is_allowed: impl FnOnce(&str) -> bool) -> &'static str {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(label) = known.get(value) {
            return label;
        }
        drop(known);

        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() < self.capacity && !known.contains(value) && is_allowed(value) {
            // The capacity bounds what is leaked.
            known.insert(value.to_owned().leak());
        }
        known.get(value).copied().unwrap_or("other")
    }
}
