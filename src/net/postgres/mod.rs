//! TLS for tokio-postgres that accepts the certificates that libpq accepts.

mod certificate;
mod connector;
mod verifier;

pub(crate) use self::certificate::certified_key;
pub(crate) use self::connector::{Connector, RustlsStream};
pub(crate) use self::verifier::{NameCheck, PrivateRoots, Trust, UNNAMEABLE_HOST, Verifier};
