//! Workers take deliveries from an [`Inbox`](crate::Inbox) and drive any `Service<Delivery>` with them.
//!
//! ```
//! use tower_webhook::store::MemoryInbox;
//! use tower_webhook::testing::TestDelivery;
//! use tower_webhook::{BoxError, Delivery, Handlers, Inbox};
//!
//! #[derive(serde::Deserialize)]
//! struct Opened { number: u64 }
//!
//! async fn review(_: Delivery, opened: Opened) -> Result<(), BoxError> {
//!     println!("reviewing {}", opened.number);
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let inbox = Inbox::new("mybot", MemoryInbox::new());
//! inbox.accept(&TestDelivery::new("pull_request", r#"{"action":"opened","number":7}"#).delivery()).await?;
//! let drained = inbox.worker(Handlers::new().on("pull_request.opened", review)).drain().await?;
//! assert_eq!(drained.completed, 1);
//! # Ok(()) }
//! ```

mod attempt;
mod breaker;
mod builder;
mod dispatch;
mod failure;
#[cfg(feature = "forward")]
mod forward;
mod handlers;
mod retry;

pub use self::breaker::CircuitBreaker;
pub use self::builder::Worker;
pub use self::dispatch::Drained;
pub use self::failure::Failure;
#[cfg(feature = "forward")]
pub use self::forward::Forward;
pub use self::handlers::Handlers;
