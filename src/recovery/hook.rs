//! Names a hook in GitHub's API.

use crate::error::ConfigError;

/// The hook whose deliveries to recover.
///
/// A hook's number is at the end of the URL of its settings page, and in the `X-GitHub-Hook-ID`
/// header of its deliveries.
#[derive(Debug, Clone)]
pub struct HookId {
    /// The path of the hook's delivery log, relative to the API's URL.
    pub(super) path: String,
}

impl HookId {
    /// Names a hook of a repository.
    ///
    /// # Errors
    ///
    /// Returns an error if `full_name` is not of the form `owner/name`.
    pub fn repository(full_name: &str, hook: u64) -> Result<Self, ConfigError> {
        match full_name.split_once('/') {
            Some((owner, name)) if is_path_segment(owner) && is_path_segment(name) => Ok(Self {
                path: format!("/repos/{owner}/{name}/hooks/{hook}/deliveries"),
            }),
            _ => Err(ConfigError::new(format!(
                "{full_name:?} is not a repository; write `owner/name`"
            ))),
        }
    }

    /// Names a hook of an organization.
    ///
    /// # Errors
    ///
    /// Returns an error if `login` is not a valid login.
    pub fn organization(login: &str, hook: u64) -> Result<Self, ConfigError> {
        if !is_path_segment(login) {
            return Err(ConfigError::new(format!(
                "{login:?} is not an organization's login"
            )));
        }
        Ok(Self {
            path: format!("/orgs/{login}/hooks/{hook}/deliveries"),
        })
    }

    /// Names the hook of the App that the [credential](super::Credential::app) belongs to.
    pub fn app() -> Self {
        Self {
            path: "/app/hook/deliveries".to_owned(),
        }
    }
}

/// Whether a name can go into a URL as one segment of its path, without escaping.
fn is_path_segment(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !matches!(name, "" | "." | "..") && name.bytes().all(is_allowed)
}
