//! Stores each delivery before answering, so that a [worker](crate::worker) can do the slow part.
//!
//! ```
//! use axum::{Router, routing::post_service};
//! use tower_webhook::inbox::OrderBy;
//! use tower_webhook::{Inbox, Secrets, Webhook};
//!
//! # let store = tower_webhook::store::MemoryInbox::new();
//! let inbox = Inbox::new("mybot", store).order_by(OrderBy::repository());
//! let receiver = Webhook::github(Secrets::new("a secret")?)
//!     .events(["pull_request"])
//!     .inbox(&inbox)?;
//! let app: Router = Router::new().route("/webhook", post_service(receiver));
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

mod accept;
mod backlog;
#[cfg(feature = "encryption")]
mod cipher;
mod manage;
mod notes;
mod order;
mod queue;
mod record;
mod senders;
mod settings;

pub(crate) use self::notes::Notes;
pub use self::order::OrderBy;
pub(crate) use self::record::Unreadable;
pub(crate) use self::senders::is_same_sender;
pub use self::settings::Inbox;
