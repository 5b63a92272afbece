use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tower_webhook::recovery::{Credential, GitHubApi, HookId, Recovery};

use crate::support::*;

async fn recovery(github: &GitHub) -> Recovery {
    Recovery::new(
        GitHubApi::new(&github.start().await, Credential::token(secrets())).unwrap(),
        HookId::repository("acme/app", 7).unwrap(),
    )
}

#[tokio::test]
async fn after_an_outage_of_1000_deliveries_one_sweep_runs_each_once() {
    let (dir, github, strays) = (scratch(), GitHub::default(), GitHub::default());
    (0..1000).for_each(|number| github.tried(number, 502, HOUR - ms(number as u64 * 100)));
    let mut receiver = Process::listening(&mut cli(dir.path(), "serve")).await;
    let elsewhere = strays
        .start()
        .await
        .split('/')
        .nth(2)
        .unwrap()
        .parse()
        .unwrap();
    github.log().receiver = Some(receiver.addr);
    github.log().link_host = Some(elsewhere);
    let arguments = format!(
        "recover --repo acme/app --hook 7 --inbox sqlite:webhooks.db --api-url {}",
        github.start().await
    );
    let recover = async |more: &str| {
        run(cli(dir.path(), &format!("{arguments} {more}")).env("GITHUB_TOKEN", "token\n")).await
    };

    assert!(
        recover("--dry-run")
            .await
            .ok()
            .contains("would request 1000,")
            && github.log().redelivered.is_empty()
    );
    let swept = recover("").await;
    assert!(swept.stderr.contains("done=900 total=1000") && swept.ok().contains("requested 1000,"));
    assert!(
        recover("")
            .await
            .ok()
            .contains("2000 rows read: requested 0,")
    );

    eventually(async || receiver.handled().len() >= 1000).await;
    receiver.terminate().await;
    assert_eq!(
        (
            receiver.handled().len(),
            std::collections::BTreeSet::from_iter(receiver.handled()).len()
        ),
        (1000, 1000)
    );
    assert_eq!(
        github.log().redelivered,
        Vec::from_iter(0..1000),
        "oldest first"
    );
    assert!(
        github
            .log()
            .requests
            .iter()
            .all(|(_, headers)| headers["authorization"] == "Bearer token"
                && headers["x-github-api-version"] == "2022-11-28")
    );
    assert!(
        strays.log().requests.is_empty(),
        "a Link header led elsewhere"
    );
}

#[tokio::test]
async fn it_skips_successes_refusals_the_too_old_and_what_the_store_holds() {
    let (github, inbox, receipts) = (
        GitHub::default(),
        Inbox::new("test", MemoryInbox::new()),
        MemoryStore::new(),
    );
    github.tried(0, 502, HOUR * 24 * 8);
    for (number, status) in [
        (1, 200),
        (2, 503),
        (2, 202),
        (3, 400),
        (4, 403),
        (5, 413),
        (6, 415),
        (7, 504),
        (8, 504),
        (9, 401),
        (10, 302),
        (11, 0),
    ] {
        github.tried(number, status, HOUR);
    }
    inbox.accept(&push(7).delivery()).await.unwrap();
    answer(
        crate::support::github()
            .dedupe("inline", receipts.clone())
            .build()
            .unwrap()
            .layer(Seen::default()),
        push(8).signed(&secrets()),
    )
    .await;

    let report = recovery(&github)
        .await
        .inbox(&inbox)
        .receipts("inline", receipts)
        .sweep()
        .await
        .unwrap();
    assert_eq!(
        (
            github.log().redelivered.clone(),
            report.held,
            report.refused
        ),
        (vec![9, 10, 11], 2, 4)
    );
    assert_eq!(
        recovery(&github)
            .await
            .include_refusals()
            .dry_run()
            .sweep()
            .await
            .unwrap()
            .requested
            .len(),
        9
    );
}

#[tokio::test]
async fn each_guid_is_tried_at_most_three_times_across_restarts() {
    let github = GitHub::default();
    github.tried(1, 500, HOUR);
    for sweep in 0..5 {
        assert_eq!(
            recovery(&github)
                .await
                .sweep()
                .await
                .unwrap()
                .given_up
                .len(),
            usize::from(sweep >= 3)
        );
    }
    assert_eq!(github.log().redelivered, [1, 1, 1]);
}

#[tokio::test]
async fn later_sweeps_overlap_and_spend_no_tries_while_the_log_lags_or_the_receiver_is_down() {
    let github = GitHub::default();
    (100..400).for_each(|number| github.tried(number, 200, HOUR * 5));
    github.tried(1, 502, ms(60_000));
    github.log().is_lagging = true;
    let mut recovery = recovery(&github).await;
    recovery.sweep().await.unwrap();
    github.log().requests.clear();

    // A row that shows late, from before the newest that the last sweep saw.
    github.tried(2, 502, ms(300_000));
    assert_eq!(recovery.sweep().await.unwrap().waiting, 1);
    assert_eq!(github.log().redelivered, [1, 2]);
    assert_eq!(
        github.log().requests.len(),
        2,
        "it read the whole log again"
    );
    github.tried(1, 502, ms(2000));
    assert_eq!(recovery.sweep().await.unwrap().waiting, 2);
    github.tried(2, 200, ms(0));
    recovery.sweep().await.unwrap();
    assert_eq!(github.log().redelivered, [1, 2, 1]);
}

