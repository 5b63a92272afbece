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
    const NAMES: &str = "github gitea forgejo gitlab bitbucket-cloud bitbucket-data-center standard-webhooks svix stripe slack shopify";
    let provider: Provider = NAMES
        .split(' ')
        .cycle()
        .nth(choice.into())
        .unwrap()
        .parse()
        .unwrap();
    provider.clock(|| UNIX_EPOCH + Duration::from_secs(1000))
}

/// Signs a body rightly and verifies it, so that it reaches the parsers.
pub fn deliver(provider: Provider, event: &str, body: &[u8]) -> Option<Delivery> {
    let (head, body) = TestDelivery::new(event, body.to_vec())
        .id("1")
        .provider(provider.clone())
        .signed(&secrets())
        .into_parts();
    verify(&provider, &secrets(), &head.headers, body.into_bytes()).ok()
}
