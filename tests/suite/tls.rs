//! TLS, on the crypto provider that the application has chosen.
//!
//! No test in this binary installs a default provider, so each can check that the library has not
//! either. `scripts/check-package` tries the builds that have one provider or none.

use rustls::crypto::CryptoProvider;

use crate::support::*;

#[cfg(feature = "forward")]
#[test]
fn an_https_client_installs_no_provider() {
    let _forward = worker::Forward::new("https://localhost/", secrets()).unwrap();
    assert!(CryptoProvider::get_default().is_none());
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn postgres_installs_no_provider() {
    Database::new().await.store().await;
    assert!(CryptoProvider::get_default().is_none());
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn redis_asks_for_a_default_provider_and_installs_none() {
    let (_socket, nobody) = refusing_port();
    for scheme in ["rediss", "REDISS", "valkeys"] {
        let store = RedisStore::connect(&format!("{scheme}://{nobody}")).await;
        let message = store.unwrap_err().to_string();
        assert!(message.contains("install_default"), "{scheme}: {message}");
    }
    assert!(CryptoProvider::get_default().is_none());
}

#[cfg(feature = "cli")]
mod program {
    use std::io::{self, Read, Write};
    use std::net::{TcpListener, TcpStream};

    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    use crate::support::*;

    /// A host, the file of trusted roots, and whether a client should accept the server.
    const CASES: [(&str, &str, bool); 3] = [
        ("localhost", "server.pem", false),
        ("127.0.0.1", "ca.pem", false),
        ("localhost", "ca.pem", true),
    ];

    #[tokio::test]
    #[ignore = "needs certificates; run scripts/test"]
    async fn forwarding_checks_the_certificate_and_the_name() {
        let dir = scratch();
        for (host, roots, is_trusted) in CASES {
            let (port, destination) = https_server();
            let arguments = format!("serve --dedupe memory --forward https://{host}:{port}/");
            let mut command = cli(dir.path(), &arguments);
            let relay = Process::listening(command.env("SSL_CERT_FILE", path(roots))).await;

            let status = Http::new().deliver(relay.addr, &push(1)).await.status;
            let expected = if is_trusted { 200 } else { 502 };
            assert_eq!(status, expected, "{}", relay.stderr());
            assert_eq!(destination.join().unwrap().is_ok(), is_trusted);
        }
    }

    #[tokio::test]
    #[ignore = "needs certificates; run scripts/test"]
    async fn send_checks_the_certificate_and_the_name() {
        let dir = scratch();
        std::fs::write(dir.path().join("push.json"), payload()).unwrap();
        for (host, roots, is_trusted) in CASES {
            let (port, receiver) = https_server();
            let arguments = format!("send https://{host}:{port}/ --event push --file push.json");
            let finished = run(cli(dir.path(), &arguments).env("SSL_CERT_FILE", path(roots))).await;

            if is_trusted {
                assert!(finished.ok().starts_with("204"));
            } else {
                finished.fails_with("certificate");
            }
            assert_eq!(receiver.join().unwrap().is_ok(), is_trusted);
        }
    }

    fn path(file: &str) -> String {
        format!("{}/{file}", server("TEST_CERTIFICATES"))
    }

    fn payload() -> Bytes {
        push(1).delivery().payload().clone()
    }

    /// Serves one connection as `localhost`. The thread succeeds if it has received the payload.
    fn https_server() -> (u16, std::thread::JoinHandle<io::Result<()>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let thread = std::thread::spawn(move || receive_payload(listener.accept()?.0));
        (port, thread)
    }

    fn receive_payload(socket: TcpStream) -> io::Result<()> {
        let connection = ServerConnection::new(Arc::new(server_config())).unwrap();
        let mut stream = StreamOwned::new(connection, socket);
        let payload = payload();
        let mut request = Vec::new();
        while !request.ends_with(&payload) {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            request.extend(byte);
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
    }

    fn server_config() -> ServerConfig {
        let certificate = CertificateDer::from_pem_file(path("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(path("server.key")).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap()
    }
}
