//! `tower-webhook recover`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use super::app_keys::{new_key, verified_issuer};
use crate::support::*;

fn recover(dir: &Path, api_url: &str, arguments: &str) -> Command {
    let mut command = cli(dir, &format!("recover {arguments}"));
    command.env("GITHUB_API_URL", api_url);
    command.env("GITHUB_TOKEN", "token\n");
    command
}

#[tokio::test]
async fn after_an_outage_of_1000_deliveries_one_sweep_runs_each_once() {
    let dir = scratch();
    let mut receiver = Process::listening(&mut cli(dir.path(), "serve")).await;
    let other_host = GitHub::default();
    let other_addr = other_host.listen().await;

    let github = GitHub::default();
    for number in 0..1000 {
        github.tried(number, 502, HOUR - ms(100) * number as u32);
    }
    github.log().receiver = Some(receiver.addr);
    github.log().link_host = Some(other_addr);
    let url = github.start().await;
    let arguments = "--repo acme/app --hook 7 --inbox sqlite:webhooks.db";
    let sweep = || recover(dir.path(), &url, arguments);

    let dry_run = run(sweep().arg("--dry-run")).await.ok();
    assert!(dry_run.contains("would request 1000,"));
    assert!(github.log().redelivered.is_empty());

    let first = run(&mut sweep()).await;
    assert!(first.stderr.contains("done=900 total=1000"));
    assert!(first.ok().contains("requested 1000,"));
    let second = run(&mut sweep()).await.ok();
    assert!(second.contains("2000 rows read: requested 0,"));

    eventually(async || receiver.handled().len() >= 1000).await;
    receiver.terminate().await;
    assert_eq!(receiver.handled().len(), 1000);
    assert_eq!(BTreeSet::from_iter(receiver.handled()).len(), 1000);

    let log = github.log();
    assert_eq!(log.redelivered, Vec::from_iter(0..1000), "oldest first");
    for (_, headers) in &log.requests {
        assert_eq!(headers["authorization"], "Bearer token");
        assert_eq!(headers["x-github-api-version"], "2022-11-28");
    }
    let followed_a_link = !other_host.log().requests.is_empty();
    assert!(!followed_a_link);
}

#[tokio::test]
async fn an_app_takes_its_key_from_a_file_or_a_variable() {
    let dir = scratch();
    let key = new_key(dir.path()).await;
    let github = GitHub::default();
    let url = github.start().await;
    let as_app = || recover(dir.path(), &url, "--app Iv1.abc");

    run(as_app().args(["--key-file", "app.pem"])).await.ok();
    assert_eq!(verified_issuer(dir.path(), &github).await, "Iv1.abc");

    let escaped = key.replace('\n', "\\n");
    let finished = run(as_app().env("GITHUB_APP_PRIVATE_KEY", escaped)).await;
    finished.ok();
    assert_eq!(verified_issuer(dir.path(), &github).await, "Iv1.abc");
}

#[tokio::test]
async fn on_an_interval_it_keeps_sweeping_until_sigterm() {
    let dir = scratch();
    let github = GitHub::default();
    let url = github.start().await;
    let arguments = "--org acme --hook 7 --interval 20ms";
    let mut process = Process::spawn(&mut recover(dir.path(), &url, arguments));
    process.says("swept").await;

    github.log().interruptions.push_back((404, vec![]));
    github.tried(1, 502, Duration::ZERO);
    eventually(async || github.log().redelivered == [1]).await;
    process.terminate().await;
}

#[tokio::test]
async fn each_failure_is_one_line_that_names_the_cause() {
    let dir = scratch();
    let (_socket, nobody) = refusing_port();
    let github = GitHub::default();
    let url = github.start().await;
    github.log().interruptions.extend([
        (401, vec![]),
        (403, vec![]),
        (301, vec![("location", format!("http://{nobody}/"))]),
    ]);
    let unreachable = format!("--org acme --hook 7 --api-url http://{nobody}");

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
        (&unreachable, "cannot reach"),
    ] {
        let finished = run(&mut recover(dir.path(), &url, arguments)).await;
        finished.fails_with(cause);
    }
}
