//! TLS for tokio-postgres, also in an application that has no crypto provider.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;

use futures_util::future::Either;
use rustls::ClientConfig;
use tokio_postgres::Socket;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::crypto::NoProvider;

/// Starts TLS on a connection whose server has agreed to it.
#[derive(Clone)]
pub(crate) struct PostgresTls(Option<MakeRustlsConnect>);

impl PostgresTls {
    pub(crate) fn new(config: ClientConfig) -> Self {
        Self(Some(MakeRustlsConnect::new(config)))
    }

    /// Returns a connector that fails if the server agrees to TLS.
    ///
    /// With tokio-postgres's `NoTls`, `sslmode=prefer` would not ask the server for TLS at all, and
    /// would silently send in plain text what the server was willing to encrypt.
    pub(crate) fn unavailable() -> Self {
        Self(None)
    }
}

impl MakeTlsConnect<Socket> for PostgresTls {
    type Stream = RustlsStream;
    type TlsConnect = Handshake;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Infallible> {
        let Some(rustls) = &mut self.0 else {
            return Ok(Handshake(None));
        };
        let connect = MakeTlsConnect::<Socket>::make_tls_connect(rustls, host)?;
        Ok(Handshake(Some(connect)))
    }
}

/// The handshake of one connection.
pub(crate) struct Handshake(Option<RustlsConnect>);

impl TlsConnect<Socket> for Handshake {
    type Stream = RustlsStream;
    type Error = io::Error;
    type Future = Either<RustlsFuture, Ready<io::Result<RustlsStream>>>;

    fn connect(self, socket: Socket) -> Self::Future {
        match self.0 {
            Some(rustls) => Either::Left(rustls.connect(socket)),
            None => Either::Right(ready(Err(io::Error::other(format!(
                "the server offers TLS, but {NoProvider} (or connect in plain text with \
                 `sslmode=disable`)"
            ))))),
        }
    }
}

// tokio-postgres-rustls does not export these types by name.
type RustlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
pub(crate) type RustlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
type RustlsFuture = <RustlsConnect as TlsConnect<Socket>>::Future;
