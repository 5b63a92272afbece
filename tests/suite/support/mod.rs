//! Helpers and imports that all tests share, through `use crate::support::*`.

mod app;
#[cfg(feature = "postgres")]
mod cluster;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod disk;
#[cfg(feature = "recovery")]
mod github;
mod logs;
mod net;
mod process;
mod proxy;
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
#[cfg(feature = "postgres")]
pub use self::cluster::*;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use self::disk::*;
#[cfg(feature = "recovery")]
pub use self::github::*;
pub use self::logs::*;
pub use self::net::*;
pub use self::process::*;
pub use self::proxy::*;
pub use self::servers::*;
pub use self::stores::*;

/// The secret of every test receiver. It is distinctive, so that tests can search output for it.
pub const SECRET: &str = "canary-7f3a9c1e-secret";

pub fn secrets() -> Secrets {
    Secrets::new(SECRET).unwrap()
}

pub fn event(name: &str, payload: Value) -> TestDelivery {
    TestDelivery::new(name, payload.to_string())
}

/// Returns a push to `acme/app1`. Pushes with the same `number` have the same id and body.
pub fn push(number: usize) -> TestDelivery {
    push_to(number, 1)
}

/// Like [`push`], for the repository that has this id and the name `acme/app{id}`.
pub fn push_to(number: usize, repository: usize) -> TestDelivery {
    let payload = json!({
        "ref": "refs/heads/main",
        "after": number.to_string(),
        "repository": {
            "id": repository,
            "full_name": format!("acme/app{repository}"),
            "owner": {"id": 9, "login": "acme"},
        },
    });
    event("push", payload).id(format!("id-{number}"))
}

/// The bytes that [`padded`] puts around its padding.
pub const PADDING_OVERHEAD: usize = r#"{"pad":""}"#.len();

/// Returns a JSON object of exactly `size` bytes.
pub fn padded(size: usize) -> String {
    format!(r#"{{"pad":"{}"}}"#, "x".repeat(size - PADDING_OVERHEAD))
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const HOUR: Duration = Duration::from_secs(3600);

/// Waits until a condition holds. The generous time limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let started = std::time::Instant::now();
        while !holds().await {
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "the condition at {caller} never held"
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

/// A worker that runs in a task of its own.
pub struct Running {
    /// Dropping this asks the worker to stop.
    stop: tokio::sync::oneshot::Sender<()>,
    task: tokio::task::JoinHandle<Result<(), StoreError>>,
}

pub fn start<S>(worker: worker::Worker<S>) -> Running
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let task = tokio::spawn(worker.run_until(stopped));
    Running { stop, task }
}

impl Running {
    /// Stops the worker and checks that it ended without an error.
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }
}

pub async fn count(inbox: &Inbox, state: State) -> u64 {
    inbox.stats().await.unwrap().count(state)
}

pub async fn entries(inbox: &Inbox) -> Vec<Entry> {
    inbox.list(&Filter::new().limit(u32::MAX)).await.unwrap()
}
