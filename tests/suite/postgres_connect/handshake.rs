//! The TLS handshake itself, against a stand-in for servers that PostgreSQL 15 cannot play.

use std::io;
use std::net::TcpListener;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection};

use super::certificates::{Certificate, LOCALHOST, VERSION_1};
use super::*;

#[tokio::test]
#[ignore = "needs openssl; run scripts/test"]
async fn the_server_must_hold_the_key_of_its_certificate() {
    for extensions in [LOCALHOST, VERSION_1] {
        let pinned = Certificate::self_signed("localhost", extensions).await;
        let other = Certificate::self_signed("localhost", extensions).await;
        for version in ["TLSv1.2", "TLSv1.3"] {
            let query = pinned.as_root("verify-full") + "&ssl_max_protocol_version=" + version;
            handshake(&pinned.file, &pinned.key, &query).await.unwrap();
            handshake(&pinned.file, &other.key, &query)
                .await
                .unwrap_err();
        }
    }
}

#[tokio::test]
#[ignore = "needs openssl; run scripts/test"]
async fn the_client_names_the_protocol_and_unless_told_otherwise_the_host() {
    let pinned = Certificate::self_signed("localhost", LOCALHOST).await;
    for (sslsni, expected) in [("1", Some("localhost")), ("0", None)] {
        let query = pinned.as_root("verify-full") + "&sslsni=" + sslsni;
        let session = handshake(&pinned.file, &pinned.key, &query).await.unwrap();
        assert_eq!(session.server_name(), expected);
        assert_eq!(session.alpn_protocol().unwrap(), b"postgresql");
    }
}

/// Lets the store connect with `sslnegotiation=direct` to a server that hangs up after the
/// handshake. Returns the server's side of that.
async fn handshake(certificate: &str, key: &str, query: &str) -> io::Result<ServerConnection> {
    let mut session = ServerConnection::new(Arc::new(server_config(certificate, key))).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept()?;
        session.complete_io(&mut socket)?;
        Ok(session)
    });

    let url = format!("postgres://localhost:{port}?hostaddr=127.0.0.1&sslnegotiation=direct");
    refuses(&format!("{url}&{query}"), "cannot connect").await;
    server.join().unwrap()
}

/// Returns settings that present `certificate` and sign with `key`, whether or not they match.
fn server_config(certificate: &str, key: &str) -> ServerConfig {
    #[allow(deprecated, reason = "ring is the provider that every test build has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let pair = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config
}
