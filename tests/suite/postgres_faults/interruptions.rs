//! A short interruption refuses nothing, because GitHub does not send a delivery again.

use std::net::SocketAddr;

use futures_util::future::try_join_all;

use super::driver::{Driver, on_each_driver};
use crate::support::*;

const SEND_INTERVAL: Duration = Duration::from_millis(20);

/// Lets a few deliveries through between two interruptions.
const CALM: Duration = Duration::from_millis(200);

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_quick_restart_refuses_nothing() {
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        assert_nothing_is_refused(driver, postgres.addr(), async {
            for _ in 0..rounds(2) {
                sleep(CALM).await;
                postgres.restart().await;
            }
        })
        .await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_connection_that_drops_before_its_reply_refuses_nothing() {
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let proxy = Proxy::to(postgres.addr()).await;
        assert_nothing_is_refused(driver, proxy.addr(), async {
            for _ in 0..rounds(12) {
                sleep(CALM).await;
                proxy.cut_replies(1).await;
            }
        })
        .await;
    });
}

/// Sends deliveries to an inbox and to an inline handler until `interruptions` ends. Checks that
/// each was acknowledged and ran once.
async fn assert_nothing_is_refused(
    driver: Driver,
    database: SocketAddr,
    interruptions: impl Future<Output = ()>,
) {
    let url = application_url("store", &[database]);
    let inbox = Inbox::new("queued", driver.store(&url).await);
    let queued = github().inbox(&inbox).unwrap();
    let seen_inline = Seen::default();
    let webhook = github().dedupe("inline", driver.store(&url).await);
    let inline = webhook.build().unwrap().layer(seen_inline.clone());

    let mut queued_answers = Vec::new();
    let mut inline_answers = Vec::new();
    let sending = async {
        for number in 0.. {
            let request = || push(number).signed(&secrets());
            queued_answers.push(tokio::spawn(answer(queued.clone(), request())));
            inline_answers.push(tokio::spawn(answer(inline.clone(), request())));
            sleep(SEND_INTERVAL).await;
        }
    };
    tokio::select! {
        () = sending => {}
        () = interruptions => {}
    }

    let sent = queued_answers.len();
    for answer in try_join_all(queued_answers).await.unwrap() {
        assert_eq!(answer.status, 202, "in the inbox: {answer:?}");
    }
    for answer in try_join_all(inline_answers).await.unwrap() {
        let reply = (answer.status, answer.text.as_str());
        assert_eq!(reply, (200, "done"), "inline: {answer:?}");
    }
    assert_eq!(seen_inline.count(), sent);
    assert_eq!(count(&inbox, State::Received).await, sent as u64);
}
