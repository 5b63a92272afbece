//! Real payloads, minified and made unique, and pushes of any size.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use serde_json::Value;
use tower_webhook::Secrets;
use tower_webhook::testing::TestDelivery;

pub const SECRET: &str = "whsec_YmVuY2htYXJrIHNlY3JldA==";
pub static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::new(SECRET).unwrap());

#[derive(Clone)]
pub struct Payload {
    pub event: String,
    pub repository: u64,
    pub json: String,
}

/// Every example that names a repository, so that a repository allowlist passes them all.
pub static REAL: LazyLock<Vec<Payload>> = LazyLock::new(|| {
    let text = std::fs::read("node_modules/@octokit/webhooks-examples/api.github.com/index.json")
        .expect("run bench/run");
    let events: Vec<Value> = serde_json::from_slice(&text).unwrap();
    let examples = events
        .iter()
        .filter(|event| event["name"] != "ping")
        .flat_map(|event| {
            event["examples"]
                .as_array()
                .unwrap()
                .iter()
                .map(move |example| (event, example))
        });
    let payload = |(event, example): (&Value, &Value)| {
        Some(Payload {
            event: event["name"].as_str()?.to_owned(),
            repository: example["repository"]["id"].as_u64()?,
            json: example.to_string(),
        })
    };
    examples.filter_map(payload).collect()
});

pub fn about_8_kb() -> Vec<Payload> {
    REAL.iter()
        .filter(|payload| (7000..9000).contains(&payload.json.len()))
        .cloned()
        .collect()
}

/// A real push, with commits added up to about `size`. Below a real one's size, its repository is cut down.
pub fn push(size: usize) -> Payload {
    let real = REAL
        .iter()
        .find(|payload| payload.event == "push" && payload.json.contains("\"commits\":[{"))
        .unwrap();
    let mut push: Value = serde_json::from_str(&real.json).unwrap();
    let mut commit = push["commits"][0].clone();
    if size < real.json.len() {
        let mut repository = push["repository"].clone();
        repository
            .as_object_mut()
            .unwrap()
            .retain(|key, _| ["id", "name", "full_name"].contains(&&**key));
        repository["owner"] = serde_json::json!({"id": 1, "login": "acme"});
        push = serde_json::json!({"ref": push["ref"], "commits": [], "repository": repository});
    }
    for _ in 0..(size - push.to_string().len()) / (commit.to_string().len() + 1) {
        for key in ["id", "tree_id"] {
            commit[key] = format!("{:032x}{:08x}", fastrand::u128(..), fastrand::u32(..)).into();
        }
        push["commits"].as_array_mut().unwrap().push(commit.clone());
    }
    Payload {
        json: push.to_string(),
        ..real.clone()
    }
}

impl Payload {
    /// The JSON with a number that no other has, as its id for the senders that keep one in the body.
    pub fn unique_json(&self) -> Bytes {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        format!(
            "{},\"event_id\":\"{}\"}}",
            &self.json[..self.json.len() - 1],
            NEXT.fetch_add(1, Relaxed)
        )
        .into()
    }

    pub fn unique(&self) -> TestDelivery {
        TestDelivery::new(&self.event, self.unique_json())
    }
}

pub fn cycle(payloads: &[Payload], count: usize) -> impl Iterator<Item = TestDelivery> {
    payloads.iter().cycle().take(count).map(Payload::unique)
}
