//! Encrypts stored records with XChaCha20-Poly1305, whose nonces are long enough to be random.
//!
//! A sealed record is the key's id, the nonce, the ciphertext and its tag. The receipt's key is the
//! associated data, so a record cannot be moved to another entry.

use chacha20poly1305::aead::{Aead, AeadInOut, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use secrecy::zeroize::Zeroizing;
use sha2::{Digest as _, Sha256};

use super::record::Unreadable;
use crate::error::{BoxError, ConfigError};
use crate::provider::secrets::Secrets;
use crate::store::Digest;

const ID_LENGTH: usize = 8;
const NONCE_LENGTH: usize = 24;
const TAG_LENGTH: usize = 16;
const MIN_SECRET_LENGTH: usize = 32;

pub(super) struct Cipher {
    /// Never empty. The first key encrypts.
    keys: Vec<Key>,
}

struct Key {
    id: [u8; ID_LENGTH],
    aead: XChaCha20Poly1305,
}

impl Cipher {
    pub(super) fn new(secrets: &Secrets) -> Result<Self, ConfigError> {
        let mut keys = Vec::new();
        for secret in secrets.iter() {
            if secret.expose().len() < MIN_SECRET_LENGTH {
                return Err(ConfigError::new(format!(
                    "the encryption key `{}` is under {MIN_SECRET_LENGTH} bytes; \
                     generate a random one",
                    secret.label
                )));
            }
            let id = derive("tower-webhook key id\0", secret.expose());
            let key = derive("tower-webhook payload key\0", secret.expose());
            keys.push(Key {
                id: std::array::from_fn(|index| id[index]),
                aead: XChaCha20Poly1305::new((&*key).into()),
            });
        }
        Ok(Self { keys })
    }

    /// Returns the byte `kind`, followed by the sealed record.
    pub(super) fn seal(&self, kind: u8, record: &[u8], entry: Digest) -> Result<Vec<u8>, BoxError> {
        let key = &self.keys[0];
        let mut nonce = [0; NONCE_LENGTH];
        getrandom::fill(&mut nonce).map_err(|error| error.to_string())?;

        // Encrypting in place saves a copy of what may be many megabytes.
        let mut sealed = [&[kind][..], &key.id, &nonce, record, &[0; TAG_LENGTH]].concat();
        let (text, tag_space) = sealed[1 + ID_LENGTH + NONCE_LENGTH..].split_at_mut(record.len());
        let tag = key
            .aead
            .encrypt_inout_detached(&nonce.into(), &entry.0, text.into())
            .map_err(|_| "the payload is too long to encrypt")?;
        tag_space.copy_from_slice(&tag);
        Ok(sealed)
    }

    pub(super) fn open(&self, sealed: &[u8], entry: Digest) -> Result<Vec<u8>, Unreadable> {
        let (id, rest) = sealed
            .split_first_chunk::<ID_LENGTH>()
            .ok_or(Unreadable::Damaged)?;
        let (nonce, text) = rest
            .split_first_chunk::<NONCE_LENGTH>()
            .ok_or(Unreadable::Damaged)?;
        let Some(key) = self.keys.iter().find(|key| key.id == *id) else {
            return Err(Unreadable::NoKey(*id));
        };
        let payload = Payload {
            msg: text,
            aad: &entry.0,
        };
        key.aead
            .decrypt(nonce.into(), payload)
            .map_err(|_| Unreadable::Damaged)
    }
}

/// Derives unrelated bytes from one secret for each purpose.
fn derive(purpose: &str, secret: &[u8]) -> Zeroizing<[u8; 32]> {
    let hash = Sha256::new_with_prefix(purpose).chain_update(secret);
    Zeroizing::new(hash.finalize().into())
}
