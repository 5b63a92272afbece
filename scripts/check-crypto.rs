//! The application that `scripts/check-crypto` builds with each set of crypto providers.

use std::fmt::{Debug, Display};
use std::{env, fs};

use rustls::crypto::CryptoProvider;
use tower_webhook::recovery::{Credential, GitHubApi};
use tower_webhook::store::{PostgresStore, RedisStore};
use tower_webhook::worker::Forward;
use tower_webhook::{BoxError, Secrets};

const HTTPS_URL: &str = "https://localhost/";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let secrets = Secrets::new("a secret")?;
    let key = fs::read(env::var("KEY_FILE")?)?;
    let plain_server = env::var("TEST_POSTGRES_URL")?;
    let tls_server = env::var("TEST_TLS_POSTGRES_URL")?.replace("127.0.0.1", "localhost");
    let roots = format!("{}/ca.pem", env::var("TEST_CERTIFICATES")?);
    let verified_server = format!("{tls_server}?sslmode=verify-full&sslrootcert={roots}");
    let redis = env::var("TEST_REDIS_URL")?;

    // Plain text needs no provider.
    let _ = Forward::new("http://localhost/", secrets.clone())?;
    let _ = GitHubApi::new("http://localhost/", Credential::token(secrets.clone()))?;
    PostgresStore::connect(&plain_server).await?;
    PostgresStore::connect(&format!("{tls_server}?sslmode=disable")).await?;
    RedisStore::connect(&redis).await?;

    // TLS and signing work with any provider, and name the cure without one.
    needs_a_provider(Forward::new(HTTPS_URL, secrets.clone()));
    needs_a_provider(GitHubApi::new(HTTPS_URL, Credential::anonymous()));
    needs_a_provider(Credential::app("1", key));
    needs_a_provider(PostgresStore::connect(&tls_server).await);
    needs_a_provider(PostgresStore::connect(&verified_server).await);

    // The redis crate works only with an installed provider.
    let redis_over_tls = RedisStore::connect(&redis.replace("redis:", "rediss:")).await;
    fails_with(redis_over_tls, "install_default");

    assert!(CryptoProvider::get_default().is_none());

    // With exactly one provider, rustls picks it for the application's own clients.
    if cfg!(feature = "ring") != cfg!(feature = "aws-lc") {
        #[allow(deprecated)]
        let _ = rustls::ClientConfig::builder();
    }

    // An installed provider wins over those compiled in. This one is recognised by not working.
    #[cfg(all(feature = "ring", feature = "aws-lc"))]
    {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.cipher_suites.clear();
        provider.install_default().unwrap();
        fails_with(Forward::new(HTTPS_URL, secrets), "cipher suites");
    }
    Ok(())
}

#[track_caller]
fn needs_a_provider(result: Result<impl Debug, impl Debug + Display>) {
    if cfg!(any(feature = "ring", feature = "aws-lc")) {
        result.unwrap();
    } else {
        fails_with(result, "cargo add rustls");
    }
}

#[track_caller]
fn fails_with(result: Result<impl Debug, impl Display>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
