//! Tower layers for receiving webhooks from GitHub and other senders: **nothing forged gets in,
//! nothing acknowledged is lost, nothing completed runs again.**
//!
//! Start at [`Webhook`], which runs a handler inside the request, or at [`Inbox`], which stores
//! each delivery first and leaves the handling to a [worker]. Handlers get a [`Delivery`].
//!
//! ```text
//! source → signature header → body + HMAC → Delivery → events → authorize → rate_limit
//!     → dedupe → your service                   (inline)
//!     → inbox → 202 … worker → your handler     (durable)
//! ```
//!
//! Each step is a module with a layer that you can also stack by yourself. Handlers run at least
//! once. What they write in the transaction that completes a delivery happens exactly once.
//!
//! # Features
//!
//! None is on by default, and each only adds API.
//!
//! | feature | adds |
//! |---|---|
//! | `axum` | [`Delivery`] as an extractor; axum's own 2 MiB limit is lifted for verified bodies |
//! | `sqlite`, `postgres`, `redis` | the [stores](store) of those names |
//! | `sqlx-0_8`, `sqlx-0_9` | the PostgreSQL store on your sqlx pool, without tokio-postgres |
//! | `forward` | a handler that forwards deliveries to a URL |
//! | `recovery` | asking GitHub again for missed deliveries |
//! | `guards` | a source-address allowlist and a rate limit |
//! | `encryption` | encrypted payloads in an inbox |
//! | `metrics` | metrics through the `metrics` facade |
//! | `testing` | signed requests for your tests, and the stores' conformance suite |
//! | `cli` | the `tower-webhook` program; do not enable it in an application |
//!
//! Outgoing TLS uses your application's rustls 0.23 crypto provider. If it has none, add `rustls` to
//! its dependencies.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

// The modules that a request passes through, in order.
mod webhook;

mod layer;

mod delivery;

mod response;

pub mod inbox;

pub mod worker;

#[cfg(feature = "recovery")]
pub mod recovery;

// The modules that support them.
mod error;
mod net;
pub mod provider;
mod runtime;
pub mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use crate::delivery::{Delivery, Identity, PayloadError, ReplayGuard};
pub use crate::error::{BoxError, ConfigError};
#[doc(inline)]
pub use crate::inbox::Inbox;
pub use crate::layer::authorize::policy::Policy;
pub use crate::layer::gate::Gate;
pub use crate::layer::{authorize, body, dedupe, events, verify};
#[cfg(feature = "guards")]
pub use crate::layer::{rate_limit, source};
#[doc(inline)]
pub use crate::provider::Provider;
pub use crate::provider::secrets::Secrets;
pub use crate::response::{Outcome, Refusal, ResponseFuture};
pub use crate::webhook::{Webhook, WebhookBuilder, WebhookService};
#[doc(inline)]
pub use crate::worker::{Failure, Handlers};

/// Compiles the manual's snippets, which between them need every feature.
#[cfg(all(doctest, feature = "cli"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/hosts.md")]
    mod hosts {}
    #[doc = include_str!("../docs/outcomes.md")]
    mod outcomes {}
    #[doc = include_str!("../docs/defaults.md")]
    mod defaults {}
    #[doc = include_str!("../docs/inbox.md")]
    mod inbox {}
    #[doc = include_str!("../docs/stores.md")]
    mod stores {}
    #[doc = include_str!("../docs/postgres.md")]
    mod postgres {}
    #[doc = include_str!("../docs/senders.md")]
    mod senders {}
    #[doc = include_str!("../docs/operations.md")]
    mod operations {}
}