#[tokio::test]
async fn both_rate_limits_are_obeyed() {
    let github = GitHub::default();
    (0..3).for_each(|number| github.tried(number, 502, HOUR));
    let (started, reset) = (
        std::time::Instant::now(),
        jiff::Timestamp::now().as_second() + 1,
    );
    let primary = (
        403,
        vec![
            ("x-ratelimit-remaining", "0".into()),
            ("x-ratelimit-reset", reset.to_string()),
        ],
    );
    github
        .log()
        .interruptions
        .extend([primary, (429, vec![("retry-after", "1".into())])]);
    assert_eq!(
        recovery(&github)
            .await
            .sweep()
            .await
            .unwrap()
            .requested
            .len(),
        3
    );
    assert!(started.elapsed() >= ms(2000) && github.log().requests.len() == 6);

    let (started, api) = (
        std::time::Instant::now(),
        GitHubApi::new(&github.start().await, Credential::token(secrets())).unwrap(),
    );
    Recovery::new(
        api.points_per_minute(3000),
        HookId::organization("acme", 7).unwrap(),
    )
    .sweep()
    .await
    .unwrap();
    assert!(started.elapsed() >= ms(20 * (1 + 5 + 5)));
}

#[tokio::test]
async fn an_app_signs_a_jwt_that_openssl_verifies() {
    let (dir, github) = (scratch(), GitHub::default());
    let openssl = async |arguments: &str| {
        run(Command::new("openssl")
            .current_dir(dir.path())
            .args(arguments.split(' ')))
        .await
        .ok()
    };
    openssl("genrsa -traditional -out app.pem 2048").await;
    run(&mut cli(
        dir.path(),
        &format!(
            "recover --app Iv1.abc --key-file app.pem --api-url {}",
            github.start().await
        ),
    ))
    .await
    .ok();

    let (path, headers) = github.log().requests[0].clone();
    let (unsigned, signature) = headers["authorization"]
        .to_str()
        .unwrap()
        .strip_prefix("Bearer ")
        .unwrap()
        .rsplit_once('.')
        .unwrap();
    std::fs::write(dir.path().join("unsigned"), unsigned).unwrap();
    std::fs::write(
        dir.path().join("signature"),
        URL_SAFE_NO_PAD.decode(signature).unwrap(),
    )
    .unwrap();
    assert_eq!(
        openssl("dgst -sha256 -prverify app.pem -signature signature unsigned").await,
        "Verified OK\n"
    );
    let claims: Value = serde_json::from_slice(
        &URL_SAFE_NO_PAD
            .decode(unsigned.split_once('.').unwrap().1)
            .unwrap(),
    )
    .unwrap();
    let now = jiff::Timestamp::now().as_second();
    assert!(
        claims["iss"] == "Iv1.abc"
            && claims["iat"].as_i64() <= Some(now - 60)
            && (now..now + 600).contains(&claims["exp"].as_i64().unwrap()),
        "{claims}"
    );
    assert_eq!(path, "GET /api/v3/app/hook/deliveries");
}

#[tokio::test]
async fn on_an_interval_it_keeps_sweeping_until_sigterm() {
    let (dir, github) = (scratch(), GitHub::default());
    let mut recover = Process::spawn(
        cli(
            dir.path(),
            &format!(
                "recover --org acme --hook 7 --interval 20ms --api-url {}",
                github.start().await
            ),
        )
        .env("GITHUB_TOKEN", "t"),
    );
    recover.says("swept").await;
    github.log().interruptions.push_back((404, vec![]));
    github.tried(1, 502, ms(0));
    eventually(async || github.log().redelivered == [1]).await;
    recover.terminate().await;
}

#[tokio::test]
async fn failures_have_one_line_causes() {
    let (dir, github, (_socket, nobody)) = (scratch(), GitHub::default(), refusing_port());
    let api = github.start().await;
    github.log().interruptions.extend([
        (401, vec![]),
        (403, vec![]),
        (301, vec![("location", format!("http://{nobody}/"))]),
    ]);
    for (arguments, cause) in [
        ("--repo acme/app --hook 7", "wrong or has expired"),
        ("--repo acme/app --hook 7", "may not manage"),
        ("--repo acme/app --hook 7", "redirects are not followed"),
        ("--repo acme/app --hook 8", "no such hook"),
        ("--repo acme/../x --hook 7", "not a repository"),
        ("--app 1 --key-file none.pem", "cannot read none.pem"),
        ("--app 1", "no key"),
        ("--org acme --hook 7 --inbox sqlite:none.db", "no such file"),
        ("--org acme --hook 7 --api-url nonsense", "bad API URL"),
        (
            &format!("--org acme --hook 7 --api-url http://{nobody}"),
            "cannot reach",
        ),
    ] {
        run(cli(dir.path(), &format!("recover {arguments}"))
            .env("GITHUB_TOKEN", "t")
            .env("GITHUB_API_URL", &api))
        .await
        .fails_with(cause);
    }
    assert!(
        GitHubApi::new("http://github.invalid", Credential::anonymous())
            .unwrap_err()
            .to_string()
            .contains("https")
    );
}
