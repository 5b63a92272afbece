//! Reads a connection URL, including the TLS parameters that tokio-postgres does not know.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, Socket};

use crate::error::BoxError;
use crate::net::crypto;
use crate::net::postgres::{PostgresTls, RustlsStream};
use crate::net::tls::{self, Trust};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// With the default of two hours, an idle listener would not notice that its server is gone.
const MAX_KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

/// The half of a connection that does its I/O. The client works only while this is polled.
pub(super) type Connection = tokio_postgres::Connection<Socket, RustlsStream>;

/// Everything that is needed to open a connection.
#[derive(Clone)]
pub(super) struct Target {
    config: Config,
    tls: PostgresTls,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, BoxError> {
        let (url, root_file) = split_tls_parameters(url)?;
        let mut config: Config = url.parse()?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(DEFAULT_CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("tower-webhook");
        }
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.keepalives_idle(config.get_keepalives_idle().min(MAX_KEEPALIVE_IDLE));

        // Setting `sslrootcert` asks for the server to be verified, so never fall back to plain
        // text.
        if root_file.is_some() && config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(SslMode::Require);
        }
        let tls = tls_for(config.get_ssl_mode(), root_file.as_deref())?;
        Ok(Self { config, tls })
    }

    /// Also accepts a server that takes no writes, for commands that only look.
    pub(super) fn allow_standby(mut self) -> Self {
        self.config.target_session_attrs(TargetSessionAttrs::Any);
        self
    }

    /// Opens one connection. Dropping the future closes whatever it has opened.
    pub(super) async fn connect(&self) -> Result<(Client, Connection), BoxError> {
        Ok(self.config.connect(self.tls.clone()).await?)
    }
}

/// Returns the URL as tokio-postgres can read it, and the value of its `sslrootcert`.
fn split_tls_parameters(url: &str) -> Result<(String, Option<String>), BoxError> {
    let (base, query) = match url.rsplit_once('?') {
        Some((base, query)) if query.contains('=') => (base, query),
        _ => return Ok((url.to_owned(), None)),
    };

    let mut kept = Vec::new();
    let mut root_file = None;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslrootcert", path)) => {
                root_file = Some(percent_decode_str(path).decode_utf8()?.into_owned());
            }
            // Here `require` checks both the certificate and the name.
            Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
            _ => kept.push(parameter),
        }
    }

    if kept.is_empty() {
        return Ok((base.to_owned(), root_file));
    }
    Ok((format!("{base}?{}", kept.join("&")), root_file))
}

fn tls_for(mode: SslMode, root_file: Option<&str>) -> Result<PostgresTls, BoxError> {
    let trust = match (mode, root_file) {
        (SslMode::Disable, _) => return Ok(PostgresTls::unavailable()),
        (SslMode::Prefer, _) if crypto::provider().is_err() => {
            return Ok(PostgresTls::unavailable());
        }
        // An impostor could simply decline TLS, so a check would only refuse self-signed servers.
        (SslMode::Prefer, _) => Trust::AnyCertificate,
        (_, None | Some("system")) => Trust::SystemRoots,
        (_, Some(path)) => Trust::RootsIn(path),
    };
    Ok(PostgresTls::new(tls::client_config(trust)?))
}
