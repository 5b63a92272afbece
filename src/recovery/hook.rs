use crate::error::ConfigError;

/// Whose deliveries to recover. A hook's id is in its settings page's address and in `X-GitHub-Hook-ID`.
#[derive(Debug, Clone)]
pub struct HookId {
    /// Where the API keeps its deliveries.
    pub(super) path: String,
}

impl HookId {
    /// A hook of the repository `owner/name`.
    pub fn repository(full_name: &str, hook: u64) -> Result<Self, ConfigError> {
        match full_name.split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) => Ok(Self {
                path: format!("/repos/{full_name}/hooks/{hook}/deliveries"),
            }),
            _ => Err(ConfigError::new(format!(
                "{full_name:?} is not a repository; write `owner/name`"
            ))),
        }
    }

    /// A hook of an organization.
    pub fn organization(login: &str, hook: u64) -> Result<Self, ConfigError> {
        let path = is_name(login).then(|| format!("/orgs/{login}/hooks/{hook}/deliveries"));
        Ok(Self {
            path: path.ok_or_else(|| {
                ConfigError::new(format!("{login:?} is not an organization's login"))
            })?,
        })
    }

    /// The hook of the App that the [credential](super::Credential::app) belongs to.
    pub fn app() -> Self {
        Self {
            path: "/app/hook/deliveries".to_owned(),
        }
    }
}

/// Whether it can stand in a path as one segment.
fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
