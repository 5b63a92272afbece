//! The `ssl*` parameters.

use std::sync::Arc;

use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::parameters::Parameters;
use super::pem::Pem;
use crate::error::ConfigError;
use crate::net::postgres::{NameCheck, PrivateRoots, Trust, Verifier, certified_key};
use crate::net::{crypto, tls};

/// PostgreSQL's name in ALPN, which `sslnegotiation=direct` depends on.
const PROTOCOL_NAME: &[u8] = b"postgresql";

pub(super) struct TlsSettings {
    pub(super) encryption: Encryption,
    pub(super) negotiation: SslNegotiation,
    roots: Roots,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_server_name: bool,
}

/// Whether to use TLS over TCP.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encryption {
    Never,
    /// Only if the server refuses plain text.
    Allowed,
    /// Unless the server lacks or refuses it.
    Preferred,
    Required,
}

/// What the server's certificate is checked against.
enum Roots {
    Unchecked,
    System(Arc<RootCertStore>),
    Private(Pem, NameCheck),
}

/// The client's certificate and its key.
struct Identity {
    certificate: Pem,
    key: Pem,
}

/// The value of `sslmode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    /// What libpq calls `require`. The name is node-postgres's.
    NoVerify,
    /// Unlike libpq's `require`, this checks the certificate.
    Require,
    VerifyCa,
    VerifyFull,
}

impl TlsSettings {
    pub(super) fn new(
        parameters: &Parameters,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let mode = mode(parameters)?;
        let encryption = match mode {
            Mode::Disable => Encryption::Never,
            Mode::Allow => Encryption::Allowed,
            Mode::Prefer => Encryption::Preferred,
            _ => Encryption::Required,
        };

        let negotiations = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        let negotiation = parameters.choice("sslnegotiation", &negotiations)?;
        if negotiation == Some(SslNegotiation::Direct) && encryption != Encryption::Required {
            let fault = "can be `direct` only with an `sslmode` that requires TLS";
            return Err(parameters.invalid("sslnegotiation", fault));
        }

        Ok(Self {
            encryption,
            negotiation: negotiation.unwrap_or(SslNegotiation::Postgres),
            roots: roots(mode, parameters, environment)?,
            identity: identity(mode, parameters, environment)?,
            versions: versions(parameters)?,
            sends_server_name: parameters.integer("sslsni")? != Some(0),
        })
    }

    pub(super) fn is_required(&self) -> bool {
        self.encryption == Encryption::Required
    }

    /// Reads the certificate files, and builds the settings on the application's crypto provider.
    pub(super) fn load(&self) -> Result<MakeRustlsConnect, ConfigError> {
        let provider = crypto::provider().map_err(|error| {
            let context = "cannot use TLS (`sslmode=disable` connects in plain text)";
            ConfigError::caused_by(context, error)
        })?;
        let trust = match &self.roots {
            Roots::Unchecked => Trust::AnyCertificate,
            Roots::System(roots) => Trust::System(roots.clone()),
            Roots::Private(roots, name_check) => {
                let roots = PrivateRoots(roots.certificates("sslrootcert")?);
                Trust::Private(roots, *name_check)
            }
        };
        let verifier = Verifier {
            trust,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| ConfigError::caused_by("cannot use TLS", error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));

        let mut config = match &self.identity {
            Some(identity) => {
                let chain = identity.certificate.certificates("sslcert")?;
                let pair = certified_key(chain, identity.key.private_key()?, &provider).map_err(
                    |error| ConfigError::caused_by("cannot use `sslkey` with `sslcert`", error),
                )?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![PROTOCOL_NAME.to_vec()];
        config.enable_sni = self.sends_server_name;
        Ok(MakeRustlsConnect::new(config))
    }
}

fn mode(parameters: &Parameters) -> Result<Mode, ConfigError> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("no-verify", Mode::NoVerify),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    let mode = parameters
        .choice("sslmode", &modes)?
        .unwrap_or(Mode::Prefer);
    match (mode, parameters.get("sslrootcert")) {
        (Mode::Disable | Mode::NoVerify, Some("system")) => Err(parameters.invalid(
            "sslrootcert",
            "is `system`, which asks for a check that this `sslmode` turns off",
        )),
        // Setting `sslrootcert` asks for a check, which an impostor could avoid by declining TLS.
        (Mode::Allow | Mode::Prefer, Some(_)) => Ok(Mode::Require),
        _ => Ok(mode),
    }
}

fn roots(
    mode: Mode,
    parameters: &Parameters,
    environment: &Environment,
) -> Result<Roots, ConfigError> {
    let name_check = match mode {
        Mode::Disable | Mode::Allow | Mode::Prefer | Mode::NoVerify => return Ok(Roots::Unchecked),
        Mode::Require => NameCheck::UnlessPinned,
        Mode::VerifyCa => NameCheck::Never,
        Mode::VerifyFull => NameCheck::Always,
    };
    let private_roots = match parameters.get("sslrootcert") {
        Some("system") => None,
        Some(roots) => Some(Pem::new(roots)),
        None => environment.tls_file("root.crt").map(Pem::File),
    };
    let Some(private_roots) = private_roots else {
        let roots = tls::system_roots()
            .map_err(|error| ConfigError::caused_by("`sslrootcert` must name a file", error))?;
        return Ok(Roots::System(Arc::new(roots)));
    };
    if let Some(list) = environment.tls_file("root.crl") {
        return Err(ConfigError::new(format!(
            "{} is the default `sslcrl`, and revocation lists are not supported",
            list.display()
        )));
    }
    Ok(Roots::Private(private_roots, name_check))
}

fn identity(
    mode: Mode,
    parameters: &Parameters,
    environment: &Environment,
) -> Result<Option<Identity>, ConfigError> {
    let may_send = parameters.choice("sslcertmode", &[("disable", false), ("allow", true)])?;
    if mode == Mode::Disable || may_send == Some(false) {
        return Ok(None);
    }
    let find = |key, default_file| match parameters.get(key) {
        Some(value) => Some(Pem::new(value)),
        None => environment.tls_file(default_file).map(Pem::File),
    };
    match (
        find("sslcert", "postgresql.crt"),
        find("sslkey", "postgresql.key"),
    ) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (Some(_), None) => Err(ConfigError::new(
            "there is a client certificate, from `sslcert` or ~/.postgresql, but no `sslkey`",
        )),
        (None, _) => Ok(None),
    }
}

/// Returns the versions of TLS that rustls has and the parameters allow.
fn versions(
    parameters: &Parameters,
) -> Result<Vec<&'static SupportedProtocolVersion>, ConfigError> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = parameters.choice("ssl_min_protocol_version", &minors)?;
    let newest = parameters.choice("ssl_max_protocol_version", &minors)?;
    let allowed = oldest.unwrap_or(0)..=newest.unwrap_or(3);

    let mut versions = Vec::new();
    for (minor, version) in [(3, &TLS13), (2, &TLS12)] {
        if allowed.contains(&minor) {
            versions.push(version);
        }
    }
    if versions.is_empty() {
        let fault = "must be at least TLSv1.2, and at least `ssl_min_protocol_version`";
        return Err(parameters.invalid("ssl_max_protocol_version", fault));
    }
    Ok(versions)
}
