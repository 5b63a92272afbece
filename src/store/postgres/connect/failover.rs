//! Finds a server that will do among all the addresses of all the hosts.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use tokio_postgres::Client;

use super::Connection;
use super::attempt::Attempt;
use super::error::{ConnectError, Failure};
use super::hosts::{Address, Host};
use super::race::{STAGGER, race};
use super::role::Role;
use super::settings::{Credentials, Settings};
use crate::error::BoxError;

/// How long the server that last worked is tried alone, unless it fails sooner.
///
/// An old primary that thaws after a failover still accepts writes, and loses them. It must not win
/// just because the new primary is busy.
const LAST_SERVER_HEAD_START: Duration = Duration::from_secs(2);

/// How long a server in the preferred role is looked for before any other will do.
const PREFERRED_ROLE_HEAD_START: Duration = Duration::from_secs(1);

/// Remembers the server that last worked.
#[derive(Default)]
pub(super) struct Failover {
    last_server: Mutex<Option<Server>>,
}

#[derive(Clone, PartialEq)]
struct Server {
    host: Host,
    address: Address,
}

impl Failover {
    /// Connects to a server that has one of `roles`, and prefers the first of them.
    pub(super) async fn connect(
        &self,
        settings: &Settings,
        credentials: &Credentials,
        roles: Vec<Role>,
    ) -> Result<(Client, Connection), ConnectError> {
        loop {
            let search = Search {
                settings,
                credentials,
                last_server: self.last_server.lock().unwrap().clone(),
            };
            let (server, opened) = search.by_role(&roles).await?;

            // If another call has moved to a different server meanwhile, this connection may lead
            // to the one that it left behind.
            let mut last_server = self.last_server.lock().unwrap();
            if *last_server == search.last_server || last_server.as_ref() == Some(&server) {
                *last_server = Some(server);
                return Ok(opened);
            }
        }
    }
}

/// One pass over the hosts.
struct Search<'a> {
    settings: &'a Settings,
    credentials: &'a Credentials,
    last_server: Option<Server>,
}

type Found = (Server, (Client, Connection));

impl Search<'_> {
    async fn by_role(&self, roles: &[Role]) -> Result<Found, ConnectError> {
        let searches = roles.iter().map(|&role| self.among_hosts(role)).collect();
        // The last role is the least demanding, so its failures say what is really wrong.
        race(searches, PREFERRED_ROLE_HEAD_START)
            .await
            .map_err(|mut failures| ConnectError(failures.pop().unwrap_or_default()))
    }

    async fn among_hosts(&self, role: Role) -> Result<Found, Vec<Failure>> {
        let mut hosts = self.settings.hosts.clone();
        let last_host = self.last_server.as_ref().map(|server| &server.host);
        let head_start = self.put_in_order(&mut hosts, last_host);

        let searches = hosts.iter().map(|host| self.among_addresses(role, host));
        race(searches.collect(), head_start)
            .await
            .map_err(|failures| failures.into_iter().flatten().collect())
    }

    async fn among_addresses(&self, role: Role, host: &Host) -> Result<Found, Vec<Failure>> {
        let resolved = self.in_time("the name's lookup", host.resolve()).await;
        let mut addresses = resolved.map_err(|cause| vec![Failure::new(host, None, cause)])?;
        let last_address = self.last_server.as_ref().map(|server| &server.address);
        let head_start = self.put_in_order(&mut addresses, last_address);

        let attempts = addresses
            .into_iter()
            .map(|address| self.at(role, host, address));
        race(attempts.collect(), head_start).await
    }

    async fn at(&self, role: Role, host: &Host, address: Address) -> Result<Found, Failure> {
        let attempt = Attempt {
            settings: self.settings,
            credentials: self.credentials,
            role,
            host,
            address: &address,
        };
        match self.in_time("the connection", attempt.run()).await {
            Ok(opened) => {
                let host = host.clone();
                Ok((Server { host, address }, opened))
            }
            Err(cause) => Err(Failure::new(host, Some(&address), cause)),
        }
    }

    /// Puts the candidate that last worked in front, and returns the head start of the first.
    fn put_in_order<T: PartialEq>(&self, candidates: &mut [T], last: Option<&T>) -> Duration {
        if self.settings.shuffles_hosts {
            fastrand::shuffle(candidates);
        }
        match candidates
            .iter()
            .position(|candidate| Some(candidate) == last)
        {
            Some(index) => {
                candidates[..=index].rotate_right(1);
                LAST_SERVER_HEAD_START
            }
            None => STAGGER,
        }
    }

    async fn in_time<T>(
        &self,
        what: &str,
        step: impl Future<Output = Result<T, impl Into<BoxError>>>,
    ) -> Result<T, BoxError> {
        let limit = self.settings.connect_timeout;
        match tokio::time::timeout(limit, step).await {
            Ok(result) => result.map_err(Into::into),
            Err(_) => {
                let message = format!("{what} timed out after {} s", limit.as_secs());
                Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
            }
        }
    }
}
