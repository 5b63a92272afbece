//! The `ssl*` parameters, against certificates of every common make.

use std::os::unix::fs::PermissionsExt;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::certificates::{AUTHORITY, Certificate, LOCALHOST, UNMARKED, VERSION_1};
use super::*;

const ONLY_WITH_TLS: &str = "hostssl all app 127.0.0.1/32 trust";

/// Starts a server that admits `app` by these rules, and returns it with its authority.
async fn server_for_localhost(rules: &str) -> (Postgres, Certificate) {
    let postgres = Postgres::new().await;
    let authority = Certificate::authority().await;
    admit(&postgres, rules).await;
    set_file(&postgres, "ssl_ca_file", &authority.file).await;
    let certificate = authority.issue("ignored", LOCALHOST).await;
    certificate.serve_on(&postgres).await;
    (postgres, authority)
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn tls_checks_the_certificate_and_the_name_when_required() {
    const ENCRYPTED_SESSIONS: &str = "
        SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'tower-webhook' AND ssl";

    let (postgres, authority) = server_for_localhost("host all app 127.0.0.1/32 trust").await;
    let by_name = |query: &str| url(&postgres, "localhost", query);
    let by_address = |query: &str| url(&postgres, "127.0.0.1", query);

    for url in [
        by_name(&authority.as_root("verify-full")),
        by_name(&authority.as_root("require")),
        by_address(&authority.as_root("verify-ca")),
        by_address("sslmode=no-verify"),
        by_address(""),
    ] {
        disconnect_app(&postgres).await;
        let _store = connects(&url).await;
        assert!(postgres.number(ENCRYPTED_SESSIONS).await > 0, "{url}");
    }

    for query in ["sslmode=require", "sslmode=verify-ca", "sslrootcert=system"] {
        let message = refuses(&by_name(query), "certificate").await.to_string();
        assert!(message.contains("`sslrootcert=FILE`"), "{message}");
        assert!(message.contains("`sslmode=no-verify`"), "{message}");
    }
    for mode in ["allow", "prefer", "require", "verify-full"] {
        let wrong_name = by_address(&authority.as_root(mode));
        refuses(&wrong_name, "`sslmode=verify-ca`").await;
    }
    let impostor = Certificate::authority().await;
    for mode in ["require", "verify-ca", "verify-full"] {
        both_refuse(&by_name(&impostor.as_root(mode)), "certificate").await;
    }

    let verified = authority.as_root("verify-full") + "&hostaddr=127.0.0.1";
    both_connect(&by_name(&verified)).await;
    // The common name counts only in a certificate without DNS names.
    both_refuse(&url(&postgres, "ignored", &verified), "not valid for name").await;
    both_refuse(
        &by_name("sslmode=verify-full&sslrootcert=/missing"),
        "/missing",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_server_without_tls_is_refused_when_tls_is_required() {
    let postgres = Postgres::new().await;
    let authority = Certificate::authority().await;
    for mode in ["disable", "allow", "prefer"] {
        both_connect(&url(&postgres, "127.0.0.1", &format!("sslmode={mode}"))).await;
    }
    for query in [
        "sslmode=no-verify".to_owned(),
        authority.as_root("prefer"),
        authority.as_root("require"),
        authority.as_root("verify-ca"),
        authority.as_root("verify-full"),
    ] {
        refuses(&url(&postgres, "127.0.0.1", &query), "does not support TLS").await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn allow_and_prefer_use_what_the_server_admits() {
    let (postgres, _authority) = server_for_localhost(ONLY_WITH_TLS).await;
    let with_mode = |mode: &str| url(&postgres, "127.0.0.1", &format!("sslmode={mode}"));
    both_connect(&with_mode("allow")).await;
    both_refuse(&with_mode("disable"), "pg_hba.conf").await;

    admit(&postgres, "hostnossl all app 127.0.0.1/32 trust").await;
    postgres.restart().await;
    both_connect(&with_mode("prefer")).await;
    refuses(&with_mode("no-verify"), "pg_hba.conf").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_self_signed_certificate_can_be_pinned() {
    let postgres = Postgres::new().await;
    admit(&postgres, ONLY_WITH_TLS).await;
    for extensions in [AUTHORITY, LOCALHOST, UNMARKED, VERSION_1] {
        let pinned = Certificate::self_signed("localhost", extensions).await;
        let other = Certificate::self_signed("localhost", extensions).await;
        pinned.serve_on(&postgres).await;

        both_connect(&url(&postgres, "localhost", &pinned.as_root("verify-full"))).await;
        both_connect(&url(&postgres, "127.0.0.1", &pinned.as_root("require"))).await;
        let wrong_name = url(&postgres, "127.0.0.1", &pinned.as_root("verify-full"));
        both_refuse(&wrong_name, "certificate").await;
        let wrong_pin = url(&postgres, "localhost", &other.as_root("verify-ca"));
        both_refuse(&wrong_pin, "certificate").await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_version_1_certificate_works_with_either_version_of_tls() {
    let postgres = Postgres::new().await;
    admit(&postgres, ONLY_WITH_TLS).await;
    let authority = Certificate::authority().await;
    let impostor = Certificate::authority().await;
    let certificate = authority.issue("localhost", VERSION_1).await;
    certificate.serve_on(&postgres).await;

    for version in [
        "ssl_max_protocol_version=TLSv1.2",
        "ssl_min_protocol_version=TLSv1.3",
    ] {
        both_connect(&url(&postgres, "localhost", version)).await;
    }
    both_connect(&url(
        &postgres,
        "localhost",
        &authority.as_root("verify-full"),
    ))
    .await;
    for (host, root) in [
        ("127.0.0.1", &authority),
        ("localhost", &impostor),
        ("localhost", &certificate),
    ] {
        let url = url(&postgres, host, &root.as_root("verify-full"));
        both_refuse(&url, "certificate").await;
    }

    set(&postgres, "ssl_max_protocol_version", "TLSv1.2").await;
    postgres.restart().await;
    let too_new = url(&postgres, "localhost", "ssl_min_protocol_version=TLSv1.3");
    both_refuse(&too_new, "TLS handshake").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_certificate_that_psql_distrusts_is_refused() {
    const ONLY_ELSEWHERE: &[&str] = &[
        "basicConstraints=critical,CA:TRUE",
        "nameConstraints=critical,permitted;DNS:elsewhere.test",
    ];

    let postgres = Postgres::new().await;
    let authority = Certificate::authority().await;
    let expired = Certificate::expired("db.test", AUTHORITY).await;
    let no_authority = Certificate::self_signed("other", LOCALHOST).await;
    let constrained = Certificate::self_signed("constrained", ONLY_ELSEWHERE).await;
    let named = &["subjectAltName=DNS:db.test"];

    for (root, certificate) in [
        (&expired, &expired),
        (&expired, &expired.issue("server", named).await),
        (&no_authority, &no_authority.issue("server", named).await),
        (&constrained, &constrained.issue("db.test", VERSION_1).await),
        (
            &constrained,
            &constrained
                .issue("db.test", &["basicConstraints=CA:FALSE"])
                .await,
        ),
        (
            &authority,
            &authority
                .issue("db.test", &["extendedKeyUsage=clientAuth"])
                .await,
        ),
        (
            &authority,
            &authority
                .issue("db.test", &["1.2.3.4=critical,ASN1:NULL"])
                .await,
        ),
    ] {
        certificate.serve_on(&postgres).await;
        let query = root.as_root("verify-full") + "&hostaddr=127.0.0.1";
        both_refuse(&url(&postgres, "db.test", &query), "certificate").await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_client_certificate_logs_in() {
    let (postgres, authority) = server_for_localhost("hostssl all app 127.0.0.1/32 cert").await;
    let with = |certificate: &str, key: &str| {
        url(
            &postgres,
            "localhost",
            &format!("sslcert={certificate}&sslkey={key}"),
        )
    };
    let client = authority
        .issue("app", &["extendedKeyUsage=clientAuth"])
        .await;
    let old_client = authority.issue("app", VERSION_1).await;

    both_connect(&with(&client.file, &client.key)).await;
    both_connect(&with(&old_client.file, &old_client.key)).await;
    both_refuse(&url(&postgres, "localhost", ""), "client certificate").await;
    both_refuse(&with(&client.file, &old_client.key), "`sslkey`").await;
    let withheld = with(&client.file, &client.key) + "&sslcertmode=disable";
    refuses(&withheld, "client certificate").await;

    // sqlx also takes the text of the files.
    let text_of = |file: &str| {
        utf8_percent_encode(&fs::read_to_string(file).unwrap(), NON_ALPHANUMERIC).to_string()
    };
    connects(&with(&text_of(&client.file), &text_of(&client.key))).await;

    fs::set_permissions(&client.key, fs::Permissions::from_mode(0o644)).unwrap();
    both_refuse(&with(&client.file, &client.key), "chmod 600").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn required_channel_binding_needs_scram_over_tls() {
    let (postgres, _authority) =
        server_for_localhost("host all app 127.0.0.1/32 scram-sha-256").await;
    postgres.execute("ALTER ROLE app PASSWORD 'right'").await;
    let bound = url(
        &postgres,
        "localhost",
        "password=right&channel_binding=require",
    );

    both_connect(&bound).await;
    both_refuse(&format!("{bound}&sslmode=disable"), "channel binding").await;
    both_refuse(&format!("{bound}&user=test"), "channel binding").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_new_connection_reads_the_roots_again() {
    let (postgres, authority) = server_for_localhost(ONLY_WITH_TLS).await;
    let url = url(&postgres, "localhost", &authority.as_root("verify-full"));
    let inbox = Inbox::new("test", connects(&url).await);

    let successor = Certificate::authority().await;
    fs::copy(&successor.file, &authority.file).unwrap();
    let certificate = successor.issue("localhost", LOCALHOST).await;
    certificate.serve_on(&postgres).await;
    inbox.accept(&push(1).delivery()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn the_address_that_a_name_resolves_to_does_not_stand_in_for_the_name() {
    let postgres = Postgres::new().await;
    let addresses = &["subjectAltName=IP:127.0.0.1,IP:::1"];
    let pinned = Certificate::self_signed("server", addresses).await;
    pinned.serve_on(&postgres).await;
    let port = postgres.addr().port();
    let rest = format!(
        "port={port} user=app dbname=postgres sslrootcert={}",
        pinned.file
    );
    let target = |host: &str, mode: &str| format!("{host} sslmode={mode} {rest}");

    // rustls rejects a name whose last label is a number.
    let odd_name = "host=db.1 hostaddr=127.0.0.1";
    both_refuse(&target(odd_name, "verify-full"), "valid DNS name").await;
    both_connect(&target(odd_name, "verify-ca")).await;
    both_connect(&target(odd_name, "require")).await;

    connects(&target("hostaddr=127.0.0.1", "verify-full")).await;
    connects(&target("host=::1%1 hostaddr=127.0.0.1", "verify-full")).await;
}
