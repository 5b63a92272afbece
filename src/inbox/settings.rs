//! The inbox's handle and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::backlog::Backlog;
use super::order::OrderBy;
use super::record::Codec;
use super::senders::Senders;
use crate::delivery::{ReplayGuard, check_receiver_name};
use crate::error::ConfigError;
use crate::provider::Provider;
use crate::store::{InboxStore, STORE_TIMEOUT, Terms};

const DEFAULT_MAX_ENTRIES: u64 = 1_000_000;
const DEFAULT_MAX_BYTES: u64 = 10 << 30;

/// How many large payloads are read from the store at once. More would only share the same link,
/// and leave less of it for accepts.
const PAYLOAD_READS: usize = 2;

/// A named inbox in a store.
///
/// It is a service that answers 202 once a delivery is on disk. It also makes the
/// [workers](Self::worker) that handle those deliveries, and it can [list](Self::list) and
/// [replay](Self::replay) them.
///
/// Clones are cheap and use the same inbox. A setting changes only the handle that it returns.
#[derive(Clone)]
#[must_use]
pub struct Inbox {
    pub(super) settings: Arc<Settings>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) store: Arc<dyn InboxStore>,
    pub(super) codec: Codec,
    pub(super) retention: Duration,
    pub(super) keep_payloads: bool,
    pub(super) store_timeout: Duration,
    pub(super) order: Option<OrderBy>,
    pub(super) replay_guard: ReplayGuard,
    pub(super) tag: Option<Arc<str>>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) senders: Arc<Senders>,
    pub(super) payload_reads: Arc<Semaphore>,
}

impl Inbox {
    /// Opens the inbox called `name` in `store`.
    ///
    /// Replicas of one service use the same name. Two services on one store need different names.
    ///
    /// # Panics
    ///
    /// Panics if the name is blank or contains a control character. Use [`try_new`](Self::try_new)
    /// for a name that comes from configuration.
    #[track_caller]
    pub fn new(name: impl Into<String>, store: impl InboxStore) -> Self {
        match Self::try_new(name, store) {
            Ok(inbox) => inbox,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`new`](Self::new), but returns an error if the name is not valid.
    pub fn try_new(name: impl Into<String>, store: impl InboxStore) -> Result<Self, ConfigError> {
        let name = name.into();
        check_receiver_name(&name)?;
        let settings = Settings {
            name,
            store: Arc::new(store),
            codec: Codec::default(),
            retention: Terms::default().retention,
            keep_payloads: false,
            store_timeout: STORE_TIMEOUT,
            order: None,
            replay_guard: ReplayGuard::default(),
            tag: None,
            backlog: Backlog::new(DEFAULT_MAX_ENTRIES, DEFAULT_MAX_BYTES),
            senders: Arc::default(),
            payload_reads: Arc::new(Semaphore::new(PAYLOAD_READS)),
        };
        Ok(Self {
            settings: Arc::new(settings),
        })
    }

    /// Runs deliveries with the same key one at a time, in the order of their arrival.
    ///
    /// Set it on the handle that accepts deliveries. It has no effect on a worker's handle.
    pub fn order_by(mut self, order: OrderBy) -> Self {
        self.settings_mut().order = Some(order);
        self
    }

    /// Refuses new deliveries with 503 once this many entries or bytes are pending.
    ///
    /// The default is a million entries and 10 GiB. Each process learns what the others have stored
    /// only every few seconds, so together they can exceed the limit.
    pub fn max_backlog(mut self, entries: u64, bytes: u64) -> Self {
        self.settings_mut().backlog = Backlog::new(entries, bytes);
        self
    }

    /// Sets how long workers keep the receipts of finished deliveries. The default is 30 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings_mut().retention = retention;
        self
    }

    /// Makes workers keep the payload of a completed delivery for as long as its receipt, so that
    /// it can be shown and replayed.
    pub fn keep_payloads(mut self) -> Self {
        self.settings_mut().keep_payloads = true;
        self
    }

    /// Sets which deliveries are recognized by their signed bytes as well as by their id.
    pub fn replay_guard(mut self, guard: ReplayGuard) -> Self {
        self.settings_mut().replay_guard = guard;
        self
    }

    /// Sets how long requests and workers wait for a call to the store. The default is 8 seconds.
    ///
    /// A request spends this time retrying if the store is unavailable.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.settings_mut().store_timeout = timeout;
        self
    }

    /// Stores a short text with each delivery that this handle accepts.
    ///
    /// A handler reads it with [`Delivery::tag`](crate::Delivery::tag), for example to tell which
    /// endpoint took the delivery. A redelivery keeps the tag that was stored first.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.settings_mut().tag = Some(tag.into().into());
        self
    }

    /// Encrypts new payloads with the first key, and decrypts stored ones with any of the keys.
    ///
    /// Keys must be random, like those of [`Secrets::generate`](crate::Secrets::generate). Returns
    /// an error if one is shorter than 32 bytes.
    #[cfg(feature = "encryption")]
    pub fn encrypt_with(mut self, keys: &crate::Secrets) -> Result<Self, ConfigError> {
        let cipher = super::cipher::Cipher::new(keys)?;
        self.settings_mut().codec.cipher = Some(Arc::new(cipher));
        Ok(self)
    }

    /// The inbox's name.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn store(&self) -> &Arc<dyn InboxStore> {
        &self.settings.store
    }

    /// Notes that a receiver for this sender writes to the inbox.
    pub(crate) fn add_sender(&self, provider: &Provider) {
        self.settings.senders.add(provider);
    }

    fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.settings)
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
