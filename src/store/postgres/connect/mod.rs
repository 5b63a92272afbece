//! Turns a connection string into connections, as libpq does.
//!
//! tokio-postgres has a parser and a loop over hosts of its own. They know only some of libpq's
//! parameters, read no variables or files, and wait for ever on a server that has frozen.

mod attempt;
mod environment;
mod error;
mod failover;
mod hosts;
mod keywords;
mod parameters;
mod password_file;
mod pem;
mod race;
mod role;
mod service_file;
mod settings;
mod syntax;
mod tls;

use std::sync::Arc;

use tokio_postgres::{Client, Socket};

use self::environment::Environment;
use self::failover::Failover;
use self::parameters::Parameters;
use self::settings::Settings;
use crate::error::BoxError;
use crate::net::postgres::RustlsStream;

/// The half of a connection that does its I/O. The client works only while this is polled.
pub(super) type Connection = tokio_postgres::Connection<Socket, RustlsStream>;

/// Everything that is needed to open a connection. Clones share what they learn about the servers.
#[derive(Clone)]
pub(super) struct Target {
    settings: Arc<Settings>,
    allows_standby: bool,
    failover: Arc<Failover>,
}

impl Target {
    /// Reads a URL or a `key=value` string, and fills its gaps from the service file and the `PG*`
    /// variables.
    pub(super) fn parse(connection_string: &str) -> Result<Self, BoxError> {
        let environment = Environment::of_process();
        let parameters = Parameters::gather(connection_string, &environment)?;
        Ok(Self {
            settings: Arc::new(Settings::new(&parameters, &environment)?),
            allows_standby: false,
            failover: Arc::default(),
        })
    }

    /// Also accepts a server that takes no writes, for commands that only look.
    pub(super) fn allow_standby(self) -> Self {
        Self {
            settings: self.settings,
            allows_standby: true,
            failover: Arc::default(),
        }
    }

    /// Opens one connection. Dropping the future closes whatever it has opened.
    ///
    /// Names are resolved, and the password file and the certificates are read, on every call.
    pub(super) async fn connect(&self) -> Result<(Client, Connection), BoxError> {
        let roles = self.settings.session_attrs.roles(self.allows_standby)?;
        let settings = self.settings.clone();
        let credentials = tokio::task::spawn_blocking(move || settings.read_credentials()).await?;
        let connecting = self.failover.connect(&self.settings, &credentials, roles);
        Ok(connecting.await?)
    }
}
