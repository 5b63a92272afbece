//! No body makes a sender's readers panic, and on valid JSON they agree with serde_json.
#![no_main]

use std::hint::black_box;

use fuzz::{deliver, provider};
use serde_json::Value;
use tower_webhook::{Identity, Provider};

const EVENTS: [&str; 8] = [
    "push",
    "create",
    "pull_request",
    "organization",
    "merge_request",
    "repo:push",
    "repo:refs_changed",
    "pr:opened",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [sender, event, body @ ..] = data else {
        return;
    };
    let event = EVENTS[usize::from(*event) % EVENTS.len()];
    read_every_field(provider(*sender), event, body);
    compare_with_serde_json(body);
});

fn read_every_field(provider: Provider, event: &str, body: &[u8]) {
    if let Some(delivery) = deliver(provider, event, body) {
        black_box(delivery.repository());
        black_box(delivery.owner());
        black_box(delivery.sender());
        black_box(delivery.installation());
        black_box(delivery.git_ref());
    }
}

fn compare_with_serde_json(body: &[u8]) {
    let Ok(expected @ Value::Object(_)) = serde_json::from_slice(body) else {
        return;
    };
    let Some(delivery) = deliver(Provider::github(), "custom", body) else {
        let is_another_event =
            expected.get("client_payload").is_some() || expected.get("zen").is_some();
        assert!(is_another_event, "valid JSON was refused");
        return;
    };
    assert_eq!(delivery.action(), expected["action"].as_str());
    assert_eq!(
        delivery.installation(),
        expected["installation"]["id"].as_u64()
    );
    assert_identity(delivery.repository(), &expected["repository"], "full_name");
    assert_identity(delivery.sender(), &expected["sender"], "login");
}

fn assert_identity(actual: Option<&Identity>, expected: &Value, name_key: &str) {
    assert_eq!(actual.and_then(Identity::id), expected["id"].as_u64());
    assert_eq!(actual.and_then(Identity::name), expected[name_key].as_str());
}
