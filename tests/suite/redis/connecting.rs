//! URLs, users, and servers that are refused at start-up.

use std::process::Command;

use super::run_once;
use super::servers::{RESTRICTED_USER, Redis, free_port};
use crate::support::*;

async fn assert_refused(url: &str, cause: &str) {
    let message = RedisStore::connect(url).await.unwrap_err().to_string();
    assert!(message.contains(cause), "expected {cause:?}: {message}");
}

#[tokio::test]
async fn a_failure_to_connect_keeps_the_drivers_error() {
    let (_socket, addr) = refusing_port();
    let url = format!("redis://{addr}");
    let error = RedisStore::connect(&url).await.unwrap_err();
    assert!(
        error.to_string().starts_with("cannot use Redis: "),
        "{error}"
    );
    assert_eq!(error.kind(), StoreErrorKind::Unavailable);
    let cause = find_source::<::redis::RedisError>(&error).unwrap();
    assert!(cause.is_connection_refusal(), "{cause}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn connecting_writes_nothing() {
    let redis = Redis::start("").await;
    redis.store().await;
    let info = redis.ask("INFO persistence").await;
    assert!(info.contains("rdb_changes_since_last_save:0"), "{info}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_replica_is_refused_even_if_it_takes_writes() {
    let primary = Redis::start("").await;
    let replica = primary.start_replica().await;
    assert_refused(&replica.url(), "is a replica").await;
    replica.tell("CONFIG SET replica-read-only no").await;
    assert_refused(&replica.url(), "is a replica").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_sentinel_is_refused() {
    let dir = scratch();
    let port = free_port();
    let config = dir.path().join("sentinel.conf");
    std::fs::write(&config, format!("bind 127.0.0.1\nport {port}\n")).unwrap();
    let sentinel = Process::spawn(Command::new("redis-server").arg(config).arg("--sentinel"));
    eventually(async || sentinel.stdout().contains("Sentinel ID is")).await;

    assert_refused(&format!("redis://127.0.0.1:{port}"), "is a Sentinel").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_server_without_hello_works() {
    let redis = Redis::start("--rename-command HELLO HIDDEN").await;
    run_once(&redis.store().await, 1).await;

    let replica = format!(
        "--rename-command HELLO HIDDEN --replicaof 127.0.0.1 {}",
        redis.port
    );
    assert_refused(&Redis::start(&replica).await.url(), "read only replica").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_restricted_user_works_unless_it_cannot_run_the_scripts() {
    let redis = Redis::start(RESTRICTED_USER).await;
    let url = format!("redis://app:secret@127.0.0.1:{}", redis.port);
    testing::conformance::receipts(RedisStore::connect(&url).await.unwrap()).await;

    for rights in [
        "~* +@all -@scripting",
        "~* +@all -script|load",
        "~* +@all -@write",
        "~* +@all -hset",
        "~* +@all -time",
        "~other:* +@all",
        "%R~* +@all",
    ] {
        let user = format!("ACL SETUSER app reset on >secret {rights}");
        redis.tell(&user).await;
        assert_refused(&url, "may not run the store's scripts").await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn each_form_of_url_reaches_its_user_and_database() {
    let redis = Redis::start("--unixsocket redis.sock").await;
    for user in ["odd on >a/b#c@d", "open on nopass"] {
        redis.tell(&format!("ACL SETUSER {user} ~* +@all")).await;
    }
    redis.tell("CONFIG SET requirepass secret").await;
    let host = format!("127.0.0.1:{}", redis.port);
    let socket = redis.dir.path().join("redis.sock");
    let socket = socket.display();

    for (url, client) in [
        (format!("redis://secret@{host}/1"), "db=1 user=default"),
        (format!("valkey://:secret@{host}/2"), "db=2 user=default"),
        (format!("redis://odd:a/b#c@d@{host}/3"), "db=3 user=odd"),
        (format!("redis://odd:a%2Fb%23c%40d@{host}"), "db=0 user=odd"),
        (
            format!("redis://open:@{host}/4?protocol=3"),
            "db=4 user=open",
        ),
        (
            format!("unix://{socket}?pass=secret&db=5"),
            "db=5 user=default",
        ),
    ] {
        let store = RedisStore::connect(&url).await.unwrap();
        run_once(&store, 1).await;
        let clients = redis.ask("-a secret CLIENT LIST").await;
        let is_the_store = |line: &str| client.split(' ').all(|field| line.contains(field));
        assert!(clients.lines().any(is_the_store), "{url}: {clients}");
    }
    assert_refused(&redis.url(), "NOAUTH").await;
    assert_refused(&format!("redis://wrong@{host}"), "WRONGPASS").await;
    assert_refused(&format!("redis://secret@{host}/99"), "database").await;
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn the_password_can_come_from_the_environment() {
    let redis = Redis::start("--unixsocket redis.sock --requirepass secret").await;
    let without_password = Redis::start("").await;
    let socket = format!("redis+unix://{}/redis.sock", redis.dir.path().display());

    for (variable, url) in [
        ("REDISCLI_AUTH", redis.url()),
        ("VALKEYCLI_AUTH", socket),
        ("REDISCLI_AUTH", without_password.url()),
    ] {
        let mut serve = cli(
            redis.dir.path(),
            &format!("serve --name test --dedupe {url}"),
        );
        let server = Process::listening(serve.env(variable, "secret")).await;
        assert_eq!(Http::new().deliver(server.addr, &push(1)).await.status, 200);
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn rediss_checks_the_certificate() {
    let dir = scratch();
    let certificates = server("TEST_CERTIFICATES");
    let port = free_port();
    let options = format!(
        "--tls-port {port} --tls-auth-clients no \
         --tls-cert-file {certificates}/server.pem --tls-key-file {certificates}/server.key"
    );
    let _redis = start_redis(0, &options).await;

    let arguments = format!("serve --name test --dedupe rediss://localhost:{port}");
    let mut serve = cli(dir.path(), &arguments);
    run(&mut serve).await.fails_with("certificate");

    serve.env("SSL_CERT_FILE", format!("{certificates}/ca.pem"));
    let server = Process::listening(&mut serve).await;
    assert_eq!(Http::new().deliver(server.addr, &push(1)).await.status, 200);
}
