//! The checked meaning of a connection's parameters.

use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::hosts::Host;
use super::parameters::Parameters;
use super::password_file::PasswordFile;
use super::role::SessionAttrs;
use super::tls::TlsSettings;
use crate::error::ConfigError;

const DEFAULT_APPLICATION_NAME: &str = "tower-webhook";
const DEFAULT_CONNECT_TIMEOUT_SECONDS: u32 = 5;

// With these defaults, a connection notices within 30 seconds that its server has vanished, whether
// it is idle or sending. The system's defaults take hours.
const KEEPALIVE_IDLE_SECONDS: u32 = 15;
const KEEPALIVE_INTERVAL_SECONDS: u32 = 5;
const KEEPALIVE_COUNT: u32 = 3;
const TCP_USER_TIMEOUT_MILLIS: u32 = 30_000;

pub(super) struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles_hosts: bool,
    pub(super) session_attrs: SessionAttrs,
    /// The time limit for resolving one name, and for the whole handshake with one address.
    pub(super) connect_timeout: Duration,
    pub(super) tls: TlsSettings,
    /// The driver's settings that are the same for every host.
    config: Config,
    /// Where to look for the password, if none was given.
    password_file: Option<PathBuf>,
}

/// What the password file and the certificate files held when a connection was asked for.
pub(super) struct Credentials {
    passwords: PasswordFile,
    /// An error here matters only if a server agrees to TLS.
    pub(super) rustls: Result<MakeRustlsConnect, ConfigError>,
}

impl Settings {
    pub(super) fn new(
        parameters: &Parameters,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let hosts = Host::list(parameters)?;
        let tls = TlsSettings::new(parameters, environment)?;
        if tls.is_required() && hosts.iter().any(|host| host.socket_folder().is_none()) {
            tls.load()?;
        }

        let mut config = login_config(parameters)?;
        set_keepalives(&mut config, parameters)?;
        let password_file = match (parameters.get("password"), parameters.get("passfile")) {
            (Some(_), _) => None,
            (None, Some(path)) => Some(path.into()),
            (None, None) => environment.password_file(),
        };
        let orders = [("disable", false), ("random", true)];
        let timeout = positive(
            parameters,
            "connect_timeout",
            DEFAULT_CONNECT_TIMEOUT_SECONDS,
        )?;
        Ok(Self {
            hosts,
            shuffles_hosts: parameters.choice("load_balance_hosts", &orders)? == Some(true),
            session_attrs: SessionAttrs::new(parameters)?,
            connect_timeout: Duration::from_secs(timeout.into()),
            tls,
            config,
            password_file,
        })
    }

    /// Reads the files that may have been rotated since the last connection. This blocks.
    pub(super) fn read_credentials(&self) -> Credentials {
        let passwords = match &self.password_file {
            Some(path) => PasswordFile::read(path),
            None => PasswordFile::default(),
        };
        Credentials {
            passwords,
            rustls: self.tls.load(),
        }
    }

    /// Returns the driver's settings for a host, with its port and password but no address.
    pub(super) fn config_for(&self, host: &Host, credentials: &Credentials) -> Config {
        let mut config = self.config.clone();
        config.port(host.port);
        let wanted = [
            host.name_in_password_file(),
            &host.port.to_string(),
            self.config.get_dbname().unwrap_or_default(),
            self.config.get_user().unwrap_or_default(),
        ];
        if let Some(password) = credentials.passwords.find(wanted) {
            config.password(password);
        }
        config
    }
}

fn login_config(parameters: &Parameters) -> Result<Config, ConfigError> {
    let mut config = Config::new();
    let user = match parameters.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|error| {
            ConfigError::caused_by(
                "`user` is not set, and this process's user has no name",
                error,
            )
        })?,
    };
    config.dbname(parameters.get("dbname").unwrap_or(&user));
    config.user(user);
    if let Some(password) = parameters.get("password") {
        config.password(password);
    }
    if let Some(options) = parameters.options() {
        config.options(options);
    }

    let application_name = parameters
        .get("application_name")
        .or(parameters.get("fallback_application_name"))
        .unwrap_or(DEFAULT_APPLICATION_NAME);
    config.application_name(application_name);

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    Ok(config)
}

fn set_keepalives(config: &mut Config, parameters: &Parameters) -> Result<(), ConfigError> {
    let idle = positive(parameters, "keepalives_idle", KEEPALIVE_IDLE_SECONDS)?;
    let interval = positive(
        parameters,
        "keepalives_interval",
        KEEPALIVE_INTERVAL_SECONDS,
    )?;
    let count = positive(parameters, "keepalives_count", KEEPALIVE_COUNT)?;
    let user_timeout = positive(parameters, "tcp_user_timeout", TCP_USER_TIMEOUT_MILLIS)?;
    config
        .keepalives(parameters.integer("keepalives")? != Some(0))
        .keepalives_idle(Duration::from_secs(idle.into()))
        .keepalives_interval(Duration::from_secs(interval.into()))
        .keepalives_retries(count)
        .tcp_user_timeout(Duration::from_millis(user_timeout.into()));
    Ok(())
}

/// Returns a parameter's value if it is above zero, and otherwise `default`.
fn positive(parameters: &Parameters, key: &str, default: u32) -> Result<u32, ConfigError> {
    match parameters.integer(key)? {
        Some(value @ 1..) => Ok(value.unsigned_abs()),
        _ => Ok(default),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        let environment = Environment::default();
        let parameters = Parameters::gather(text, &environment).unwrap();
        Settings::new(&parameters, &environment).unwrap()
    }

    #[test]
    fn by_default_a_vanished_server_is_noticed_within_thirty_seconds() {
        let config = settings("host=db").config;
        let probing = config.get_keepalives_interval().unwrap();
        let probing = probing * config.get_keepalives_retries().unwrap();
        assert!(config.get_keepalives());
        assert_eq!((config.get_keepalives_idle() + probing).as_secs(), 30);
        assert_eq!(config.get_tcp_user_timeout().unwrap().as_secs(), 30);
    }

    #[test]
    fn given_values_replace_the_defaults() {
        let settings = settings(
            "host=db user=app connect_timeout=9 keepalives_idle=90 keepalives_retries=7 \
             tcp_user_timeout=1500 fallback_application_name=bot",
        );
        assert_eq!(settings.connect_timeout.as_secs(), 9);
        let config = settings.config;
        assert_eq!(config.get_dbname(), Some("app"));
        assert_eq!(config.get_application_name(), Some("bot"));
        assert_eq!(config.get_keepalives_idle().as_secs(), 90);
        assert_eq!(config.get_keepalives_retries(), Some(7));
        assert_eq!(config.get_tcp_user_timeout().unwrap().as_millis(), 1500);
    }
}
