//! Which of several hosts the store uses.

use std::net::{SocketAddr, TcpListener};

use super::*;

/// A port on which the kernel accepts connections and nothing answers, as with a frozen server.
fn frozen_server() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

fn url_of(hosts: &[SocketAddr], query: &str) -> String {
    let hosts: Vec<_> = hosts.iter().map(SocketAddr::to_string).collect();
    format!("postgres://app@{}/postgres?{query}", hosts.join(","))
}

async fn sessions(postgres: &Postgres, name: &str) -> i64 {
    let query = format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name}'");
    postgres.number(&query).await
}

#[tokio::test]
async fn the_time_limit_covers_the_handshake_and_the_error_names_every_host() {
    let (_listener, frozen) = frozen_server();
    let (_socket, refusing) = refusing_port();
    let url = url_of(&[frozen, refusing], "connect_timeout=1");

    let message = refuses(&url, "timed out after 1 s").await.to_string();
    for host in [frozen, refusing] {
        assert!(
            message.contains(&format!("port {}", host.port())),
            "{message}"
        );
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_host_that_does_not_answer_is_not_waited_out() {
    let postgres = Postgres::new().await;
    let (_listener, frozen) = frozen_server();
    let mut vanished = Proxy::to(postgres.addr()).await;
    vanished.drop_requests().await;

    let hosts = [frozen, vanished.addr(), postgres.addr()];
    connects(&url_of(&hosts, "connect_timeout=3600")).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_standby_is_used_only_for_looking() {
    let primary = Postgres::new().await;
    connects(&url_of(&[primary.addr()], "")).await;
    let standby = primary.add_standby().await;
    let hosts = [standby.addr(), primary.addr()];

    let inbox = Inbox::new("test", connects(&url_of(&hosts, "")).await);
    inbox.accept(&push(1).delivery()).await.unwrap();
    refuses(&url_of(&[standby.addr()], ""), "read-only").await;

    for (attrs, chosen) in [
        ("any", &primary),
        ("primary", &primary),
        ("standby", &standby),
    ] {
        let query = format!("target_session_attrs={attrs}&application_name={attrs}");
        let url = url_of(&hosts, &query);
        let _store = PostgresStore::connect_existing(&url).await.unwrap();
        assert!(sessions(chosen, attrs).await > 0, "{attrs}");
    }

    primary.crash().await;
    let store = PostgresStore::connect_existing(&url_of(&hosts, "")).await;
    let inbox = Inbox::new("test", store.unwrap());
    eventually(async || inbox.stats().await.is_ok_and(|stats| stats.pending() == 1)).await;
    let only_primary = url_of(&hosts, "target_session_attrs=primary");
    let error = PostgresStore::connect_existing(&only_primary)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("is a standby"), "{error}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_old_primary_that_comes_back_does_not_get_the_writes() {
    let old = Postgres::new().await;
    let new = Postgres::new().await;
    let on_old = Inbox::new("test", connects(&url_of(&[old.addr()], "")).await);
    let on_new = Inbox::new("test", connects(&url_of(&[new.addr()], "")).await);
    let mut to_new = Proxy::to(new.addr()).await;
    to_new.refuse_requests().await;
    let url = url_of(&[old.addr(), to_new.addr()], "");
    let inbox = Inbox::new("test", connects(&url).await);

    old.crash().await;
    to_new.lead_to(new.addr()).await;
    inbox.accept(&push(1).delivery()).await.unwrap();

    old.start().await;
    disconnect_app(&new).await;
    inbox.accept(&push(2).delivery()).await.unwrap();

    for (inbox, expected) in [(on_old, 0), (on_new, 2)] {
        eventually(async || inbox.stats().await.is_ok()).await;
        assert_eq!(count(&inbox, State::Received).await, expected);
    }
}
