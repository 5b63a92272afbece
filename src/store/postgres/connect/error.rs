//! Says why no server would do, and what to change.

use std::error::Error;
use std::{fmt, io};

use rustls::CertificateError;

use super::hosts::{Address, Host};
use crate::error::{BoxError, chain, one_line};

/// Every address has failed.
///
/// The source is the first of the driver's errors. Without one it is an [`io::Error`], such as for
/// a timeout, a name that does not resolve, or a read-only server.
#[derive(Debug)]
pub(super) struct ConnectError(pub(super) Vec<Failure>);

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "cannot connect to";
        for Failure { place, cause } in &self.0 {
            write!(f, "{separator} {place}: {}", one_line(&**cause))?;
            separator = "; nor to";
        }
        match self.0.iter().find_map(Failure::advice) {
            Some(advice) => write!(f, "; {advice}"),
            None => Ok(()),
        }
    }
}

impl Error for ConnectError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        let from_driver = self
            .0
            .iter()
            .find(|failure| failure.cause.is::<tokio_postgres::Error>());
        Some(&*from_driver.or(self.0.first())?.cause)
    }
}

/// Why one host or address has failed.
#[derive(Debug)]
pub(super) struct Failure {
    place: String,
    cause: BoxError,
}

impl Failure {
    pub(super) fn new(host: &Host, address: Option<&Address>, cause: BoxError) -> Self {
        let place = match address {
            Some(Address::Tcp(address)) if address.ip().to_string() != host.name() => {
                format!("{host} ({})", address.ip())
            }
            _ => host.to_string(),
        };
        Self { place, cause }
    }

    fn advice(&self) -> Option<&'static str> {
        // `io::Error::source` skips the error that it wraps.
        let tls_error = chain(&*self.cause)
            .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())?;
        match tls_error {
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => Some(
                "connect to a name in the certificate, or check only who issued it with \
                 `sslmode=verify-ca` and `sslrootcert=FILE`",
            ),
            rustls::Error::InvalidCertificate(_) => Some(
                "set `sslrootcert=FILE` to the certificate of the server's authority, or encrypt \
                 without checking the server with `sslmode=no-verify`",
            ),
            _ => None,
        }
    }
}
