//! The deliveries in the frozen files, and the receivers that took them.
//!
//! The files hold these bytes, names and secrets, so none of them may change.

use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;
use tower_webhook::provider::{CustomHmac, Location};
use tower_webhook::verify::{Tenant, Tenants};

use crate::support::*;

pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// An inline receipt that was claimed and never completed.
pub const ABANDONED: Receipt = Receipt::new(Digest([1; 16]), None);

/// Returns the delivery with this id. "behind the x" has the same ordering key as "x".
pub fn sample(id: &str) -> TestDelivery {
    let name = id.trim_start_matches("behind the ");
    let repository_id: u64 = name.bytes().map(u64::from).sum();
    let repository = format!(r#"{{"id":{repository_id},"full_name":"acme/app"}}"#);
    let payload = format!(
        r#"{{"after":"{id} é\u0000","installation":{{"id":7}},"repository":{repository}}}"#
    );
    let delivery = TestDelivery::new("push", payload).id(id);
    match id {
        "form" => delivery.form(),
        "custom" => {
            let sender = CustomHmac::new("acme", "x-signature").id(Location::header("x-id"));
            delivery.provider(Provider::custom(sender).unwrap())
        }
        _ => delivery,
    }
}

pub fn request(delivery: &TestDelivery) -> Request<Buffered> {
    delivery.signed(&secret()).with("x-github-hook-id", "42")
}

/// Sends a delivery to `inbox`, through a receiver for its sender and tenant.
pub async fn deliver(inbox: &Inbox, delivery: TestDelivery) -> Outcome {
    let receiver = builder(&delivery).inbox(inbox).unwrap();
    answer(receiver, request(&delivery)).await.outcome.unwrap()
}

pub fn open_inbox(store: impl InboxStore) -> Inbox {
    Inbox::new("frozen", store)
        .order_by(OrderBy::repository())
        .retention(CENTURY)
}

#[cfg(feature = "encryption")]
pub fn with_encryption(inbox: Inbox) -> Inbox {
    let key = Secrets::new("the key of the frozen formats, which is no secret").unwrap();
    inbox.encrypt_with(&key).unwrap()
}

#[cfg(not(feature = "encryption"))]
pub fn with_encryption(inbox: Inbox) -> Inbox {
    inbox
}

pub fn inline_webhook(store: impl ReceiptStore) -> Webhook {
    let dedupe = DedupeLayer::new("inline", store)
        .lease(ms(500))
        .retention(CENTURY);
    builder(&sample("any")).dedupe_with(dedupe).build().unwrap()
}

fn secret() -> Secrets {
    Secrets::new("format").unwrap().labelled("first")
}

fn builder(delivery: &TestDelivery) -> WebhookBuilder {
    let delivery = delivery.delivery();
    let tenants = if delivery.id() == "tenant" {
        let tenant = Tenant::new("acme", secret());
        Tenants::lookup(move |_| std::future::ready(Ok(Some(tenant.clone()))))
    } else {
        secret().into()
    };
    Webhook::builder(delivery.provider().clone(), tenants).all_events()
}
