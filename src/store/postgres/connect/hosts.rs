//! The hosts that a connection string lists, and their addresses.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::parameters::Parameters;
use crate::error::ConfigError;

const DEFAULT_PORT: u16 = 5432;

/// Where Linux distributions put the server's socket, and where PostgreSQL's own build does.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// One entry of the lists `host`, `hostaddr` and `port`.
#[derive(Clone, PartialEq)]
pub(super) struct Host {
    /// A name, an IP address or a socket's folder. `None` stands for this machine.
    name: Option<String>,
    /// The IP address to use instead of resolving the name.
    hostaddr: Option<String>,
    pub(super) port: u16,
}

/// A place where a server may listen.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Address {
    Tcp(SocketAddr),
    /// The folder of a Unix socket.
    Socket(PathBuf),
}

impl Host {
    /// Returns the listed hosts, of which there is always at least one.
    pub(super) fn list(parameters: &Parameters) -> Result<Vec<Self>, ConfigError> {
        let names = parameters.list("host");
        let hostaddrs = parameters.list("hostaddr");
        let mut ports = parameters.list("port");
        let count = names.len().max(hostaddrs.len()).max(1);
        if !names.is_empty() && !hostaddrs.is_empty() && names.len() != hostaddrs.len() {
            return Err(parameters.invalid("hostaddr", "must list one address for each host"));
        }
        if ports.len() == 1 {
            ports = ports.repeat(count);
        }
        if !ports.is_empty() && ports.len() != count {
            return Err(parameters.invalid("port", "must list one port, or one for each host"));
        }

        let mut hosts = Vec::new();
        for index in 0..count {
            let port = match item(&ports, index).map(|port| port.trim().parse()) {
                None => DEFAULT_PORT,
                Some(Ok(port @ 1..)) => port,
                Some(_) => {
                    return Err(parameters.invalid("port", "must be a number from 1 to 65535"));
                }
            };
            let hostaddr = item(&hostaddrs, index);
            if hostaddr.is_some_and(|address| !is_ip_address(address)) {
                return Err(parameters.invalid("hostaddr", "must be an IP address"));
            }
            hosts.push(Self {
                name: item(&names, index).or(hostaddr).map(str::to_owned),
                hostaddr: hostaddr.map(str::to_owned),
                port,
            });
        }
        Ok(hosts)
    }

    /// Returns the name that the server's certificate should have.
    pub(super) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("localhost")
    }

    /// Returns the name under which the password file lists this host.
    pub(super) fn name_in_password_file(&self) -> &str {
        if Some(self.name()) == default_socket_folder(&SOCKET_FOLDERS) {
            return "localhost";
        }
        self.name()
    }

    /// Returns the folder of this host's Unix socket, if it is reached through one.
    pub(super) fn socket_folder(&self) -> Option<PathBuf> {
        if !cfg!(unix) || self.hostaddr.is_some() {
            return None;
        }
        let Some(name) = &self.name else {
            return local_socket(&SOCKET_FOLDERS, self.port);
        };
        match name.strip_prefix('@') {
            // A name in Linux's abstract namespace starts with a zero byte.
            Some(abstract_name) => Some(format!("\0{abstract_name}").into()),
            None => name.starts_with('/').then(|| name.into()),
        }
    }

    /// Returns the host's current addresses, of which there is always at least one.
    pub(super) async fn resolve(&self) -> io::Result<Vec<Address>> {
        if let Some(folder) = self.socket_folder() {
            return Ok(vec![Address::Socket(folder)]);
        }
        let name = self.hostaddr.as_deref().unwrap_or(self.name());
        let found = tokio::net::lookup_host((name, self.port)).await?;
        let mut addresses = Vec::new();
        for address in found.map(Address::Tcp) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        Ok(addresses)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name(), self.port)
    }
}

/// Returns an item of a list, unless it is absent or empty.
fn item<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|item| !item.is_empty())
}

fn is_ip_address(text: &str) -> bool {
    let (address, _zone) = text.split_once('%').unwrap_or((text, ""));
    address.parse::<std::net::IpAddr>().is_ok()
}

/// Returns the default socket folder if a server on this port has its socket there.
fn local_socket(folders: &[&str], port: u16) -> Option<PathBuf> {
    let folder = Path::new(default_socket_folder(folders)?);
    let socket = folder.join(format!(".s.PGSQL.{port}"));
    socket.exists().then(|| folder.to_owned())
}

/// Only the first folder that exists counts, because any user can put a socket in `/tmp`.
fn default_socket_folder<'a>(folders: &[&'a str]) -> Option<&'a str> {
    folders
        .iter()
        .copied()
        .find(|folder| Path::new(folder).is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::postgres::connect::environment::Environment;

    fn hosts(text: &str) -> Result<String, ConfigError> {
        let hosts = Host::list(&Parameters::gather(text, &Environment::default())?)?;
        let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
        Ok(hosts.join(", "))
    }

    #[test]
    fn hosts_are_paired_with_ports() {
        for (text, expected) in [
            ("postgres://", "localhost port 5432"),
            ("postgres://a:1,b", "a port 1, b port 5432"),
            (
                "host=a,,/run port=1",
                "a port 1, localhost port 1, /run port 1",
            ),
            ("host=a, hostaddr=::1,::2", "a port 5432, ::2 port 5432"),
        ] {
            assert_eq!(hosts(text).unwrap(), expected);
        }
    }

    #[test]
    fn lists_that_do_not_fit_are_refused() {
        for (text, cause) in [
            ("host=a,b,c port=1,2", "`port`"),
            ("port=0", "`port`"),
            ("port=65536", "`port`"),
            ("host=a,b hostaddr=::1", "`hostaddr`"),
            ("hostaddr=a", "`hostaddr`"),
        ] {
            let error = hosts(text).unwrap_err();
            assert!(error.to_string().contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_default_socket_is_looked_for_in_the_first_folder_that_exists() {
        let empty = tempfile::tempdir().unwrap();
        let served = tempfile::tempdir().unwrap();
        std::fs::write(served.path().join(".s.PGSQL.7"), "").unwrap();
        let empty = empty.path().to_str().unwrap();
        let served = served.path().to_str().unwrap();
        let missing = format!("{empty}/missing");

        assert_eq!(local_socket(&[&missing, served], 7), Some(served.into()));
        assert_eq!(local_socket(&[&missing, served], 8), None);
        assert_eq!(local_socket(&[empty, served], 7), None);
    }
}
