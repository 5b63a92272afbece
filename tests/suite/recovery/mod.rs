//! Recovery of missed deliveries, against a mock of GitHub's API.

mod app_keys;
#[cfg(feature = "cli")]
mod program;

use std::error::Error;
use std::io;
use std::time::{Instant, SystemTime};

use tower_webhook::recovery::{
    Credential, GitHubApi, HookId, Recovery, RecoveryError, RecoveryErrorKind,
};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

fn api(url: &str) -> GitHubApi {
    GitHubApi::new(url, Credential::token(secrets())).unwrap()
}

fn recovery_at(url: &str) -> Recovery {
    Recovery::new(api(url), HookId::repository("acme/app", 7).unwrap())
}

async fn recovery(github: &GitHub) -> Recovery {
    recovery_at(&github.start().await)
}

/// Returns the error of a sweep against a server that gives this one answer to everything.
async fn error_after(answer: fn() -> axum::response::Response) -> RecoveryError {
    let addr = serve(axum::Router::new().fallback(async move || answer())).await;
    let mut recovery = recovery_at(&format!("http://{addr}"));
    recovery.sweep().await.unwrap_err()
}

#[tokio::test]
async fn it_skips_successes_refusals_the_too_old_and_what_the_store_holds() {
    let github = GitHub::default();
    github.tried(0, 502, HOUR * 24 * 8);
    let succeeded = [(1, 200), (2, 503), (2, 202)];
    let refused = [(3, 400), (4, 403), (5, 413), (6, 415)];
    let stored = [(7, 504), (8, 504)];
    let missed = [(9, 401), (10, 302), (11, 0)];
    for (number, status) in [&succeeded[..], &refused, &stored, &missed].concat() {
        github.tried(number, status, HOUR);
    }

    let inbox = Inbox::new("test", MemoryInbox::new());
    inbox.accept(&push(7).delivery()).await.unwrap();
    let receipts = MemoryStore::new();
    let inline = crate::support::github().dedupe("inline", receipts.clone());
    let inline = inline.build().unwrap().layer(Seen::default());
    answer(inline, push(8).signed(&secrets())).await;

    let mut with_stores = recovery(&github)
        .await
        .inbox(&inbox)
        .receipts("inline", receipts);
    let report = with_stores.sweep().await.unwrap();
    assert_eq!(github.log().redelivered, [9, 10, 11]);
    assert_eq!(report.held, 2);
    assert_eq!(report.refused, 4);

    let mut everything = recovery(&github).await.include_refusals().dry_run();
    assert_eq!(everything.sweep().await.unwrap().requested.len(), 9);
}

#[tokio::test]
async fn each_delivery_is_requested_at_most_three_times_across_restarts() {
    let github = GitHub::default();
    github.tried(1, 500, HOUR);
    for given_up in [0, 0, 0, 1, 1] {
        let report = recovery(&github).await.sweep().await.unwrap();
        assert_eq!(report.given_up.len(), given_up);
    }
    assert_eq!(github.log().redelivered, [1, 1, 1]);
}

#[tokio::test]
async fn later_sweeps_overlap_and_spend_no_tries_while_the_log_lags_or_the_receiver_is_down() {
    let github = GitHub::default();
    for number in 100..400 {
        github.tried(number, 200, HOUR * 5);
    }
    github.tried(1, 502, MINUTE);
    github.log().is_lagging = true;
    let mut recovery = recovery(&github).await;
    recovery.sweep().await.unwrap();
    github.log().requests.clear();

    // A row shows late, and is older than the newest one that the first sweep saw.
    github.tried(2, 502, MINUTE * 5);
    assert_eq!(recovery.sweep().await.unwrap().waiting, 1);
    assert_eq!(github.log().redelivered, [1, 2]);
    assert_eq!(github.log().requests.len(), 2, "it read the whole log");

    // The first redelivery shows, and has failed.
    github.tried(1, 502, ms(2000));
    assert_eq!(recovery.sweep().await.unwrap().waiting, 2);

    // The receiver is back.
    github.tried(2, 200, Duration::ZERO);
    recovery.sweep().await.unwrap();
    assert_eq!(github.log().redelivered, [1, 2, 1]);
}

