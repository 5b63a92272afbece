//! Reads a connection URL, with the TLS parameters that tokio-postgres leaves out.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::BoxError;
use crate::net::tls::{self, Trust};

#[derive(Clone)]
pub(super) struct Target {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, BoxError> {
        let (base, query) = url
            .rsplit_once('?')
            .filter(|(_, query)| query.contains('='))
            .unwrap_or((url, ""));
        let (mut parameters, mut root_file) = (Vec::new(), None);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslrootcert", path)) => {
                    root_file = Some(percent_decode_str(path).decode_utf8()?.into_owned())
                }
                Some(("sslmode", "verify-ca" | "verify-full")) => {
                    parameters.push("sslmode=require")
                }
                _ => parameters.push(parameter),
            }
        }
        let url = if parameters.is_empty() {
            base.to_owned()
        } else {
            format!("{base}?{}", parameters.join("&"))
        };
        let mut config: Config = url.parse()?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        if config.get_application_name().is_none() {
            config.application_name("tower-webhook");
        }
        // An idle listener would otherwise take two hours to notice that its peer is gone.
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(60)));

        let trust = match root_file.as_deref() {
            Some(path) if path != "system" => Trust::File(path),
            // `prefer` falls back to plain text, so a check would add nothing but refusals of self-signed servers.
            None if config.get_ssl_mode() != SslMode::Require => Trust::Anyone,
            _ => Trust::System,
        };
        let tls = MakeRustlsConnect::new(tls::client_config(trust)?);
        if root_file.is_some() && config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(SslMode::Require);
        }
        Ok(Self { config, tls })
    }
}
