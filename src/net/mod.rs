//! Outgoing connections: the HTTP client and TLS.

#[cfg(feature = "forward")]
pub(crate) mod client;
#[cfg(any(feature = "postgres", feature = "forward"))]
pub(crate) mod crypto;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "forward")]
pub(crate) mod retry_after;
#[cfg(any(feature = "postgres", feature = "forward"))]
pub(crate) mod tls;