#[tokio::test]
async fn it_waits_for_both_rate_limits() {
    let github = GitHub::default();
    for number in 0..3 {
        github.tried(number, 502, HOUR);
    }
    let started = Instant::now();
    let reset = jiff::Timestamp::now().as_second() + 1;
    let primary = vec![
        ("x-ratelimit-remaining", "0".to_owned()),
        ("x-ratelimit-reset", reset.to_string()),
    ];
    let secondary = vec![("retry-after", "1".to_owned())];
    let limits = [(403, primary), (429, secondary)];
    github.log().interruptions.extend(limits);

    let report = recovery(&github).await.sweep().await.unwrap();
    assert_eq!(report.requested.len(), 3);
    assert!(started.elapsed() >= ms(2000));
    assert_eq!(github.log().requests.len(), 6);
}

#[tokio::test]
async fn it_waits_until_a_retry_after_date() {
    let github = GitHub::default();
    let now = SystemTime::now();
    let headers = vec![
        ("date", httpdate::fmt_http_date(now)),
        ("retry-after", httpdate::fmt_http_date(now + ms(1000))),
    ];
    // Without the header, this 403 would be a missing permission and would end the sweep.
    github.log().interruptions.push_back((403, headers));

    let started = Instant::now();
    recovery(&github).await.sweep().await.unwrap();
    assert!(started.elapsed() >= ms(1000));
}

#[tokio::test]
async fn it_spaces_out_its_calls() {
    let github = GitHub::default();
    for number in 0..3 {
        github.tried(number, 502, HOUR);
    }
    let started = Instant::now();
    let api = api(&github.start().await).points_per_minute(3000);
    let hook = HookId::organization("acme", 7).unwrap();
    Recovery::new(api, hook).sweep().await.unwrap();

    // The last redelivery waits for the points of a read and two redeliveries, at 20 ms each.
    assert!(started.elapsed() >= ms(20) * (1 + 5 + 5));
}

#[tokio::test]
async fn a_body_that_breaks_off_is_an_error_even_if_its_start_is_valid() {
    use futures_util::{StreamExt, stream};

    let error = error_after(|| {
        let start = stream::iter([Ok("[]")]);
        let broken = stream::once(async {
            // Lets the server send the head and the start first.
            tokio::task::yield_now().await;
            Err(io::Error::other("broken"))
        });
        Response::new(axum::body::Body::from_stream(start.chain(broken)))
    })
    .await;
    assert_eq!(error.kind(), RecoveryErrorKind::Transport);
    assert!(error.to_string().contains("incomplete"), "{error}");
}

#[tokio::test]
async fn a_body_above_the_limit_is_an_error_even_if_its_start_is_valid() {
    let error = error_after(|| Response::new(format!("[]{}", " ".repeat(17 << 20)).into())).await;
    assert_eq!(error.kind(), RecoveryErrorKind::Transport);
}

#[tokio::test]
async fn a_refusal_has_its_status() {
    let github = GitHub::default();
    github.log().interruptions.push_back((401, vec![]));
    let error = recovery(&github).await.sweep().await.unwrap_err();
    assert_eq!(error.kind(), RecoveryErrorKind::Status);
    assert_eq!(error.status(), Some(StatusCode::UNAUTHORIZED));
}

#[tokio::test]
async fn an_invalid_response_keeps_the_parsers_error() {
    let error = error_after(|| Response::new("<html>".into())).await;
    assert_eq!(error.kind(), RecoveryErrorKind::InvalidResponse);
    assert_eq!(error.status(), None);
    assert!(error.source().unwrap().is::<serde_json::Error>());
}

#[tokio::test]
async fn a_failed_connection_keeps_and_shows_the_io_error() {
    let (_socket, nobody) = refusing_port();
    let mut recovery = recovery_at(&format!("http://{nobody}"));
    let error = recovery.sweep().await.unwrap_err();
    assert_eq!(error.kind(), RecoveryErrorKind::Transport);

    let cause = std::iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| cause.downcast_ref::<io::Error>())
        .unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::ConnectionRefused);
    assert!(error.to_string().contains(&cause.to_string()), "{error}");
}

#[test]
fn plain_http_is_refused_except_on_loopback() {
    let error = GitHubApi::new("http://github.invalid", Credential::anonymous()).unwrap_err();
    assert!(error.to_string().contains("https"), "{error}");
}
