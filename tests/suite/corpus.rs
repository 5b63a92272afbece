//! GitHub's example payloads, from the folder that `TEST_DATA` names.

use std::path::PathBuf;

use crate::support::*;

fn payloads() -> Vec<(String, String)> {
    let folder =
        PathBuf::from(std::env::var("TEST_DATA").expect("TEST_DATA is not set")).join("payloads");
    let files = folder
        .read_dir()
        .unwrap()
        .filter_map(|event| event.unwrap().path().read_dir().ok())
        .flatten()
        .map(|file| file.unwrap().path());
    let payloads: Vec<_> = files
        .map(|path| {
            (
                path.parent()
                    .unwrap()
                    .file_name()
                    .unwrap()
                    .to_str()
                    .unwrap()
                    .to_owned(),
                std::fs::read_to_string(path).unwrap(),
            )
        })
        .collect();
    assert!(payloads.len() > 200);
    payloads
}

#[tokio::test]
#[ignore = "needs TEST_DATA"]
async fn every_payload_runs_once_as_json_and_as_a_form_over_both_http_versions() {
    let app = App::new(github());
    let (addr, clients) = (
        serve(axum::Router::new().route_service("/webhook", app.service.clone())).await,
        [Http::version(1), Http::version(2)],
    );
    for (index, (name, text)) in payloads().into_iter().enumerate() {
        let expected: Value = serde_json::from_str(&text).unwrap();
        for (sent, json) in [
            (TestDelivery::new(&name, text.clone()), text),
            (
                TestDelivery::new(&name, expected.to_string()).form(),
                expected.to_string(),
            ),
        ] {
            for round in 0..3 {
                let answer = clients[(index + round) % 2].deliver(addr, &sent).await;
                assert_eq!(answer.status, 200, "{name}: {answer:?}");
            }
            let seen = std::mem::take(&mut *app.seen.0.lock().unwrap());
            assert_eq!(seen.len(), usize::from(name != "ping"), "{name}");
            for delivery in seen {
                assert_eq!(
                    (delivery.payload(), delivery.action()),
                    (&Bytes::from(json.clone()), expected["action"].as_str())
                );
                assert_eq!(
                    delivery.repository().and_then(Identity::name),
                    expected["repository"]["full_name"].as_str()
                );
                assert_eq!(
                    delivery.sender().and_then(Identity::id),
                    expected["sender"]["id"].as_u64()
                );
                assert_eq!(
                    delivery.installation(),
                    expected["installation"]["id"].as_u64()
                );
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs TEST_DATA"]
async fn no_real_deletion_passes_as_another() {
    let app = App::new(github());
    for (name, text) in payloads()
        .into_iter()
        .filter(|(_, text)| serde_json::from_str::<Value>(text).unwrap()["action"] == "deleted")
    {
        for other in ["issues", "repository", "organization", "installation"]
            .into_iter()
            .filter(|other| *other != name)
        {
            assert_eq!(
                app.outcome(&TestDelivery::new(other, text.clone())).await,
                Outcome::Malformed,
                "{name} as {other}"
            );
        }
    }
}
