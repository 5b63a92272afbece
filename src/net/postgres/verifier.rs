//! Decides whether to trust a PostgreSQL server's certificate.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

/// Stands for a host whose name rustls rejects, and fails every check of the name. No server can
/// have this address.
pub(crate) const UNNAMEABLE_HOST: Ipv4Addr = Ipv4Addr::BROADCAST;

/// Checks a server's certificate, and that the server holds its key.
#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) trust: Trust,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

/// Which certificates to accept.
#[derive(Debug)]
pub(crate) enum Trust {
    /// All of them. This encrypts without authenticating.
    AnyCertificate,
    /// Those that the system's authorities have issued for the host. Anybody can get a certificate
    /// from them, so the name is always checked.
    System(Arc<RootCertStore>),
    /// Those that the user's own roots vouch for.
    Private(PrivateRoots, NameCheck),
}

/// When a certificate must name the host.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum NameCheck {
    Always,
    /// A pinned certificate identifies the server without any name.
    UnlessPinned,
    Never,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let algorithms = self.algorithms.all;
        match &self.trust {
            Trust::AnyCertificate => {}
            Trust::System(roots) => {
                check_web_chain(end_entity, intermediates, roots, now, algorithms)?;
                check_nameable(host)?;
                check_web_name(end_entity, host)?;
            }
            Trust::Private(roots, name_check) => {
                roots.check_chain(end_entity, intermediates, now, algorithms)?;
                let must_name_host = match name_check {
                    NameCheck::Always => true,
                    NameCheck::UnlessPinned => !roots.pins(end_entity),
                    NameCheck::Never => false,
                };
                if must_name_host {
                    check_nameable(host)?;
                    roots.check_name(end_entity, intermediates, host)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return verify_tls12_signature(message, certificate, signed, &self.algorithms);
        }
        let certificate = Certificate::parse(certificate)?;
        let is_valid = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|&algorithm| certificate.has_signed(message, signed.signature(), algorithm));
        if !is_valid {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = match ParsedCertificate::try_from(certificate) {
            Ok(certificate) => certificate.subject_public_key_info(),
            Err(_) => Certificate::parse(certificate)?.public_key()?,
        };
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The certificates in `sslrootcert`: authorities, and servers' own self-signed certificates.
#[derive(Debug)]
pub(crate) struct PrivateRoots(pub(crate) Vec<CertificateDer<'static>>);

impl PrivateRoots {
    fn check_chain(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let unknown_issuer = Error::from(CertificateError::UnknownIssuer);
        let mut refusal = unknown_issuer.clone();
        for root in self.authorities(now) {
            let mut anchor = RootCertStore::empty();
            anchor.add_parsable_certificates([root.clone()]);
            let intermediates = usable_intermediates(root, intermediates, algorithms);
            match check_web_chain(end_entity, &intermediates, &anchor, now, algorithms) {
                Ok(()) => return Ok(()),
                Err(error) if refusal == unknown_issuer => refusal = error,
                Err(_) => {}
            }
        }

        // A certificate that breaks the web's rules is accepted only straight from a root, which
        // leaves no path to build and no constraints to apply.
        let Ok(certificate) = Certificate::parse(end_entity) else {
            return Err(refusal);
        };
        let is_issued_by_a_root = self
            .authorities(now)
            .filter_map(|root| Certificate::parse(root).ok())
            .any(|root| !root.has_name_constraints() && root.has_issued(&certificate, algorithms));
        if !is_issued_by_a_root && !self.pins(end_entity) {
            return Err(refusal);
        }
        certificate.check_dates(now)?;
        certificate.check_usable_by_server()?;
        Ok(())
    }

    fn check_name(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
    ) -> Result<(), Error> {
        let Err(refusal) = check_web_name(end_entity, host) else {
            return Ok(());
        };

        // rustls applies name constraints only to the names that it reads itself.
        let is_unconstrained =
            self.0.iter().chain(intermediates).all(|der| {
                Certificate::parse(der).is_ok_and(|issuer| !issuer.has_name_constraints())
            });
        if is_unconstrained && Certificate::parse(end_entity)?.has_legacy_name(host) {
            return Ok(());
        }
        Err(refusal)
    }

    /// Returns whether this is a self-signed certificate that is itself one of the roots.
    fn pins(&self, certificate: &CertificateDer<'_>) -> bool {
        self.0.iter().any(|root| root == certificate)
            && Certificate::parse(certificate).is_ok_and(|pinned| pinned.is_self_issued())
    }

    /// Yields the roots that may issue certificates at this time. libpq checks that; rustls takes
    /// any root on trust.
    fn authorities(&self, now: UnixTime) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.0.iter().filter(move |root| {
            match Certificate::parse(root) {
                Ok(root) => root.is_authority() && root.check_dates(now).is_ok(),
                // rustls tolerates some faults of encoding that old roots have.
                Err(_) => true,
            }
        })
    }
}

/// Returns the intermediates that a chain to `root` may pass through.
///
/// rustls checks neither an intermediate's key usage nor a root's limit on the length of the path.
fn usable_intermediates<'a>(
    root: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'a>],
    algorithms: Algorithms<'_>,
) -> Vec<CertificateDer<'a>> {
    let mut candidates = intermediates.to_vec();
    candidates.retain(|der| match Certificate::parse(der) {
        Ok(intermediate) => intermediate.is_authority(),
        // rustls tolerates some faults of encoding.
        Err(_) => true,
    });
    let Ok(root) = Certificate::parse(root) else {
        return candidates;
    };
    let Some(max_length) = root.max_path_length() else {
        return candidates;
    };

    // Go down from the root, one level of authorities at a time.
    let mut usable = Vec::new();
    let mut issuers = vec![root];
    for _ in 0..max_length {
        let mut issued = Vec::new();
        for der in &candidates {
            if !usable.contains(der)
                && let Ok(candidate) = Certificate::parse(der)
                && issuers
                    .iter()
                    .any(|issuer| issuer.has_issued(&candidate, algorithms))
            {
                usable.push(der.clone());
                issued.push(candidate);
            }
        }
        issuers = issued;
    }
    usable
}

fn check_nameable(host: &ServerName<'_>) -> Result<(), Error> {
    if *host == ServerName::from(UNNAMEABLE_HOST) {
        let message = "the host is neither a valid DNS name nor an IP address, so the \
                       certificate cannot be checked against it";
        return Err(Error::General(message.to_owned()));
    }
    Ok(())
}

fn check_web_chain(
    end_entity: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &RootCertStore,
    now: UnixTime,
    algorithms: Algorithms<'_>,
) -> Result<(), Error> {
    // rustls cannot follow a version 1 certificate to its issuer.
    let certificate =
        ParsedCertificate::try_from(end_entity).map_err(|_| CertificateError::UnknownIssuer)?;
    verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, algorithms)
}

fn check_web_name(end_entity: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    match ParsedCertificate::try_from(end_entity) {
        Ok(certificate) => verify_server_name(&certificate, host),
        Err(_) => Err(CertificateError::NotValidForName.into()),
    }
}
