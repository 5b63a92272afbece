//! TLS settings for outgoing connections.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::crypto;
use crate::error::{BoxError, ConfigError};

/// Which server certificates a client accepts.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) enum Trust<'a> {
    /// Those issued under the system's roots, or under the roots that `SSL_CERT_FILE` names.
    SystemRoots,
    /// Those issued under the roots in this PEM file.
    RootsIn(&'a str),
    /// All of them. This encrypts without authenticating, as PostgreSQL's `sslmode=prefer` does.
    AnyCertificate,
}

/// Builds a client's settings on the application's crypto provider.
///
/// Returns [`crypto::NoProvider`] if the application has none.
pub(crate) fn client_config(trust: Trust<'_>) -> Result<ClientConfig, BoxError> {
    let provider = crypto::provider()?;
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = match trust {
        Trust::SystemRoots => {
            let certificates = rustls_native_certs::load_native_certs().certs;
            builder.with_root_certificates(root_store(certificates)?)
        }
        Trust::RootsIn(path) => {
            let certificates = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| ConfigError::caused_by(format!("cannot read {path}"), error))?;
            builder.with_root_certificates(root_store(certificates)?)
        }
        Trust::AnyCertificate => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AcceptAnyCertificate(algorithms))),
    };
    Ok(builder.with_no_client_auth())
}

fn root_store(certificates: Vec<CertificateDer<'_>>) -> Result<RootCertStore, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("found no root certificates to check the server against".into());
    }
    Ok(roots)
}

/// Checks only that the server holds the key of the certificate that it presents.
#[derive(Debug)]
struct AcceptAnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AcceptAnyCertificate {
    fn verify_server_cert(
        &self,
        _end_entity: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
