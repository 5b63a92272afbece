//! What an inbox tells its workers about a delivery, besides the delivery itself.
//!
//! Notes are stored in a record's list of headers, under names that no header can have. So no
//! request can forge one, and a version that does not know a note skips it.

use std::sync::Arc;

use crate::delivery::Delivery;

const TAG: &str = ":tag";
const SEVERAL_SENDERS: &str = ":several-senders";

/// The notes of a delivery. They are empty unless it was read from an inbox.
#[derive(Debug, Clone, Default)]
pub(crate) struct Notes {
    /// See [`Inbox::tag`](super::Inbox::tag).
    pub(super) tag: Option<Arc<str>>,
    /// Whether more than one sender is known to write to the inbox.
    pub(crate) several_senders: bool,
}

impl Notes {
    pub(super) fn write<'a>(&'a self, headers: &mut Vec<(&'a str, &'a str)>) {
        if let Some(tag) = &self.tag {
            headers.push((TAG, tag));
        }
        if self.several_senders {
            headers.push((SEVERAL_SENDERS, ""));
        }
    }

    pub(super) fn read(headers: &[(String, String)]) -> Self {
        let mut notes = Self::default();
        for (name, value) in headers {
            match name.as_str() {
                TAG => notes.tag = Some(value.as_str().into()),
                SEVERAL_SENDERS => notes.several_senders = true,
                _ => {}
            }
        }
        notes
    }
}

impl Delivery {
    /// The [tag](crate::Inbox::tag) of the inbox handle that stored this delivery, if it had one.
    ///
    /// Returns `None` for a delivery that was not read from an inbox.
    pub fn tag(&self) -> Option<&str> {
        self.facts().notes.tag.as_deref()
    }
}
