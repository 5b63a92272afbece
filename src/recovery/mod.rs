//! Asks GitHub to redeliver the deliveries that never succeeded, which it does not do by itself.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_webhook::recovery::{Credential, GitHubApi, HookId, Recovery};
//! use tower_webhook::{BoxError, Inbox, Secrets};
//!
//! # async fn run(inbox: Inbox) -> Result<(), BoxError> {
//! let token = Credential::token(Secrets::from_env("GITHUB_TOKEN")?);
//! let api = GitHubApi::new(GitHubApi::GITHUB_COM, token)?;
//! let hook = HookId::repository("acme/app", 12345)?;
//!
//! Recovery::new(api, hook)
//!     .inbox(&inbox)
//!     .run_until(Duration::from_secs(300), tokio::signal::ctrl_c())
//!     .await;
//! # Ok(()) }
//! ```

mod api;
mod app_key;
mod credential;
mod error;
mod histories;
mod hook;
mod log;
#[cfg(feature = "guards")]
mod meta;
mod rate_limit;
mod report;
mod stores;
mod sweep;

pub use self::api::GitHubApi;
pub use self::credential::Credential;
pub use self::error::{RecoveryError, RecoveryErrorKind};
pub use self::hook::HookId;
pub use self::report::{Missed, Report};
pub use self::sweep::Recovery;
