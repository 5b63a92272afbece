//! The forms that a connection string can take.

use std::error::Error;
use std::os::unix::fs::PermissionsExt;

use tokio_postgres::error::SqlState;

use super::*;

const WITH_PASSWORD: &str = "host all app 127.0.0.1/32 scram-sha-256";

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn urls_and_pairs_connect_as_in_psql() {
    let postgres = Postgres::new().await;
    let data = data_dir(&postgres).await;
    let sockets = data.to_str().unwrap();
    set(&postgres, "unix_socket_directories", sockets).await;
    admit(&postgres, &format!("{WITH_PASSWORD}\nlocal all app trust")).await;
    postgres
        .execute(r"ALTER ROLE app PASSWORD 'a b''@/\+'")
        .await;
    postgres.restart().await;

    let port = postgres.addr().port();
    let (_socket, refusing) = refusing_port();
    let closed_port = refusing.port();
    let encoded = "a%20b'%40%2F%5C+";
    let quoted = r"user = app password='a b\'@/\\+' dbname=postgres";
    for target in [
        format!("postgresql://app:{encoded}@127.0.0.1:{port}/postgres"),
        format!("postgres://app:{encoded}@{refusing},localhost:{port}/postgres"),
        format!("postgres://app:{encoded}@[::ffff:127.0.0.1]:{port}/postgres"),
        format!(
            "postgres://x@{refusing}/x?port={port}&user=app&password={encoded}&dbname=postgres"
        ),
        format!(
            "postgres://app@{}:{port}/postgres",
            sockets.replace('/', "%2F")
        ),
        format!("postgres://app@/postgres?host={sockets}&port={port}&sslmode=verify-full"),
        format!("{quoted} host=127.0.0.1,localhost port={closed_port},{port}"),
        format!("{quoted} hostaddr=127.0.0.1 port={port} gssencmode=disable keepalives_count=2"),
        format!("{quoted} host=127.0.0.1 port={port} target_session_attrs=primary"),
    ] {
        both_connect(&target).await;
    }

    let wrong = url(&postgres, "127.0.0.1", &format!("password={SECRET}"));
    let error = refuses(&wrong, "password authentication failed").await;
    assert!(!format!("{error} {error:?}").contains(SECRET));
    let driver_error = std::iter::successors(error.source(), |&error| error.source())
        .find_map(|error| error.downcast_ref::<tokio_postgres::Error>());
    assert_eq!(
        driver_error.unwrap().code(),
        Some(&SqlState::INVALID_PASSWORD)
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_socket_may_be_in_the_abstract_namespace() {
    let postgres = Postgres::new().await;
    let name = format!("@{}", unique_name());
    set(&postgres, "unix_socket_directories", &name).await;
    postgres.restart().await;

    let port = postgres.addr().port();
    both_connect(&format!("host={name} port={port} user=app dbname=postgres")).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn the_parameters_of_sqlx_and_of_hosting_providers_are_understood() {
    const NAMED: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'my bot'";

    let postgres = Postgres::new().await;
    let with = |query: &str| url(&postgres, "127.0.0.1", query);
    connects(&with("ssl-mode=DISABLE&statement-cache-capacity=0")).await;
    connects(&with(
        "pgbouncer=true&connection_limit=1&supa=base-pooler.x",
    ))
    .await;
    refuses(&with("ssl-mode=no-verify"), "does not support TLS").await;

    let _store = connects(&with("application_name=my%20bot")).await;
    assert!(postgres.number(NAMED).await > 0);
    for option in [
        "options=-c%20default_transaction_read_only%3Don",
        "options=-c+default_transaction_read_only%3Don",
        "options[default_transaction_read_only]=on",
    ] {
        refuses(&with(option), "read-only").await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_new_connection_reads_the_password_file_again() {
    let postgres = Postgres::new().await;
    admit(&postgres, WITH_PASSWORD).await;
    postgres.restart().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let url = url(
        &postgres,
        "localhost",
        &format!("passfile={}", file.path().display()),
    );

    postgres.execute("ALTER ROLE app PASSWORD 'old'").await;
    fs::write(&file, "localhost:*:postgres:app:old").unwrap();
    let inbox = Inbox::new("test", connects(&url).await);

    postgres.execute("ALTER ROLE app PASSWORD 'new'").await;
    fs::write(&file, "localhost:*:postgres:app:new").unwrap();
    disconnect_app(&postgres).await;
    inbox.accept(&push(1).delivery()).await.unwrap();

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    both_refuse(&url, "password missing").await;
}

#[tokio::test]
async fn a_parameter_that_cannot_be_honoured_is_refused_by_name() {
    let (_socket, addr) = refusing_port();
    for (query, name) in [
        ("sslmod=verify-full", "`sslmod`"),
        ("sslmode=verify-full&ssl=false", "`ssl`"),
        ("sslmode=", "`sslmode`"),
        ("sslmode=verify", "`sslmode`"),
        ("sslcrl=revoked.pem", "`sslcrl`"),
        ("sslcertmode=require", "`sslcertmode`"),
        ("sslpassword=passphrase", "`sslpassword`"),
        ("sslnegotiation=direct", "`sslnegotiation`"),
        ("sslmode=disable&sslrootcert=system", "`sslrootcert`"),
        (
            "ssl_max_protocol_version=TLSv1.1",
            "`ssl_max_protocol_version`",
        ),
        ("channel_binding=yes", "`channel_binding`"),
        ("connect_timeout=soon", "`connect_timeout`"),
        ("target_session_attrs=standby", "`target_session_attrs`"),
    ] {
        refuses(&format!("postgres://app@{addr}?{query}"), name).await;
    }
}
