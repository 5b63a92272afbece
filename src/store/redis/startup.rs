//! Refuses at start-up a server or a user that the store could never work with.

use std::sync::LazyLock;

use redis::{ConnectionAddr, ConnectionInfo, InfoDict, RedisError, Script};
use rustls::crypto::CryptoProvider;

use super::error::{driver_error, is_temporary, says};
use super::request::Request;
use super::router::Router;
use super::url;
use crate::store::{Digest, StoreError};

static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("probe.lua")));

/// A key that no receipt has.
const PROBE_KEY: Digest = Digest([0; 16]);

pub(super) async fn connect(url: &str) -> Result<Router, StoreError> {
    let default_password = url::password_from_environment();
    match connect_to(url::parse(url, default_password.as_deref())?).await {
        // The variable may be meant for another server. redis-cli carries on in this case too.
        Err(error) if driver_error(&error).is_some_and(wants_no_password) => {
            connect_to(url::parse(url, None)?).await
        }
        result => result,
    }
}

async fn connect_to(info: ConnectionInfo) -> Result<Router, StoreError> {
    check_crypto_provider(info.addr())?;
    let router = Router::new(info);
    probe(&router).await?;
    warn_of_eviction(&router).await;
    Ok(router)
}

/// Returns an error if the address uses TLS and the process has no default crypto provider.
///
/// The redis crate cannot be given a provider. It calls `ClientConfig::builder()`, which in that
/// case either installs a default for the whole process or panics.
fn check_crypto_provider(address: &ConnectionAddr) -> Result<(), StoreError> {
    if matches!(address, ConnectionAddr::TcpTls { .. }) && CryptoProvider::get_default().is_none() {
        return Err(StoreError::message(
            "TLS to Redis needs a default rustls crypto provider; run `cargo add rustls@0.23` and \
             call `rustls::crypto::aws_lc_rs::default_provider().install_default()`, or the same \
             for your own provider, before connecting",
        ));
    }
    Ok(())
}

async fn probe(router: &Router) -> Result<(), StoreError> {
    let request = Request::script(&PROBE, PROBE_KEY, None);
    let Err(error) = router.send::<()>(&request).await else {
        return Ok(());
    };
    match driver_error(&error) {
        Some(cause) if is_temporary(cause) => {
            tracing::warn!(%error, "Redis cannot serve yet");
            Ok(())
        }
        Some(cause) if cause.code() == Some("NOPERM") => Err(error.context(
            "the user may not run the store's scripts; `~webhook:* +@all -@dangerous` is enough",
        )),
        _ => Err(error),
    }
}

async fn warn_of_eviction(router: &Router) {
    // Managed servers often forbid `CONFIG`. If `INFO` is forbidden too, there is no way to know.
    let request = Request::command(PROBE_KEY, redis::cmd("INFO")).arg("memory");
    if let Ok(info) = router.send::<InfoDict>(&request).await
        && let Some(policy) = info.get::<String>("maxmemory_policy")
        && policy != "noeviction"
    {
        tracing::warn!(
            policy,
            "Redis may evict receipts, and their deliveries can then run again; set \
             maxmemory-policy to noeviction"
        );
    }
}

fn wants_no_password(error: &RedisError) -> bool {
    says(error, "without any password configured")
}
