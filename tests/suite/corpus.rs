//! GitHub's example payloads, from the folder that `TEST_DATA` names.

use std::path::Path;

use crate::support::*;

/// Each payload, with the name of its event.
fn payloads() -> Vec<(String, String)> {
    let data = std::env::var("TEST_DATA").expect("TEST_DATA is not set");
    let mut payloads = Vec::new();
    for folder in Path::new(&data).join("payloads").read_dir().unwrap() {
        let folder = folder.unwrap();
        if !folder.path().is_dir() {
            continue;
        }
        let event = folder.file_name().into_string().unwrap();
        for file in folder.path().read_dir().unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            payloads.push((event.clone(), text));
        }
    }
    assert!(payloads.len() > 200);
    payloads
}

fn assert_reads_as(delivery: &Delivery, json: &str) {
    let expected: Value = serde_json::from_str(json).unwrap();
    assert_eq!(delivery.payload(), json);
    assert_eq!(delivery.action(), expected["action"].as_str());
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

#[tokio::test]
#[ignore = "needs TEST_DATA"]
async fn every_payload_runs_once_as_json_and_as_a_form_over_both_http_versions() {
    let app = App::new(github());
    let addr = serve(axum::Router::new().route_service("/webhook", app.service.clone())).await;
    let clients = [Http::version(1), Http::version(2)];

    for (index, (name, text)) in payloads().into_iter().enumerate() {
        let compact = serde_json::from_str::<Value>(&text).unwrap().to_string();
        let as_json = TestDelivery::new(&name, text.clone());
        let as_form = TestDelivery::new(&name, compact.clone()).form();
        for (sent, json) in [(as_json, text), (as_form, compact)] {
            for round in 0..3 {
                let answer = clients[(index + round) % 2].deliver(addr, &sent).await;
                assert_eq!(answer.status, 200, "{name}: {answer:?}");
            }
            let seen = std::mem::take(&mut *app.seen.0.lock().unwrap());
            assert_eq!(seen.len(), usize::from(name != "ping"), "{name}");
            for delivery in seen {
                assert_reads_as(&delivery, &json);
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs TEST_DATA"]
async fn no_real_deletion_passes_as_another() {
    let app = App::new(github());
    for (name, text) in payloads() {
        let payload: Value = serde_json::from_str(&text).unwrap();
        if payload["action"] != "deleted" {
            continue;
        }
        for other in ["issues", "repository", "organization", "installation"] {
            if other != name {
                let outcome = app.outcome(&TestDelivery::new(other, text.clone())).await;
                assert_eq!(outcome, Outcome::Malformed, "{name} as {other}");
            }
        }
    }
}
