//! The examples as processes, and Lambda's request type.

use base64::Engine;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

#[tokio::test]
async fn quickstart_needs_no_set_up_and_its_curl_line_works() {
    let dir = scratch();
    let quickstart =
        Process::listening(example(dir.path(), "quickstart").env_remove("WEBHOOK_SECRET")).await;
    eventually(async || quickstart.stdout().contains("curl ")).await;
    let curl = quickstart
        .stdout()
        .lines()
        .find(|line| line.starts_with("curl "))
        .unwrap()
        .to_owned();
    for expected in ["handled", "duplicate"] {
        assert!(
            run(std::process::Command::new("sh").args(["-c", &curl]))
                .await
                .ok()
                .starts_with(expected)
        );
    }
    assert_eq!(
        Http::new().deliver(quickstart.addr, &push(1)).await.status,
        401
    );
}

#[tokio::test]
async fn axum_hyper_and_tonic_serve_both_http_versions() {
    for name in ["quickstart", "hyper", "tonic"] {
        let dir = scratch();
        let server = Process::listening(&mut example(dir.path(), name)).await;
        for version in [1, 2] {
            let (http, delivery) = (Http::version(version), push(version.into()).form());
            assert_eq!(
                http.try_send(server.addr, delivery.tampered(&secrets()))
                    .await
                    .unwrap()
                    .status,
                401,
                "{name}"
            );
            assert_eq!(
                http.deliver(server.addr, &delivery).await.text,
                "handled\n",
                "{name}"
            );
            assert!(
                http.deliver(server.addr, &delivery)
                    .await
                    .text
                    .starts_with("duplicate"),
                "{name}"
            );
        }
        if name == "tonic" {
            let channel = tonic::transport::Endpoint::new(format!("http://{}", server.addr))
                .unwrap()
                .connect()
                .await
                .unwrap();
            let health = HealthClient::new(channel)
                .check(tonic_health::pb::HealthCheckRequest::default())
                .await
                .unwrap();
            assert_eq!(
                health.into_inner().status(),
                tonic_health::pb::health_check_response::ServingStatus::Serving
            );
        }
    }
}

#[tokio::test]
async fn lambda_requests_with_base64_bodies_verify() {
    fn as_lambda_runs_it<
        S: Service<lambda_http::Request, Response: lambda_http::IntoResponse, Future: Send>,
    >(
        service: S,
    ) -> S {
        service
    }
    let app = App::new(github());
    for delivery in [
        event("custom", json!({"text": "😀"})),
        event("custom", json!({"text": "😀"})).form(),
    ] {
        let (head, body) = delivery.signed(&secrets()).into_parts();
        let gateway_event = json!({
            "version": "2.0", "routeKey": "$default", "rawPath": "/webhook", "rawQueryString": "",
            "headers": Value::from_iter(head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()))),
            "requestContext": {"http": {"method": "POST", "path": "/webhook"}, "timeEpoch": 0},
            "body": base64::engine::general_purpose::STANDARD.encode(body.into_bytes()), "isBase64Encoded": true,
        });
        let request = || lambda_http::request::from_str(&gateway_event.to_string()).unwrap();
        assert_eq!(
            answer(as_lambda_runs_it(app.service.clone()), request())
                .await
                .text,
            "done"
        );
        // The receipt is complete by the reply, with no task left to finish it.
        assert_eq!(app.send(request()).await.outcome, Some(Outcome::Duplicate));
        assert_eq!(
            app.seen.all().last().unwrap().json::<Value>().unwrap()["text"],
            "😀"
        );
    }
}
