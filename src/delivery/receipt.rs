//! Derives the digests by which a store recognizes a delivery.
//!
//! The digests are a stored format. If a derivation changes, no existing receipt is found again,
//! and completed deliveries can run a second time.

use sha2::{Digest as _, Sha256};

use crate::delivery::Delivery;
use crate::error::ConfigError;
use crate::store::{Digest, Receipt};

/// Chooses which events are deduplicated by their signed bytes as well as by their id.
///
/// Senders such as GitHub do not sign the id header, so someone who captures a request can send
/// its body again under a new id. Comparing the signed bytes stops such a replay. However, two
/// separate events of some kinds can have identical bodies, and dropping the second loses work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ReplayGuard {
    /// Guards the events whose bodies are always unique, such as a push, a creation, a submitted
    /// review or a status.
    #[default]
    UniqueEvents,
    /// Guards every event. This also drops a real event whose body equals an earlier one, such as
    /// a workflow that is dispatched twice with the same inputs.
    AllEvents,
    /// Guards no event. Deliveries are deduplicated by their id alone.
    Off,
}

impl ReplayGuard {
    /// Returns the digests under which `receiver` records `delivery`.
    pub(crate) fn receipt(self, receiver: &str, delivery: &Delivery) -> Receipt {
        let scope = Scope::new(
            receiver,
            delivery.provider().name(),
            delivery.event(),
            delivery.tenant(),
        );
        let is_guarded = match self {
            Self::UniqueEvents => delivery
                .provider()
                .scheme()
                .never_repeats(delivery.event(), delivery.action()),
            Self::AllEvents => true,
            Self::Off => false,
        };
        let mac = delivery.facts().replay_mac.filter(|_| is_guarded);
        Receipt {
            key: scope.key(delivery.id(), delivery.installation()),
            fingerprint: mac.map(|mac| scope.digest(FINGERPRINT, &[], &mac)),
        }
    }
}

// Tags that keep the kinds of digest apart. The inbox tags its ordering keys with `b'o'`.
const KEY: u8 = b'k';
const KEY_WITH_INSTALLATION: u8 = b'i';
const FINGERPRINT: u8 = b'f';
const ORDERING_KEY: u8 = b'o';

/// A hash of the receiver, sender, event and tenant. Ids and fingerprints are only compared within
/// one scope.
pub(crate) struct Scope([u8; 32]);

impl Scope {
    pub(crate) fn new(receiver: &str, provider: &str, event: &str, tenant: Option<&str>) -> Self {
        let mut hash = Sha256::new();
        for part in [receiver, provider, event].into_iter().chain(tenant) {
            hash.update(part);
            // This byte never occurs in UTF-8, so the boundary between two parts is unambiguous.
            hash.update([0xff]);
        }
        Self(hash.finalize().into())
    }

    /// Returns the key of a delivery's receipt.
    ///
    /// GitHub sends the same id to every hook that an event triggers. The copies from an
    /// organization's hook and a repository's hook are duplicates. The copies for two GitHub Apps
    /// are not. They differ in their installation, so the key includes it.
    pub(crate) fn key(&self, id: &str, installation: Option<u64>) -> Digest {
        match installation {
            Some(installation) => self.digest(
                KEY_WITH_INSTALLATION,
                &installation.to_be_bytes(),
                id.as_bytes(),
            ),
            None => self.digest(KEY, &[], id.as_bytes()),
        }
    }

    pub(crate) fn ordering_key(&self, key: &str) -> Digest {
        self.digest(ORDERING_KEY, &[], key.as_bytes())
    }

    /// Hashes a value within this scope. Nothing separates `fixed_length` from `rest`, so it must
    /// always have the same length for a given `tag`.
    fn digest(&self, tag: u8, fixed_length: &[u8], rest: &[u8]) -> Digest {
        let hash = Sha256::new()
            .chain_update(&self.0[..16])
            .chain_update([tag])
            .chain_update(fixed_length)
            .chain_update(rest)
            .finalize();
        // All digests of a scope start with the same two bytes, so that a sharded store can keep a
        // receipt's key and fingerprint on one shard.
        let mut digest = [0; 16];
        digest[..2].copy_from_slice(&self.0[..2]);
        digest[2..].copy_from_slice(&hash[..14]);
        Digest(digest)
    }
}

/// Checks a receiver's name, which separates the receipts of services that share a store.
pub(crate) fn check_receiver_name(name: &str) -> Result<(), ConfigError> {
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err(ConfigError::new(
            "the receiver's name is blank or contains a control character; \
             give each service that uses the store a name of its own",
        ));
    }
    Ok(())
}
