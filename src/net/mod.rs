//! Outgoing connections: the HTTP client and TLS.

#[cfg(feature = "forward")]
pub(crate) mod client;
#[cfg(any(feature = "postgres", feature = "forward"))]
pub(crate) mod tls;
