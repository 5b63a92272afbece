//! GitHub's example payloads, and pushes of any size that are built from one of them.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use serde_json::{Value, json};
use tower_webhook::testing::TestDelivery;
use tower_webhook::{Delivery, Secrets};

const EXAMPLES_FILE: &str = "node_modules/@octokit/webhooks-examples/api.github.com/index.json";

pub const SECRET: &str = "whsec_YmVuY2htYXJrIHNlY3JldA==";
pub static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::new(SECRET).unwrap());

/// The examples that name a repository, so that a repository allowlist can pass them all. Pings
/// are left out, because they never reach a handler.
pub static REAL: LazyLock<Vec<Payload>> = LazyLock::new(read_examples);

#[derive(Clone)]
pub struct Payload {
    pub event: String,
    pub repository: u64,
    /// A minified JSON object.
    pub json: String,
}

impl Payload {
    /// Returns the JSON with a new `event_id` added, so that it is never taken for a replay.
    pub fn unique_json(&self) -> Bytes {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let id = NEXT_ID.fetch_add(1, Relaxed);
        let unclosed = self.json.strip_suffix('}').unwrap();
        format!(r#"{unclosed},"event_id":"{id}"}}"#).into()
    }

    pub fn unique(&self) -> TestDelivery {
        TestDelivery::new(&self.event, self.unique_json())
    }
}

/// Returns `count` unique deliveries, repeating `payloads` as often as needed.
pub fn cycle(payloads: &[Payload], count: usize) -> impl Iterator<Item = TestDelivery> {
    payloads.iter().cycle().take(count).map(Payload::unique)
}

/// Like [`cycle`], with the deliveries already verified.
pub fn deliveries(payloads: &[Payload], count: usize) -> Vec<Delivery> {
    cycle(payloads, count).map(|sent| sent.delivery()).collect()
}

pub fn about_8_kb() -> Vec<Payload> {
    REAL.iter()
        .filter(|payload| (7000..9000).contains(&payload.json.len()))
        .cloned()
        .collect()
}

/// Returns a real push, with commits added until it has about `size` bytes.
pub fn push(size: usize) -> Payload {
    let real = REAL
        .iter()
        .find(|payload| payload.event == "push" && payload.json.contains(r#""commits":[{"#))
        .expect("the examples include a push with a commit");
    let mut push: Value = serde_json::from_str(&real.json).unwrap();
    let mut commit = push["commits"][0].clone();
    if size < real.json.len() {
        push = minimal_push(&push);
    }

    let bytes_per_commit = commit.to_string().len() + ",".len();
    let missing_bytes = size - push.to_string().len();
    for _ in 0..missing_bytes / bytes_per_commit {
        commit["id"] = random_sha().into();
        commit["tree_id"] = random_sha().into();
        push["commits"].as_array_mut().unwrap().push(commit.clone());
    }
    Payload {
        json: push.to_string(),
        ..real.clone()
    }
}

/// Cuts a push down to its ref and the fields that identify its repository.
fn minimal_push(push: &Value) -> Value {
    let mut repository = push["repository"].clone();
    let fields = repository.as_object_mut().unwrap();
    fields.retain(|key, _| matches!(key.as_str(), "id" | "name" | "full_name"));
    repository["owner"] = json!({"id": 1, "login": "acme"});
    json!({"ref": push["ref"], "commits": [], "repository": repository})
}

fn random_sha() -> String {
    format!("{:032x}{:08x}", fastrand::u128(..), fastrand::u32(..))
}

fn read_examples() -> Vec<Payload> {
    #[derive(serde::Deserialize)]
    struct Event {
        name: String,
        examples: Vec<Value>,
    }

    let file = std::fs::read(EXAMPLES_FILE).expect("bench/run installs the example payloads");
    let events: Vec<Event> = serde_json::from_slice(&file).unwrap();
    let mut payloads = Vec::new();
    for event in events.iter().filter(|event| event.name != "ping") {
        for example in &event.examples {
            if let Some(repository) = example["repository"]["id"].as_u64() {
                payloads.push(Payload {
                    event: event.name.clone(),
                    repository,
                    json: example.to_string(),
                });
            }
        }
    }
    payloads
}
