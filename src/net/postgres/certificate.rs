//! Reads the certificates that rustls refuses to.
//!
//! rustls follows the rules of the web. The recipes in PostgreSQL's manual break them: they make
//! X.509 version 1 certificates, mark a server's certificate as an authority, and put the host only
//! in the common name.

use std::net::IpAddr;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, InconsistentKeys};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{TbsCertificate, Version};

/// The extensions that a server's certificate may mark as critical.
const UNDERSTOOD_EXTENSIONS: [ObjectIdentifier; 4] = [
    BasicConstraints::OID,
    ExtendedKeyUsage::OID,
    KeyUsage::OID,
    SubjectAltName::OID,
];

/// An X.509 certificate of any version.
pub(super) struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub(super) fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        match x509_cert::Certificate::from_der(der) {
            Ok(certificate) => Ok(Self(certificate)),
            Err(_) => Err(CertificateError::BadEncoding),
        }
    }

    pub(super) fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
        match self.fields().subject_public_key_info.to_der() {
            Ok(key) => Ok(key.into()),
            Err(_) => Err(CertificateError::BadEncoding),
        }
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.fields().validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet);
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired);
        }
        Ok(())
    }

    /// Returns an error if an extension forbids, or may forbid, a server to use this certificate.
    pub(super) fn check_usable_by_server(&self) -> Result<(), CertificateError> {
        let is_unhandled = |extension: &Extension| {
            extension.critical && !UNDERSTOOD_EXTENSIONS.contains(&extension.extn_id)
        };
        if self.extensions().iter().any(is_unhandled) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        if !self.allows_server_authentication() {
            return Err(CertificateError::InvalidPurpose);
        }
        Ok(())
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.fields().issuer == self.fields().subject
    }

    /// Returns whether this certificate may issue others in a server's chain.
    pub(super) fn is_authority(&self) -> bool {
        let is_marked = match self.extension::<BasicConstraints>() {
            Ok(Some(constraints)) => constraints.ca,
            // A version 1 root has no extensions with which to say so.
            Ok(None) => self.fields().version == Version::V1 && self.is_self_issued(),
            Err(_) => false,
        };
        is_marked && self.allows_signing_certificates() && self.allows_server_authentication()
    }

    /// Returns how many authorities may stand between this one and a server, if that is limited.
    pub(super) fn max_path_length(&self) -> Option<u8> {
        let constraints = self.extension::<BasicConstraints>().ok()??;
        constraints.path_len_constraint
    }

    /// Returns whether this authority may issue certificates only for certain names.
    pub(super) fn has_name_constraints(&self) -> bool {
        self.extensions()
            .iter()
            .any(|extension| extension.extn_id == NameConstraints::OID)
    }

    /// Returns whether this certificate's key has signed `other`.
    pub(super) fn has_issued(
        &self,
        other: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        if other.fields().issuer != self.fields().subject {
            return false;
        }
        let Ok(signed_part) = other.fields().to_der() else {
            return false;
        };
        let signature = other.0.signature.raw_bytes();
        algorithms.iter().any(|&algorithm| {
            is_encoded_as(&other.fields().signature, &algorithm.signature_alg_id())
                && self.has_signed(&signed_part, signature, algorithm)
        })
    }

    /// Returns whether this certificate's key has made `signature` over `message`.
    pub(super) fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        let key = &self.fields().subject_public_key_info;
        is_encoded_as(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
    }

    /// Returns whether this certificate names `host` in a way that only libpq accepts.
    ///
    /// The common name counts if there is no alternative name of the host's kind, and an address
    /// may be written as a DNS name.
    pub(super) fn has_legacy_name(&self, host: &ServerName<'_>) -> bool {
        let Ok(alternative_names) = self.extension::<SubjectAltName>() else {
            return false;
        };
        let is_address = matches!(host, ServerName::IpAddress(_));
        let host = host.to_str();

        let mut common_name_counts = true;
        for name in alternative_names.unwrap_or_default().0 {
            match name {
                GeneralName::DnsName(name) if is_address && name.as_str() == host => return true,
                GeneralName::DnsName(_) if !is_address => common_name_counts = false,
                GeneralName::IpAddress(_) if is_address => common_name_counts = false,
                _ => {}
            }
        }
        common_name_counts && self.common_name().is_some_and(|name| covers(name, &host))
    }

    fn allows_signing_certificates(&self) -> bool {
        self.extension::<KeyUsage>()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.key_cert_sign()))
    }

    fn allows_server_authentication(&self) -> bool {
        self.extension::<ExtendedKeyUsage>()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.0.contains(&ID_KP_SERVER_AUTH)))
    }

    fn common_name(&self) -> Option<&str> {
        let parts = &self.fields().subject.0;
        let mut attributes = parts.iter().flat_map(|part| part.0.iter());
        let name = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
        str::from_utf8(name.value.value()).ok()
    }

    fn extension<'a, T>(&'a self) -> Result<Option<T>, CertificateError>
    where
        T: Decode<'a> + AssociatedOid,
    {
        match self.fields().get::<T>() {
            Ok(Some((_is_critical, extension))) => Ok(Some(extension)),
            Ok(None) => Ok(None),
            Err(_) => Err(CertificateError::BadEncoding),
        }
    }

    fn extensions(&self) -> &[Extension] {
        self.fields().extensions.as_deref().unwrap_or_default()
    }

    fn fields(&self) -> &TbsCertificate {
        &self.0.tbs_certificate
    }
}

/// Pairs a client's certificates with its key.
///
/// Unlike [`CertifiedKey::from_der`], this accepts a version 1 certificate.
pub(crate) fn certified_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, rustls::Error> {
    let pair = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    if let Ok(certificate) = Certificate::parse(pair.end_entity_cert()?)
        && let Some(held) = pair.key.public_key()
        && held != certificate.public_key()?
    {
        return Err(InconsistentKeys::KeyMismatch.into());
    }
    Ok(pair)
}

/// Compares an algorithm with one of rustls's, which are encoded without their tag and length.
fn is_encoded_as(algorithm: &AlgorithmIdentifierOwned, expected: &[u8]) -> bool {
    let mut encoded = Vec::new();
    algorithm.encode_value(&mut encoded).is_ok() && encoded == expected
}

/// Returns whether a certificate's `name`, in which `*` can stand for the first label, fits `host`.
fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => {
            host.parse::<IpAddr>().is_err() && parent.eq_ignore_ascii_case(domain)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_stands_for_one_label_of_a_name() {
        assert!(covers("DB.example", "db.example"));
        assert!(covers("*.example", "db.example"));
        assert!(!covers("*.example", "example"));
        assert!(!covers("*.example", "a.db.example"));
        assert!(!covers("*", "db"));
        assert!(!covers("*.0.0.1", "127.0.0.1"));
    }
}
