//! Workers take deliveries from an [`Inbox`](crate::Inbox) and pass them to a `Service<Delivery>`.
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
//! let opened = TestDelivery::new("pull_request", r#"{"action":"opened","number":7}"#);
//! inbox.accept(&opened.delivery()).await?;
//!
//! let handlers = Handlers::new().on("pull_request.opened", review);
//! let drained = inbox.worker(handlers).drain().await?;
//! assert_eq!(drained.completed, 1);
//! # Ok(()) }
//! ```

mod attempt;
mod breaker;
mod builder;
mod driver;
mod ending;
mod failure;
#[cfg(feature = "forward")]
mod forward;
mod handlers;
mod readiness;
mod retry;
mod routes;
mod scheduler;

pub use self::breaker::CircuitBreaker;
pub use self::builder::Worker;
pub use self::failure::Failure;
#[cfg(feature = "forward")]
pub use self::forward::Forward;
pub use self::handlers::Handlers;
pub use self::scheduler::Drained;
