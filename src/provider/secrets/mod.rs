//! The keys that senders sign with.

mod lines;
mod randomness;

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretSlice};

use crate::error::ConfigError;

const DEFAULT_LABEL: &str = "default";

/// One or more labelled secrets. A delivery signed with any of them is authentic.
///
/// `Debug` shows only the labels, and the bytes are zeroed when the last clone is dropped.
///
/// ```
/// use tower_webhook::Secrets;
///
/// // During a rotation, put the secret that most deliveries use first.
/// let new = Secrets::new("the new one")?.labelled("2027");
/// let old = Secrets::new("the old one")?.labelled("2026");
/// let secrets = new.and(old);
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Secrets(Arc<[Secret]>);

impl Secrets {
    /// Takes one secret, byte for byte, and labels it `default`.
    ///
    /// Returns an error if the secret is blank.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        Self::from_list([secret])
    }

    /// Takes several secrets, byte for byte, and labels them `default`, `default:2` and so on.
    ///
    /// Returns an error if the list is empty or a secret is blank.
    pub fn from_list(
        secrets: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, ConfigError> {
        let secrets: Arc<[Secret]> = secrets
            .into_iter()
            .enumerate()
            .map(|(index, secret)| Secret {
                label: numbered(DEFAULT_LABEL, index),
                bytes: Arc::new(secret.as_ref().to_vec().into()),
            })
            .collect();
        if secrets.is_empty() || secrets.iter().any(Secret::is_blank) {
            return Err(ConfigError::new(
                "the secret is blank, so anyone could sign with it",
            ));
        }
        Ok(Self(secrets))
    }

    /// Reads the secrets in an environment variable, and labels them with the variable's name.
    ///
    /// The value is read in the same way as a [file](Self::from_file), with one secret on each
    /// line.
    pub fn from_env(name: &str) -> Result<Self, ConfigError> {
        // `VarError` is not kept as the source, because it would display the value.
        let Ok(text) = std::env::var(name).map(Zeroizing::new) else {
            return Err(ConfigError::new(format!(
                "{name} is not set, or is not UTF-8"
            )));
        };
        Ok(Self::from_list(lines::parse(&text, name)?)?.labelled(name))
    }

    /// Reads the secrets in a UTF-8 file, one on each line, and labels them with the file's name.
    ///
    /// ```text
    /// # Since January
    /// 8d1f0c6b5e2a49d7b3c8e0f4a6d2917c
    /// # The previous one
    /// literal:correct horse battery staple
    /// ```
    ///
    /// Blank lines, byte order marks, separators such as `-----`, and comments are skipped. A
    /// comment starts with `#`, `//`, `;` or `--`, followed by a space. Whatever follows
    /// `literal:` on a line is a secret, exactly as it is written.
    ///
    /// # Errors
    ///
    /// Anyone could guess a heading and sign with it, so a line that might not be a secret is an
    /// error, which names the line's number and the cause. Put `literal:` in front of the line if
    /// it is a secret after all.
    ///
    /// - These are always refused: a comment after a secret, `NAME=value`, a control character,
    ///   a comma at either end, and a line such as `[production]`, `current:` or `#TODO`.
    /// - Any other line is a secret if it is the only one. If there are several, each must look
    ///   randomly generated: at least 12 characters, without spaces, and not just words and
    ///   numbers.
    ///
    /// It is also an error if the file cannot be read or holds no secret.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let source = format!("secret file {}", path.display());
        let text = match std::fs::read_to_string(path) {
            Ok(text) => Zeroizing::new(text),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Err(ConfigError::new(format!(
                    "{source} is not UTF-8; save it as UTF-8, not as UTF-16 or ANSI"
                )));
            }
            Err(error) => return Err(ConfigError::caused_by(source, error)),
        };
        let label = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self::from_list(lines::parse(&text, &source)?)?.labelled(&label))
    }

    /// Names these secrets in logs, metrics and
    /// [`Delivery::secret_label`](crate::Delivery::secret_label).
    ///
    /// The second secret is labelled `label:2`, the third `label:3`, and so on.
    #[must_use]
    pub fn labelled(self, label: &str) -> Self {
        let secrets = self.iter().enumerate().map(|(index, secret)| Secret {
            label: numbered(label, index),
            bytes: secret.bytes.clone(),
        });
        Self(secrets.collect())
    }

    /// Adds `others` after these secrets.
    #[must_use]
    pub fn and(self, others: Self) -> Self {
        Self(self.iter().chain(others.iter()).cloned().collect())
    }

    /// Generates a new secret: 32 random bytes from the operating system, in hex.
    ///
    /// # Panics
    ///
    /// Panics if the operating system has no random number generator.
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
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets")?;
        f.debug_list()
            .entries(self.iter().map(|secret| &secret.label))
            .finish()
    }
}

#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) label: Arc<str>,
    bytes: Arc<SecretSlice<u8>>,
}

impl Secret {
    pub(crate) fn expose(&self) -> &[u8] {
        self.bytes.expose_secret()
    }

    fn is_blank(&self) -> bool {
        self.expose().trim_ascii().is_empty()
    }
}

fn numbered(label: &str, index: usize) -> Arc<str> {
    match index {
        0 => label.into(),
        _ => format!("{label}:{}", index + 1).into(),
    }
}
