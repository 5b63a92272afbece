//! Finds the application's rustls crypto provider.
//!
//! The library neither compiles a provider in nor installs one. A second compiled-in provider
//! would make the application's own `ClientConfig::builder()` panic, and an installed one would
//! take the choice away from it.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns the process's default provider or, if none is installed, the one that the application's
/// build has compiled into rustls.
pub(crate) fn provider() -> Result<Arc<CryptoProvider>, NoProvider> {
    match CryptoProvider::get_default() {
        Some(installed) => Ok(installed.clone()),
        None => compiled_in().map(Arc::new).ok_or(NoProvider),
    }
}

/// The application has no crypto provider.
#[derive(Debug)]
pub(crate) struct NoProvider;

impl fmt::Display for NoProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "this application has no rustls crypto provider; run `cargo add rustls@0.23`, or \
             install a provider with `CryptoProvider::install_default`",
        )
    }
}

impl Error for NoProvider {}

/// Returns a provider that rustls was built with, and prefers aws-lc-rs if it has both.
///
/// `cfg` cannot test the features of another crate, and rustls reveals its own choice only by
/// installing it. So name resolution does the test. rustls has the modules `crypto::aws_lc_rs` and
/// `crypto::ring` only when their features are on, and then the glob import in this function
/// shadows the fallback module of the same name below. `into` turns either return type into an
/// `Option`.
#[allow(
    deprecated,
    unused_imports,
    clippy::useless_conversion,
    reason = "which of these apply depends on the features of rustls"
)]
fn compiled_in() -> Option<CryptoProvider> {
    use rustls::crypto::*;

    let preferred: Option<CryptoProvider> = aws_lc_rs::default_provider().into();
    preferred.or_else(|| ring::default_provider().into())
}

#[allow(dead_code, reason = "shadowed when rustls has this provider")]
mod aws_lc_rs {
    pub(super) fn default_provider() -> Option<super::CryptoProvider> {
        None
    }
}

#[allow(dead_code, reason = "shadowed when rustls has this provider")]
mod ring {
    pub(super) fn default_provider() -> Option<super::CryptoProvider> {
        None
    }
}
