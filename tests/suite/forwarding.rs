use axum::routing::post;
use tower_webhook::worker::Forward;

use crate::support::*;

#[tokio::test]
async fn a_forwarded_delivery_is_json_signed_again_with_only_kept_headers() {
    let (theirs, got) = (
        Secrets::new("whsec_dGhlaXJz").unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let noted = got.clone();
    let addr = serve(axum::Router::new().fallback(
        async move |headers: http::HeaderMap, body: Bytes| {
            noted.lock().unwrap().push((headers, body))
        },
    ))
    .await;
    let acme = provider::CustomHmac::new("acme", "x-sig")
        .prefix("v=")
        .id(provider::Location::header("x-id"))
        .event(provider::Location::header("x-event"));
    for provider in [
        Provider::github(),
        Provider::gitea(),
        Provider::custom(acme).unwrap(),
    ] {
        let (inbox, sent) = (
            Inbox::new("test", MemoryInbox::new()),
            push(1).provider(provider.clone()),
        );
        let sent = if provider.name() == "acme" {
            sent
        } else {
            sent.form()
        };
        let receiver = Webhook::builder(provider.clone(), secrets())
            .all_events()
            .inbox(&inbox)
            .unwrap();
        answer(
            receiver,
            sent.signed(&secrets())
                .with("x-github-hook-id", "7")
                .with("cookie", "x"),
        )
        .await;
        assert_eq!(
            inbox
                .worker(Forward::new(&format!("http://{addr}/hook"), theirs.clone()).unwrap())
                .drain()
                .await
                .unwrap()
                .completed,
            1
        );

        let (headers, body) = got.lock().unwrap().pop().unwrap();
        let forwarded = verify::verify(&provider, &theirs, &headers, body).unwrap();
        assert_eq!(
            (forwarded.id(), forwarded.event(), forwarded.raw_body()),
            ("id-1", "push", sent.delivery().payload())
        );
        assert_eq!(
            (
                headers.contains_key("x-github-hook-id"),
                headers.contains_key("cookie")
            ),
            (provider.name() == "github", false)
        );
    }
}

#[tokio::test]
async fn anything_but_a_timely_2xx_is_a_failure() {
    let router = axum::Router::new()
        .route("/ok", post(async || StatusCode::NO_CONTENT))
        .route(
            "/redirect",
            post(async || axum::response::Redirect::temporary("/ok")),
        )
        .route(
            "/busy",
            post(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1800")])),
        )
        .route("/slow", post(std::future::pending::<()>));
    let (addr, (_socket, nobody)) = (serve(router).await, refusing_port());
    for (url, cause, least_wait) in [
        (format!("{addr}/redirect"), "307", 0),
        (format!("{addr}/none"), "404", 0),
        (format!("{addr}/busy"), "429", 1700),
        (format!("{addr}/slow"), "no answer", 0),
        (nobody.to_string(), "refused", 0),
    ] {
        let inbox = Inbox::new("test", MemoryInbox::new());
        inbox.accept(&push(1).delivery()).await.unwrap();
        let forward = Forward::new(&format!("http://{url}"), secrets())
            .unwrap()
            .timeout(if cause == "no answer" { ms(50) } else { HOUR });
        inbox
            .worker(forward)
            .backoff(ms(60_000), HOUR)
            .drain()
            .await
            .unwrap();
        let entry = entries(&inbox).await.remove(0);
        assert!(
            entry.state == State::Failed && entry.error.as_ref().unwrap().contains(cause),
            "{entry:?}"
        );
        assert!(entry.due_at.unwrap() > entry.received_at + Duration::from_secs(least_wait));
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs certificates; run scripts/test"]
async fn https_checks_the_certificate_and_the_name() {
    use std::io::{Read, Write};

    use rustls::pki_types::pem::PemObject;

    let (dir, folder) = (scratch(), server("TEST_CERTIFICATES"));
    let certificate = PemObject::from_pem_file(format!("{folder}/server.pem")).unwrap();
    let key = PemObject::from_pem_file(format!("{folder}/server.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let payload = push(1).delivery().payload().clone();
    let destination = std::thread::spawn(move || {
        let read = |socket: std::io::Result<std::net::TcpStream>| {
            let mut stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).ok()?,
                socket.ok()?,
            );
            let mut request = Vec::new();
            while !request.ends_with(&payload) {
                request.push(0);
                stream
                    .read_exact(std::slice::from_mut(request.last_mut()?))
                    .ok()?;
            }
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok()
        };
        listener
            .incoming()
            .take(3)
            .map(|socket| read(socket).is_some())
            .collect::<Vec<_>>()
    });

    for (host, roots, status) in [
        ("localhost", "server", 502),
        ("127.0.0.1", "ca", 502),
        ("localhost", "ca", 200),
    ] {
        let mut relay = cli(
            dir.path(),
            &format!("serve --dedupe memory --forward https://{host}:{port}/"),
        );
        let relay =
            Process::listening(relay.env("SSL_CERT_FILE", format!("{folder}/{roots}.pem"))).await;
        assert_eq!(
            Http::new().deliver(relay.addr, &push(1)).await.status,
            status,
            "{}",
            relay.stderr()
        );
    }
    assert_eq!(destination.join().unwrap(), [false, false, true]);
}
