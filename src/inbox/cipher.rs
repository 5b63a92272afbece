//! Encryption of stored records with XChaCha20-Poly1305, whose nonces are long enough to be random.
//!
//! A sealed record is the key's id (8 bytes), the nonce (24) and the ciphertext with its tag. The
//! receipt's key is the associated data, so a record cannot be moved to another entry.

use chacha20poly1305::aead::{Aead, AeadInOut, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use secrecy::zeroize::Zeroizing;
use sha2::{Digest as _, Sha256};

use super::record::Unreadable;
use crate::error::{BoxError, ConfigError};
use crate::provider::secrets::Secrets;
use crate::store::Digest;

pub(super) struct Cipher {
    keys: Vec<([u8; 8], XChaCha20Poly1305)>,
}

impl Cipher {
    pub(super) fn new(secrets: &Secrets) -> Result<Self, ConfigError> {
        let mut keys = Vec::new();
        for secret in secrets.iter() {
            if secret.expose().len() < 32 {
                return Err(ConfigError::new(format!(
                    "the encryption key `{}` is under 32 bytes; generate a random one",
                    secret.label
                )));
            }
            let derive = |purpose: &str| {
                Zeroizing::new(<[u8; 32]>::from(
                    Sha256::new_with_prefix(purpose)
                        .chain_update(secret.expose())
                        .finalize(),
                ))
            };
            let id = derive("tower-webhook key id\0");
            keys.push((
                std::array::from_fn(|index| id[index]),
                XChaCha20Poly1305::new((&*derive("tower-webhook payload key\0")).into()),
            ));
        }
        Ok(Self { keys })
    }

    /// `kind`, then the sealed record.
    pub(super) fn seal(&self, kind: u8, record: &[u8], entry: Digest) -> Result<Vec<u8>, BoxError> {
        let ((id, key), mut nonce) = (&self.keys[0], [0; 24]);
        getrandom::fill(&mut nonce).map_err(|error| error.to_string())?;
        let mut sealed = [&[kind][..], id, &nonce, record, &[0; 16]].concat();
        let (text, tag) = sealed[1 + id.len() + nonce.len()..].split_at_mut(record.len());
        tag.copy_from_slice(
            &key.encrypt_inout_detached(&nonce.into(), &entry.0, text.into())
                .map_err(|_| "too long to encrypt")?,
        );
        Ok(sealed)
    }

    pub(super) fn open(&self, sealed: &[u8], entry: Digest) -> Result<Vec<u8>, Unreadable> {
        let (id, rest) = sealed.split_first_chunk::<8>().ok_or(Unreadable::Damaged)?;
        let (nonce, text) = rest.split_first_chunk::<24>().ok_or(Unreadable::Damaged)?;
        let (_, key) = self
            .keys
            .iter()
            .find(|(known, _)| known == id)
            .ok_or(Unreadable::NoKey)?;
        key.decrypt(
            nonce.into(),
            Payload {
                msg: text,
                aad: &entry.0,
            },
        )
        .map_err(|_| Unreadable::Damaged)
    }
}
