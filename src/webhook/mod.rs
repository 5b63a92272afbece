//! All the layers in their order, and the builder that configures them.

mod builder;
mod stack;

pub use self::builder::WebhookBuilder;
pub use self::stack::{Webhook, WebhookService};
