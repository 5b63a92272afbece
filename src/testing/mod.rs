//! Helpers for your tests.
//!
//! [`TestDelivery`] makes signed requests, and [`conformance`] checks a store of your own.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tower::ServiceExt;
//! use tower_webhook::testing::TestDelivery;
//! use tower_webhook::{Outcome, Secrets, Webhook, store::MemoryStore};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower_webhook::BoxError> {
//! let secrets = Secrets::new("a secret")?;
//! let webhook = Webhook::github(secrets.clone())
//!     .events(["issues"])
//!     .dedupe("test", MemoryStore::new())
//!     .build()?;
//! let app = Router::new().route("/webhook", post(|| async {}).route_layer(webhook));
//!
//! let opened = TestDelivery::new("issues", r#"{"action":"opened"}"#);
//! assert_eq!(app.clone().oneshot(opened.tampered(&secrets)).await?.status(), 401);
//! assert_eq!(app.clone().oneshot(opened.signed(&secrets)).await?.status(), 200);
//! let redelivered = app.oneshot(opened.signed(&secrets)).await?;
//! assert_eq!(redelivered.extensions().get(), Some(&Outcome::Duplicate));
//! # Ok(()) }
//! ```

pub mod conformance;
#[cfg(feature = "forward")]
mod post;
mod request;

pub use self::request::TestDelivery;
