use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::record::Codec;
use crate::delivery::Delivery;
use crate::delivery::Identity;
use crate::delivery::ReplayGuard;
use crate::store::{InboxStore, STORE_TIMEOUT, Terms};

/// A named inbox in a store: a service that answers 202 once a delivery is on disk, the source of
/// [workers](Self::worker), and the handle for managing both. Clones share everything.
#[derive(Clone)]
#[must_use]
pub struct Inbox(pub(crate) Arc<Settings>);

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) store: Arc<dyn InboxStore>,
    pub(crate) codec: Codec,
    pub(crate) retention: Duration,
    pub(crate) keep_payloads: bool,
    pub(crate) store_timeout: Duration,
    pub(super) order: Option<OrderBy>,
    pub(super) replay_guard: ReplayGuard,
    pub(super) backlog: Arc<Backlog>,
}

impl Inbox {
    /// One name means one consumer: replicas of a service share it, and two services on one store must not.
    pub fn new(name: impl Into<String>, store: impl InboxStore) -> Self {
        Self(Arc::new(Settings {
            name: name.into(),
            store: Arc::new(store),
            codec: Codec::default(),
            retention: Terms::default().retention,
            keep_payloads: false,
            store_timeout: STORE_TIMEOUT,
            order: None,
            replay_guard: ReplayGuard::default(),
            backlog: Backlog::new(1_000_000, 10 << 30),
        }))
    }

    /// Runs deliveries with the same key one at a time, in arrival order. Set it where deliveries are accepted.
    pub fn order_by(self, order: OrderBy) -> Self {
        self.with(|settings| settings.order = Some(order))
    }

    /// Answers 503 to new deliveries beyond this many pending entries or bytes. The default is a million, and 10 GiB.
    ///
    /// Each process learns of the others' deliveries every few seconds, so together they can overshoot.
    pub fn max_backlog(self, entries: u64, bytes: u64) -> Self {
        self.with(|settings| settings.backlog = Backlog::new(entries, bytes))
    }

    /// How long workers leave finished receipts before pruning them. The default is 30 days.
    pub fn retention(self, retention: Duration) -> Self {
        self.with(|settings| settings.retention = retention)
    }

    /// Has workers keep a completed delivery's payload as long as its receipt, so that it can be shown and replayed.
    pub fn keep_payloads(self) -> Self {
        self.with(|settings| settings.keep_payloads = true)
    }

    /// Which deliveries are also recognised by their signed bytes.
    pub fn replay_guard(self, guard: ReplayGuard) -> Self {
        self.with(|settings| settings.replay_guard = guard)
    }

    /// When requests and workers give up on a store call. The default is 5 seconds.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.store_timeout = timeout)
    }

    /// Encrypts new payloads with the first key, and decrypts with any. Each must be at least 32
    /// bytes of random text; [`Secrets::generate`](crate::Secrets::generate) makes one.
    #[cfg(feature = "encryption")]
    pub fn encrypt_with(self, keys: &crate::Secrets) -> Result<Self, crate::ConfigError> {
        let cipher = super::cipher::Cipher::new(keys)?;
        Ok(self.with(|settings| settings.codec.cipher = Some(Arc::new(cipher))))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn store(&self) -> &Arc<dyn InboxStore> {
        &self.0.store
    }

    /// Notes that a receiver for this sender writes to the inbox.
    pub(crate) fn add_sender(&self, _provider: &crate::Provider) {}

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

/// An ordering key. A delivery that has none runs unordered, and tenants never share one.
///
/// A retrying delivery blocks its key, a dead one releases it, and a replayed one joins the tail.
#[derive(Clone)]
pub struct OrderBy(pub(super) Arc<KeyOf>);

type KeyOf = dyn Fn(&Delivery) -> Option<String> + Send + Sync;

impl OrderBy {
    /// The repository, by id where there is one, so a rename keeps the order.
    pub fn repository() -> Self {
        Self::key(|delivery| Some(in_provider(delivery, delivery.repository()?)))
    }

    /// The owner.
    pub fn owner() -> Self {
        Self::key(|delivery| Some(in_provider(delivery, delivery.owner()?)))
    }

    /// A key of your own, such as a pull request's number with its repository.
    pub fn key(key: impl Fn(&Delivery) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(key))
    }
}

/// Two forges can give the same id to different things.
fn in_provider(delivery: &Delivery, identity: &Identity) -> String {
    format!("{}:{}", delivery.provider().name(), identity.stable_key())
}

impl fmt::Debug for OrderBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OrderBy")
    }
}
