//! Finds out whether more than one sender writes to an inbox.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::provider::Provider;

/// The senders of one inbox that this process knows of. All clones of the inbox share it.
#[derive(Default)]
pub(super) struct Senders {
    first: OnceLock<Provider>,
    are_several: AtomicBool,
}

impl Senders {
    pub(super) fn add(&self, sender: &Provider) {
        let first = self.first.get_or_init(|| sender.clone());
        if !is_same_sender(first, sender) {
            self.set_several();
        }
    }

    pub(super) fn set_several(&self) {
        self.are_several.store(true, SeqCst);
    }

    pub(super) fn are_several(&self) -> bool {
        self.are_several.load(SeqCst)
    }
}

/// Compares more than names, since a custom sender can take any name.
pub(crate) fn is_same_sender(one: &Provider, other: &Provider) -> bool {
    one.scheme().stored() == other.scheme().stored()
}
