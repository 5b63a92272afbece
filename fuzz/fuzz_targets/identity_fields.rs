//! No body panics any sender's readers, and on valid JSON the fields are those that serde_json finds.
#![no_main]

use fuzz::{deliver, provider};
use serde_json::Value;
use tower_webhook::{Identity, Provider};

fn parts(identity: Option<&Identity>) -> (Option<u64>, Option<&str>) {
    (
        identity.and_then(Identity::id),
        identity.and_then(Identity::name),
    )
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [sender, event, body @ ..] = data else {
        return;
    };
    let event = [
        "push",
        "create",
        "pull_request",
        "organization",
        "merge_request",
        "repo:push",
        "repo:refs_changed",
        "pr:opened",
    ][usize::from(event % 8)];
    if let Some(delivery) = deliver(provider(*sender), event, body) {
        std::hint::black_box((
            delivery.repository(),
            delivery.owner(),
            delivery.sender(),
            delivery.installation(),
            delivery.git_ref(),
        ));
    }

    let Ok(expected @ Value::Object(_)) = serde_json::from_slice(body) else {
        return;
    };
    let Some(delivery) = deliver(Provider::github(), "custom", body) else {
        return assert!(
            expected
                .get("client_payload")
                .or(expected.get("zen"))
                .is_some(),
            "valid JSON was refused"
        );
    };
    assert_eq!(delivery.action(), expected["action"].as_str());
    assert_eq!(
        delivery.installation(),
        expected["installation"]["id"].as_u64()
    );
    assert_eq!(
        parts(delivery.repository()),
        (
            expected["repository"]["id"].as_u64(),
            expected["repository"]["full_name"].as_str()
        )
    );
    assert_eq!(
        parts(delivery.sender()),
        (
            expected["sender"]["id"].as_u64(),
            expected["sender"]["login"].as_str()
        )
    );
});
