//! The layers on axum, hyper and tonic, by way of the examples, and on AWS Lambda's request type.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

#[tokio::test]
async fn the_quickstart_runs_without_a_secret_and_prints_a_working_curl_command() {
    let dir = scratch();
    let mut command = example(dir.path(), "quickstart");
    let quickstart = Process::listening(command.env_remove("WEBHOOK_SECRET")).await;
    eventually(async || quickstart.stdout().contains("curl ")).await;
    let stdout = quickstart.stdout();
    let curl = stdout
        .lines()
        .find(|line| line.starts_with("curl "))
        .unwrap();

    for expected in ["handled", "duplicate"] {
        let reply = run(Command::new("sh").args(["-c", curl])).await.ok();
        assert!(reply.starts_with(expected), "{reply}");
    }
    let with_other_secret = Http::new().deliver(quickstart.addr, &push(1)).await;
    assert_eq!(with_other_secret.status, 401);
}

#[tokio::test]
async fn axum_hyper_and_tonic_serve_both_http_versions() {
    for name in ["quickstart", "hyper", "tonic"] {
        let dir = scratch();
        let server = Process::listening(&mut example(dir.path(), name)).await;
        for version in [1, 2] {
            let http = Http::version(version);
            let delivery = push(version.into()).form();

            let forged = http
                .try_send(server.addr, delivery.tampered(&secrets()))
                .await;
            assert_eq!(forged.unwrap().status, 401, "{name}");
            let first = http.deliver(server.addr, &delivery).await;
            assert_eq!(first.text, "handled\n", "{name}");
            let second = http.deliver(server.addr, &delivery).await;
            assert!(second.text.starts_with("duplicate"), "{name}");
        }
    }
}

#[tokio::test]
async fn tonic_serves_grpc_on_the_same_port_as_the_webhook() {
    let dir = scratch();
    let server = Process::listening(&mut example(dir.path(), "tonic")).await;
    let endpoint = Endpoint::new(format!("http://{}", server.addr)).unwrap();
    let mut client = HealthClient::new(endpoint.connect().await.unwrap());

    let health = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn lambda_requests_with_base64_bodies_are_verified() {
    let app = App::new(github());
    assert_lambda_can_run(&app.service);

    let as_json = event("custom", json!({"text": "😀"}));
    let as_form = event("custom", json!({"text": "😀"})).form();
    for delivery in [as_json, as_form] {
        assert_eq!(app.send(lambda_request(&delivery)).await.text, "done");
        // Lambda freezes the process after the reply, so the receipt must be complete by then.
        let again = app.send(lambda_request(&delivery)).await;
        assert_eq!(again.outcome, Some(Outcome::Duplicate));

        let payload: Value = app.seen.all().last().unwrap().json().unwrap();
        assert_eq!(payload["text"], "😀");
    }
}

/// Compiles only for a service that takes Lambda's requests and gives responses that it can send.
fn assert_lambda_can_run<S>(_: &S)
where
    S: Service<lambda_http::Request>,
    S::Response: lambda_http::IntoResponse,
    S::Future: Send,
{
}

/// Signs `delivery` and wraps it in an API Gateway event.
fn lambda_request(delivery: &TestDelivery) -> lambda_http::Request {
    let (head, body) = delivery.signed(&secrets()).into_parts();
    let headers: Value = head
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
        .collect();
    let gateway_event = json!({
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": "/webhook",
        "rawQueryString": "",
        "headers": headers,
        "requestContext": {"http": {"method": "POST", "path": "/webhook"}, "timeEpoch": 0},
        "body": BASE64_STANDARD.encode(body.into_bytes()),
        "isBase64Encoded": true,
    });
    lambda_http::request::from_str(&gateway_event.to_string()).unwrap()
}
