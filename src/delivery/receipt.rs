//! How a delivery's digests are derived. This is a stored format: a change makes every old receipt unfindable.

use sha2::{Digest as _, Sha256};

use crate::delivery::Delivery;
use crate::error::ConfigError;
use crate::store::{Digest, Receipt};

/// Which deliveries are also recognised by their signed bytes.
///
/// The id header is unsigned, so a captured body can be sent again under a new id. But some events
/// honestly repeat byte for byte, and dropping those would lose work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ReplayGuard {
    /// Events whose bytes cannot honestly repeat: a push, a creation, a submitted review, a status.
    #[default]
    UniqueEvents,
    /// Every event. A second identical dispatch or toggle is dropped too.
    AllEvents,
    /// None: only the id counts.
    Off,
}

impl ReplayGuard {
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
            fingerprint: mac.map(|mac| scope.digest(b'f', &[], &mac)),
        }
    }
}

/// A hash of the receiver, sender, event and tenant, within which ids and fingerprints are unique.
pub(crate) struct Scope([u8; 32]);

impl Scope {
    pub(crate) fn new(receiver: &str, provider: &str, event: &str, tenant: Option<&str>) -> Self {
        let mut hash = Sha256::new();
        for part in [receiver, provider, event].into_iter().chain(tenant) {
            hash.update(part);
            // No UTF-8 text holds this byte, so parts cannot run together.
            hash.update([0xff]);
        }
        Self(hash.finalize().into())
    }

    /// GitHub sends one id to every hook of an event. An organization's and a repository's hook
    /// should collapse; two Apps must not, and their installations differ.
    pub(crate) fn key(&self, id: &str, installation: Option<u64>) -> Digest {
        match installation {
            Some(installation) => self.digest(b'i', &installation.to_be_bytes(), id.as_bytes()),
            None => self.digest(b'k', &[], id.as_bytes()),
        }
    }

    pub(crate) fn digest(&self, kind: u8, fixed_length: &[u8], rest: &[u8]) -> Digest {
        let hash = Sha256::new()
            .chain_update(&self.0[..16])
            .chain_update([kind])
            .chain_update(fixed_length)
            .chain_update(rest)
            .finalize();
        let mut digest = [0; 16];
        digest[..2].copy_from_slice(&self.0[..2]);
        digest[2..].copy_from_slice(&hash[..14]);
        Digest(digest)
    }
}

/// Checks the name that keeps the receipts of two services on one store apart.
pub(crate) fn check_receiver_name(name: &str) -> Result<(), ConfigError> {
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err(ConfigError::new(
            "the receiver's name is blank or contains a control character; \
             give each service that uses the store a name of its own",
        ));
    }
    Ok(())
}
