//! Every sender, through the same receiver.

mod bodies;
mod particulars;
mod signatures;

use tower_webhook::provider::{CustomHmac, Encoding, Location};

use crate::support::*;

/// A secret in the form that every sender accepts.
const KEY: &str = "whsec_c2VjcmV0IGZvciB0ZXN0cw==";

/// A sender, and how it signs.
#[derive(Debug, Clone)]
struct Case {
    provider: Provider,
    secrets: Secrets,
    /// The header that holds the signature.
    header: &'static str,
    signs_body: bool,
    signs_time: bool,
}

impl Case {
    fn new(provider: Provider, header: &'static str) -> Self {
        Self {
            provider,
            secrets: Secrets::new(KEY).unwrap(),
            header,
            signs_body: true,
            signs_time: false,
        }
    }

    fn timestamped(provider: Provider, header: &'static str) -> Self {
        Self {
            signs_time: true,
            ..Self::new(provider, header)
        }
    }

    fn delivery(&self) -> TestDelivery {
        self.delivery_of(PAYLOAD)
    }

    fn delivery_of(&self, body: impl Into<Bytes>) -> TestDelivery {
        TestDelivery::new("thing", body)
            .id("one")
            .provider(self.provider.clone())
    }

    fn builder(&self) -> WebhookBuilder {
        Webhook::builder(self.provider.clone(), self.secrets.clone()).all_events()
    }

    fn app(&self) -> App {
        App::new(self.builder())
    }
}

/// It has the id `one` and the event `thing` in every field where a sender looks for them.
const PAYLOAD: &str = r#"{"id":"one","event_id":"one","type":"thing"}"#;

fn cases() -> Vec<Case> {
    let acme = custom()
        .id(Location::field("id"))
        .event(Location::header("x-acme-event"));
    let gitlab_with_token = Case {
        secrets: secrets(),
        signs_body: false,
        ..Case::new(Provider::gitlab(), "x-gitlab-token")
    };
    vec![
        Case::new(Provider::github(), "x-hub-signature-256"),
        Case::new(Provider::gitea(), "x-gitea-signature"),
        Case::new(Provider::forgejo(), "x-forgejo-signature"),
        Case::timestamped(Provider::gitlab(), "webhook-signature"),
        gitlab_with_token,
        Case::new(Provider::bitbucket_cloud(), "x-hub-signature"),
        Case::new(Provider::bitbucket_data_center(), "x-hub-signature"),
        Case::timestamped(Provider::standard_webhooks(), "webhook-signature"),
        Case::timestamped(Provider::svix(), "svix-signature"),
        Case::timestamped(Provider::stripe(), "stripe-signature"),
        Case::timestamped(Provider::slack(), "x-slack-signature"),
        Case::new(Provider::shopify(), "x-shopify-hmac-sha256"),
        Case::new(Provider::custom(acme).unwrap(), "x-acme-signature"),
    ]
}

fn case(name: &str) -> Case {
    cases()
        .into_iter()
        .find(|case| case.provider.name() == name)
        .unwrap()
}

fn custom() -> CustomHmac {
    CustomHmac::new("acme", "X-Acme-Signature")
        .prefix("v=")
        .encoding(Encoding::Base64)
}
