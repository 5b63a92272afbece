#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

// The stages, in the order that a request meets them.
#[cfg(feature = "guards")]
pub mod source;

pub mod body;

pub mod verify;

pub mod events;

pub mod authorize;

#[cfg(feature = "guards")]
pub mod rate_limit;

pub mod dedupe;

pub mod inbox;

pub mod worker;

#[cfg(feature = "recovery")]
pub mod recovery;

// What the stages stand on.
pub mod provider;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "forward")]
mod client;
mod delivery;
mod error;
#[cfg(feature = "axum")]
mod extract;
mod gate;
mod identity;
mod json;
mod outcome;
mod payload_error;
mod policy;
mod receipt;
mod reply;
mod runtime;
mod secrets;
mod telemetry;
mod ticket;
#[cfg(any(feature = "postgres", feature = "forward"))]
mod tls;
mod webhook;

pub use crate::delivery::Delivery;
pub use crate::error::{BoxError, ConfigError};
pub use crate::gate::Gate;
pub use crate::identity::Identity;
pub use crate::inbox::Inbox;
pub use crate::outcome::{Outcome, Refusal};
pub use crate::payload_error::PayloadError;
pub use crate::policy::Policy;
pub use crate::provider::Provider;
pub use crate::receipt::ReplayGuard;
pub use crate::reply::ResponseFuture;
pub use crate::secrets::Secrets;
pub use crate::webhook::{Webhook, WebhookBuilder, WebhookService};
pub use crate::worker::{Failure, Handlers};
