mod app;
#[cfg(feature = "recovery")]
mod github;
mod logs;
mod net;
mod process;
mod servers;
mod stores;

pub use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
pub use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use bytes::Bytes;
pub use http::{Request, Response, StatusCode};
pub use serde_json::{Value, json};
pub use tokio::time::sleep;
pub use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
pub use tower_webhook::body::Buffered;
pub use tower_webhook::store::*;
pub use tower_webhook::testing::TestDelivery;
pub use tower_webhook::*;

pub use self::app::*;
#[cfg(feature = "recovery")]
pub use self::github::*;
pub use self::logs::*;
pub use self::net::*;
pub use self::process::*;
pub use self::servers::*;
pub use self::stores::*;

pub const SECRET: &str = "canary-7f3a9c1e-secret";

pub fn secrets() -> Secrets {
    Secrets::new(SECRET).unwrap()
}

pub fn event(name: &str, payload: Value) -> TestDelivery {
    TestDelivery::new(name, payload.to_string())
}

/// A push whose bytes and id both follow from `number`.
pub fn push(number: usize) -> TestDelivery {
    push_to(number, 1)
}

pub fn push_to(number: usize, repository: usize) -> TestDelivery {
    let repository = json!({"id": repository, "full_name": format!("acme/app{repository}"), "owner": {"id": 9, "login": "acme"}});
    event(
        "push",
        json!({"ref": "refs/heads/main", "after": number.to_string(), "repository": repository}),
    )
    .id(format!("id-{number}"))
}

/// A JSON object of exactly `size` bytes.
pub fn padded(size: usize) -> String {
    format!(r#"{{"pad":"{}"}}"#, "x".repeat(size - 10))
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const HOUR: Duration = Duration::from_secs(3600);

/// Waits for a condition; the limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let started = std::time::Instant::now();
        while !holds().await {
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "never came true: {caller}"
            );
            sleep(ms(10)).await;
        }
    }
}

/// Runs one case of a property test, which cannot be an async function.
pub fn block_on<T>(case: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(case)
}

/// How many rounds a fault test runs; `TEST_ROUNDS` asks for a long run.
pub fn rounds(short: usize) -> usize {
    std::env::var("TEST_ROUNDS").map_or(short, |rounds| rounds.parse().unwrap())
}

/// A running worker.
pub struct Running(
    tokio::sync::oneshot::Sender<()>,
    tokio::task::JoinHandle<Result<(), StoreError>>,
);

pub fn start<S>(worker: worker::Worker<S>) -> Running
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    let (stop, stopped) = tokio::sync::oneshot::channel();
    Running(stop, tokio::spawn(worker.run_until(stopped)))
}

impl Running {
    pub async fn stop(self) {
        drop(self.0);
        self.1.await.unwrap().unwrap();
    }
}

pub async fn count(inbox: &Inbox, state: State) -> u64 {
    inbox.stats().await.unwrap().count(state)
}

pub async fn entries(inbox: &Inbox) -> Vec<Entry> {
    inbox.list(&Filter::new().limit(u32::MAX)).await.unwrap()
}
