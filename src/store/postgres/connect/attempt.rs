//! Connects to one address.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};

use rustls::pki_types::ServerName;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};

use super::Connection;
use super::hosts::{Address, Host};
use super::role::Role;
use super::settings::{Credentials, Settings};
use super::tls::Encryption;
use crate::error::BoxError;
use crate::net::postgres::{Connector, UNNAMEABLE_HOST};

/// One try to get a connection to a server that has a certain role.
pub(super) struct Attempt<'a> {
    pub(super) settings: &'a Settings,
    pub(super) credentials: &'a Credentials,
    pub(super) role: Role,
    pub(super) host: &'a Host,
    pub(super) address: &'a Address,
}

impl Attempt<'_> {
    /// Logs in and checks the server's role. This has no time limit.
    pub(super) async fn run(&self) -> Result<(Client, Connection), BoxError> {
        let (client, mut connection) = self.log_in().await?;
        // The query makes progress only while the connection is polled.
        let mismatch = tokio::select! {
            biased;
            mismatch = self.role.mismatch(&client) => mismatch?,
            ended = &mut connection => {
                ended?;
                return Err(io::Error::from(io::ErrorKind::ConnectionAborted).into());
            }
        };
        let Some(mismatch) = mismatch else {
            return Ok((client, connection));
        };

        // Say goodbye, or the server logs a broken connection for every look at it.
        drop(client);
        let _ = connection.await;
        Err(io::Error::other(mismatch).into())
    }

    async fn log_in(&self) -> Result<(Client, Connection), Error> {
        let mut config = self.settings.config_for(self.host, self.credentials);
        let address = match self.address {
            Address::Tcp(address) => address,
            Address::Socket(folder) => {
                // libpq ignores `sslmode` on a Unix socket, where the server offers no TLS.
                #[cfg(unix)]
                config.host_path(folder);
                return connect(&mut config, SslMode::Disable, &self.connector("")).await;
            }
        };
        config.host(ip_and_zone(address));
        config.ssl_negotiation(self.settings.tls.negotiation);
        let tls = self.connector(&server_name(self.host.name()));

        let encryption = self.settings.tls.encryption;
        let mode = match encryption {
            Encryption::Never | Encryption::Allowed => SslMode::Disable,
            Encryption::Preferred => SslMode::Prefer,
            Encryption::Required => SslMode::Require,
        };
        let refusal = match connect(&mut config, mode, &tls).await {
            Err(error) if is_refused_by_rule(&error) => error,
            result => return result,
        };

        // `pg_hba.conf` may admit this client only with TLS, or only without. A failed handshake
        // is no reason to go on in plain text, since libpq might have completed it.
        let other_mode = match encryption {
            Encryption::Allowed => SslMode::Prefer,
            Encryption::Preferred if tls.has_started() => SslMode::Disable,
            _ => return Err(refusal),
        };
        match connect(&mut config, other_mode, &tls).await {
            Err(error) if is_refused_by_rule(&error) => Err(refusal),
            result => result,
        }
    }

    fn connector(&self, server_name: &str) -> Connector {
        Connector::new(self.credentials.rustls.clone(), server_name.to_owned())
    }
}

async fn connect(
    config: &mut Config,
    mode: SslMode,
    tls: &Connector,
) -> Result<(Client, Connection), Error> {
    config.ssl_mode(mode).connect(tls.clone()).await
}

/// Returns the name to check the server's certificate against.
///
/// This is never the address that `host` resolves to, since whoever controls DNS chooses that.
fn server_name(host: &str) -> String {
    if let Some((address, _zone)) = host.split_once('%')
        && address.parse::<Ipv6Addr>().is_ok()
    {
        return address.to_owned();
    }
    match ServerName::try_from(host) {
        Ok(_) => host.to_owned(),
        Err(_) => UNNAMEABLE_HOST.to_string(),
    }
}

/// Returns whether the server has turned the client away for a reason other than its password.
fn is_refused_by_rule(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// Writes an IP address as text. The driver's `hostaddr` would lose the zone of a link-local one.
fn ip_and_zone(address: &SocketAddr) -> String {
    match address {
        SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
        _ => address.ip().to_string(),
    }
}
