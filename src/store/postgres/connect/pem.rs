//! Reads certificates and keys.

use std::fs;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{BoxError, ConfigError};

/// The value of `sslrootcert`, `sslcert` or `sslkey`.
pub(super) enum Pem {
    File(PathBuf),
    /// The PEM text itself, which sqlx allows in place of a path.
    Text(String),
}

impl Pem {
    pub(super) fn new(value: &str) -> Self {
        if value.contains("-----BEGIN") {
            Self::Text(value.to_owned())
        } else {
            Self::File(value.into())
        }
    }

    /// Reads one or more certificates. An error names the parameter `key`.
    pub(super) fn certificates(
        &self,
        key: &str,
    ) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        self.read_certificates()
            .map_err(|error| self.unreadable(key, error))
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, ConfigError> {
        self.read_private_key()
            .map_err(|error| self.unreadable("sslkey", error))
    }

    fn read_certificates(&self) -> Result<Vec<CertificateDer<'static>>, BoxError> {
        // The parser's errors quote the text, which may hold a key as well.
        match CertificateDer::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err("expected certificates in PEM format".into()),
        }
    }

    fn read_private_key(&self) -> Result<PrivateKeyDer<'static>, BoxError> {
        if let Self::File(path) = self {
            check_private(path)?;
        }
        let bytes = self.read()?;
        PrivateKeyDer::from_pem_slice(&bytes)
            .or_else(|_| PrivateKeyDer::try_from(bytes))
            .map_err(|_| "expected a private key in PEM or DER format, without a passphrase".into())
    }

    fn read(&self) -> std::io::Result<Vec<u8>> {
        match self {
            Self::File(path) => fs::read(path),
            Self::Text(text) => Ok(text.trim().into()),
        }
    }

    fn unreadable(&self, key: &str, error: BoxError) -> ConfigError {
        let context = match self {
            Self::File(path) => format!("cannot use {} as `{key}`", path.display()),
            Self::Text(_) => format!("cannot use the text of `{key}`"),
        };
        ConfigError::caused_by(context, error)
    }
}

/// Applies libpq's rule for a key file: only its owner may access it, except that root may let a
/// group read it.
#[cfg(unix)]
fn check_private(path: &Path) -> Result<(), BoxError> {
    use std::os::unix::fs::MetadataExt;

    let metadata = fs::metadata(path)?;
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err("other users can access it; run `chmod 600` on it".into());
    }
    Ok(())
}

#[cfg(not(unix))]
fn check_private(_path: &Path) -> Result<(), BoxError> {
    Ok(())
}
