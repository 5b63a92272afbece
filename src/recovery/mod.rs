//! GitHub never retries, so this asks it to redeliver what never succeeded.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_webhook::recovery::{Credential, GitHubApi, HookId, Recovery};
//! use tower_webhook::{BoxError, Inbox, Secrets};
//!
//! # async fn run(inbox: Inbox) -> Result<(), BoxError> {
//! let api = GitHubApi::new(GitHubApi::GITHUB_COM, Credential::token(Secrets::from_env("GITHUB_TOKEN")?))?;
//! let recovery = Recovery::new(api, HookId::repository("acme/app", 12345)?).inbox(&inbox);
//! recovery.run_until(Duration::from_secs(300), tokio::signal::ctrl_c()).await;
//! # Ok(()) }
//! ```

mod api;
mod credential;
mod error;
mod hook;
mod ledger;
#[cfg(feature = "guards")]
mod meta;
mod sweep;

pub use self::api::GitHubApi;
pub use self::credential::Credential;
pub use self::error::RecoveryError;
pub use self::hook::HookId;
pub use self::ledger::Missed;
pub use self::sweep::{Recovery, Report};
