//! TLS settings for outgoing connections.

use rustls::RootCertStore;

use crate::error::BoxError;

/// Builds a client's settings on the application's crypto provider and the system's roots.
///
/// Returns [`NoProvider`](super::crypto::NoProvider) if the application has no provider.
#[cfg(feature = "forward")]
pub(crate) fn client_config() -> Result<rustls::ClientConfig, BoxError> {
    let config = rustls::ClientConfig::builder_with_provider(super::crypto::provider()?)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(system_roots()?)
        .with_no_client_auth();
    Ok(config)
}

/// Loads the system's root certificates, or those that `SSL_CERT_FILE` names.
pub(crate) fn system_roots() -> Result<RootCertStore, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err("found no root certificates to check the server against".into());
    }
    Ok(roots)
}
