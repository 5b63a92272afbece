//! What the targets share.

use std::time::{Duration, UNIX_EPOCH};

use tower_webhook::testing::TestDelivery;
use tower_webhook::verify::verify;
use tower_webhook::{Delivery, Provider, Secrets};

pub fn secrets() -> Secrets {
    Secrets::new("whsec_ZnV6eg==").unwrap()
}

/// One of the built-in senders, on a stopped clock.
pub fn provider(choice: u8) -> Provider {
    const SENDERS: [fn() -> Provider; 11] = [
        Provider::github,
        Provider::gitea,
        Provider::forgejo,
        Provider::gitlab,
        Provider::bitbucket_cloud,
        Provider::bitbucket_data_center,
        Provider::standard_webhooks,
        Provider::svix,
        Provider::stripe,
        Provider::slack,
        Provider::shopify,
    ];
    let provider = SENDERS[usize::from(choice) % SENDERS.len()]();
    provider.clock(|| UNIX_EPOCH + Duration::from_secs(1000))
}

/// Signs a body with the right secret and verifies it, so that it reaches the parsers.
pub fn deliver(provider: Provider, event: &str, body: &[u8]) -> Option<Delivery> {
    let (head, body) = TestDelivery::new(event, body.to_vec())
        .id("1")
        .provider(provider.clone())
        .signed(&secrets())
        .into_parts();
    verify(&provider, &secrets(), &head.headers, body.into_bytes()).ok()
}
