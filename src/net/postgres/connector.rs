//! Starts TLS for tokio-postgres, also in an application that has no crypto provider.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::Either;
use tokio_postgres::Socket;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::ConfigError;

/// Starts TLS on a connection whose server has agreed to it.
#[derive(Clone)]
pub(crate) struct Connector {
    rustls: Result<MakeRustlsConnect, ConfigError>,
    server_name: String,
    has_started: Arc<AtomicBool>,
}

impl Connector {
    /// Returns a connector for the server whose certificate should name `server_name`.
    ///
    /// If `rustls` is an error, the connector returns it once the server agrees to TLS. With
    /// tokio-postgres's `NoTls`, `sslmode=prefer` would not ask the server for TLS at all, and
    /// would silently send in plain text what the server was willing to encrypt.
    pub(crate) fn new(rustls: Result<MakeRustlsConnect, ConfigError>, server_name: String) -> Self {
        Self {
            rustls,
            server_name,
            has_started: Arc::default(),
        }
    }

    /// Returns whether this connector, or a clone of it, has started a handshake.
    pub(crate) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }
}

impl MakeTlsConnect<Socket> for Connector {
    type Stream = RustlsStream;
    type TlsConnect = Self;
    type Error = Infallible;

    fn make_tls_connect(&mut self, _address: &str) -> Result<Self, Infallible> {
        Ok(self.clone())
    }
}

impl TlsConnect<Socket> for Connector {
    type Stream = RustlsStream;
    type Error = io::Error;
    type Future = Either<RustlsFuture, Ready<io::Result<RustlsStream>>>;

    fn connect(self, socket: Socket) -> Self::Future {
        self.has_started.store(true, Ordering::Relaxed);
        match self.rustls {
            Ok(mut rustls) => {
                let Ok(handshake) =
                    MakeTlsConnect::<Socket>::make_tls_connect(&mut rustls, &self.server_name);
                Either::Left(handshake.connect(socket))
            }
            Err(error) => Either::Right(ready(Err(io::Error::other(error)))),
        }
    }
}

// tokio-postgres-rustls does not export these types by name.
pub(crate) type RustlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
type RustlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
type RustlsFuture = <RustlsConnect as TlsConnect<Socket>>::Future;
