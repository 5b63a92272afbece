//! The keys that senders sign with.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretSlice};

use crate::error::ConfigError;

/// One or more labelled secrets. A delivery signed with any of them is authentic.
///
/// `Debug` shows only the labels, and the bytes are zeroed when the last clone is dropped.
///
/// ```
/// use tower_webhook::Secrets;
///
/// // During a rotation, put the secret that most deliveries use first.
/// let secrets = Secrets::new("the new one")?.labelled("2027").and(Secrets::new("the old one")?.labelled("2026"));
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Secrets(Arc<[Secret]>);

#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) label: Arc<str>,
    bytes: Arc<SecretSlice<u8>>,
}

impl Secrets {
    /// One secret, byte for byte, labelled `default`. A blank one is refused.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        Self::from_list([secret])
    }

    /// Several secrets, byte for byte, labelled `default`, `default:2` and so on. An empty list or a blank entry is refused.
    pub fn from_list(
        secrets: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, ConfigError> {
        let label: Arc<str> = "default".into();
        let copy = |bytes: &[u8]| Secret {
            label: label.clone(),
            bytes: Arc::new(bytes.to_vec().into()),
        };
        let secrets: Arc<[Secret]> = secrets
            .into_iter()
            .map(|secret| copy(secret.as_ref()))
            .collect();
        if secrets.is_empty()
            || secrets
                .iter()
                .any(|secret| secret.expose().trim_ascii().is_empty())
        {
            return Err(ConfigError::new(
                "the secret is blank, and anyone could sign with it",
            ));
        }
        Ok(if secrets.len() == 1 {
            Self(secrets)
        } else {
            Self(secrets).labelled(&label)
        })
    }

    /// The secrets in an environment variable, one on each line, labelled with the variable's name.
    pub fn from_env(name: &str) -> Result<Self, ConfigError> {
        // `VarError` would display the value.
        let text = std::env::var(name)
            .map_err(|_| ConfigError::new(format!("{name} is not set, or is not UTF-8")))?;
        Ok(Self::from_lines(text, name)?.labelled(name))
    }

    /// The secrets in a UTF-8 file, one on each line, labelled with the file's name.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let source = format!("secret file {}", path.display());
        let text = std::fs::read_to_string(path)
            .map_err(|error| ConfigError::new(format!("{source}: {error}")))?;
        Ok(Self::from_lines(text, &source)?
            .labelled(&path.file_name().unwrap_or_default().to_string_lossy()))
    }

    /// Names these secrets for [`Delivery::secret_label`](crate::Delivery::secret_label), logs and metrics.
    /// The second and later ones get `:2`, `:3` and so on added.
    #[must_use]
    pub fn labelled(self, label: &str) -> Self {
        let numbered = |(index, secret): (usize, &Secret)| Secret {
            label: if index == 0 {
                label.into()
            } else {
                format!("{label}:{}", index + 1).into()
            },
            bytes: secret.bytes.clone(),
        };
        Self(self.0.iter().enumerate().map(numbered).collect())
    }

    /// These secrets, then `others`.
    #[must_use]
    pub fn and(self, others: Self) -> Self {
        Self(self.iter().chain(others.iter()).cloned().collect())
    }

    /// A new secret: 32 bytes from the operating system's generator, in hex.
    ///
    /// # Panics
    /// When the operating system has no generator.
    pub fn generate() -> String {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *bytes).expect("the operating system has no random generator");
        const_hex::encode(bytes)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter()
    }

    pub(crate) fn first(&self) -> &Secret {
        &self.0[0]
    }

    fn from_lines(text: String, source: &str) -> Result<Self, ConfigError> {
        let text = Zeroizing::new(text);
        let lines = text
            .trim_start_matches('\u{feff}')
            .split(['\r', '\n'])
            .filter(|line| !line.trim().is_empty());
        // A comma may be part of a secret, so it never splits one; a dangling comma is a list gone wrong.
        if lines
            .clone()
            .any(|line| line.trim().starts_with(',') || line.trim().ends_with(','))
        {
            let advice = "a comma at either end looks like a list with a blank secret; put one secret on each line";
            return Err(ConfigError::new(format!("{source}: {advice}")));
        }
        // Spaces may be part of a secret too, but more often they came along with a paste.
        if lines.clone().any(|line| line != line.trim()) {
            tracing::warn!(
                source,
                "a secret starts or ends with whitespace, which counts; remove it unless the sender's does too"
            );
        }
        Self::from_list(lines).map_err(|error| ConfigError::new(format!("{source}: {error}")))
    }
}

impl Secret {
    pub(crate) fn expose(&self) -> &[u8] {
        self.bytes.expose_secret()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets")?;
        f.debug_list()
            .entries(self.iter().map(|secret| &secret.label))
            .finish()
    }
}
