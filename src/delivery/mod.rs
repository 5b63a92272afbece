//! A verified delivery, and what can be read from it.

#[cfg(feature = "axum")]
mod extract;
mod identity;
pub(crate) mod json;
mod pattern;
mod payload_error;
mod receipt;

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use bytes::Bytes;
use http::{Extensions, HeaderName, HeaderValue};
use serde::Deserialize;

pub(crate) use self::identity::Field;
pub use self::identity::Identity;
use self::json::Document;
pub(crate) use self::pattern::EventPattern;
pub use self::payload_error::PayloadError;
pub use self::receipt::ReplayGuard;
pub(crate) use self::receipt::{Scope, check_receiver_name};
use crate::body::Reservation;
use crate::error::ConfigError;
use crate::provider::{Description, Provider};
use crate::response::Refusal;
use crate::store::Ticket;

/// An authentic delivery. Only verification, the inbox and the test kit make one.
///
/// It is cheap to clone, travels as a request extension, and is an extractor under the `axum`
/// feature. Its repository, owner and sender come from the signed body, and are read on first use.
#[derive(Clone)]
pub struct Delivery(Arc<Shared>);

struct Shared {
    facts: Facts,
    repository: OnceLock<Option<Identity>>,
    owner: OnceLock<Option<Identity>>,
    sender: OnceLock<Option<Identity>>,
    installation: OnceLock<Option<u64>>,
    git_ref: OnceLock<Option<String>>,
    reservation: Weak<Reservation>,
}

/// What verification established.
pub(crate) struct Facts {
    pub(crate) provider: Provider,
    pub(crate) description: Description,
    pub(crate) signed_body: Bytes,
    pub(crate) payload: Document,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) secret_label: Arc<str>,
    /// The MAC, if it can reveal a replay under a new id. Only a hash of it is ever stored.
    pub(crate) replay_mac: Option<[u8; 32]>,
    pub(crate) received_at: SystemTime,
    /// Links a worker's span to the request's, across processes.
    pub(crate) request_id: u64,
    pub(crate) attempt: OnceLock<Attempt>,
    pub(crate) notes: crate::inbox::Notes,
}

/// The claim under which a delivery runs.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) number: u32,
    pub(crate) ticket: Option<Ticket>,
}

impl Delivery {
    /// Returns the sender's id, which a redelivery keeps.
    pub fn id(&self) -> &str {
        &self.facts().description.id
    }

    /// Returns the event, such as `pull_request`.
    pub fn event(&self) -> &str {
        &self.facts().description.event
    }

    /// Returns the action, such as `opened`.
    pub fn action(&self) -> Option<&str> {
        self.facts().description.action.as_deref()
    }

    /// Returns the JSON payload, even when a form arrived.
    pub fn payload(&self) -> &Bytes {
        self.facts().payload.bytes()
    }

    /// Returns the body exactly as it arrived.
    pub fn raw_body(&self) -> &Bytes {
        &self.facts().signed_body
    }

    /// Deserializes the payload into a type of your own, which may borrow from it.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, PayloadError> {
        // Tracking the path is slow, so only a failure pays for it.
        serde_json::from_slice(self.payload())
            .map_err(|error| PayloadError::locate::<T>(self.payload(), &error))
    }

    /// Returns the repository.
    pub fn repository(&self) -> Option<&Identity> {
        self.0
            .repository
            .get_or_init(|| self.provider().scheme().repository(&self.facts().payload))
            .as_ref()
    }

    /// Returns the repository's owner. For an event without a repository, returns the organization
    /// or the installation's account.
    pub fn owner(&self) -> Option<&Identity> {
        self.0
            .owner
            .get_or_init(|| self.provider().scheme().owner(&self.facts().payload))
            .as_ref()
    }

    /// Returns the account that caused the event.
    pub fn sender(&self) -> Option<&Identity> {
        self.0
            .sender
            .get_or_init(|| self.provider().scheme().sender(&self.facts().payload))
            .as_ref()
    }

    /// Returns the id of the GitHub App's installation.
    pub fn installation(&self) -> Option<u64> {
        *self
            .0
            .installation
            .get_or_init(|| self.provider().scheme().installation(&self.facts().payload))
    }

    /// Returns the full ref that was pushed, created, deleted or dispatched, or that a pull request
    /// or merge group targets. It is never a head branch, since a fork can choose that name.
    pub fn git_ref(&self) -> Option<&str> {
        self.0
            .git_ref
            .get_or_init(|| {
                self.provider()
                    .scheme()
                    .git_ref(self.event(), &self.facts().payload)
            })
            .as_deref()
    }

    /// Returns one of the few headers that are kept, such as `x-github-hook-id`. These are not signed.
    pub fn header(&self, name: &str) -> Option<&HeaderValue> {
        self.facts()
            .headers
            .iter()
            .find(|(kept, _)| kept == name)
            .map(|(_, value)| value)
    }

    /// Returns the service that sent it, such as GitHub.
    pub fn provider(&self) -> &Provider {
        &self.facts().provider
    }

    /// Returns the name of the [`Tenant`](crate::verify::Tenant) whose secret matched.
    pub fn tenant(&self) -> Option<&str> {
        self.facts().tenant.as_deref()
    }

    /// Returns the label of the secret that matched.
    pub fn secret_label(&self) -> &str {
        &self.facts().secret_label
    }

    /// Returns the time at which its signature was verified.
    pub fn received_at(&self) -> SystemTime {
        self.facts().received_at
    }

    /// Returns which attempt this is, counting from 1.
    pub fn attempt(&self) -> u32 {
        self.facts()
            .attempt
            .get()
            .map_or(1, |attempt| attempt.number)
    }

    /// Returns the ticket that completes this delivery inside your own transaction.
    ///
    /// Returns an error unless the delivery was claimed by an inbox's worker.
    pub fn ticket(&self) -> Result<Ticket, ConfigError> {
        let ticket = self
            .facts()
            .attempt
            .get()
            .and_then(|attempt| attempt.ticket);
        ticket.ok_or_else(|| {
            ConfigError::new("only a delivery that an inbox's worker has claimed has a ticket")
        })
    }

    pub(crate) fn new(facts: Facts) -> Self {
        Self(Arc::new(Shared {
            facts,
            repository: OnceLock::new(),
            owner: OnceLock::new(),
            sender: OnceLock::new(),
            installation: OnceLock::new(),
            git_ref: OnceLock::new(),
            reservation: Weak::new(),
        }))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// Returns the delivery that verification left in a request, and fails closed without one.
    pub(crate) fn of(extensions: &Extensions) -> Result<Self, Refusal> {
        extensions.get().cloned().ok_or(Refusal::NOT_VERIFIED)
    }

    pub(crate) fn is_handshake(&self) -> bool {
        self.facts().description.handshake.is_some()
    }

    /// Links the delivery to its body's share of the memory budget. The request still owns that
    /// share, so a delivery that the application keeps does not count against the budget.
    pub(crate) fn set_reservation(&mut self, reservation: &Arc<Reservation>) {
        let shared = Arc::get_mut(&mut self.0).expect("a new delivery has no clones");
        shared.reservation = Arc::downgrade(reservation);
    }

    /// Returns the body's share of the memory budget, for work that may outlive the request.
    pub(crate) fn reservation(&self) -> Option<Arc<Reservation>> {
        self.0.reservation.upgrade()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = f.debug_struct("Delivery");
        summary
            .field("id", &self.id())
            .field("event", &self.event())
            .field("bytes", &self.payload().len());
        summary.finish_non_exhaustive()
    }
}
