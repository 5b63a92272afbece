//! The id, event and action of a verified delivery.

use crate::response::Refusal;

/// The longest id or event, in bytes.
const MAX_NAME_LENGTH: usize = 256;

/// What a sender says about a delivery.
pub(crate) struct Description {
    /// It stays the same across the sender's retries.
    pub(crate) id: String,
    /// A signed id cannot be changed, so it needs no fingerprint to detect a replay.
    pub(crate) id_is_signed: bool,
    pub(crate) event: String,
    pub(crate) action: Option<String>,
    pub(crate) handshake: Option<Handshake>,
}

/// A request that only tests the hook.
pub(crate) enum Handshake {
    Ping,
    /// The sender wants this text back.
    Challenge(String),
}

impl Description {
    /// Describes a delivery that has an unsigned id and no action.
    pub(super) fn new(id: String, event: String) -> Self {
        Self {
            id,
            id_is_signed: false,
            event,
            action: None,
            handshake: None,
        }
    }
}

// Where a name was read decides the advice: a proxy can damage a header, but not a signed body.

pub(super) fn id_from_header(id: Option<impl Into<String>>) -> Result<String, Refusal> {
    valid_name(id).ok_or(Refusal::BAD_ID)
}

pub(super) fn id_from_body(id: Option<impl Into<String>>) -> Result<String, Refusal> {
    valid_name(id).ok_or(Refusal::NO_ID_IN_BODY)
}

pub(super) fn event_from_header(event: Option<impl Into<String>>) -> Result<String, Refusal> {
    valid_name(event).ok_or(Refusal::BAD_EVENT)
}

pub(super) fn event_from_body(event: Option<impl Into<String>>) -> Result<String, Refusal> {
    valid_name(event).ok_or(Refusal::NO_EVENT_IN_BODY)
}

fn valid_name(name: Option<impl Into<String>>) -> Option<String> {
    let name: String = name?.into();
    let is_valid = (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then_some(name)
}
