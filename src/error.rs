//! The errors that several modules share, and how errors are written into logs.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// The most characters of an error that are logged or stored.
pub(crate) const LONGEST_LINE: usize = 1024;

/// A boxed error of any type, as tower's services use.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// A setting cannot work. The message names the setting, and never shows a secret.
#[derive(Debug, Clone)]
pub struct ConfigError {
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            source: None,
        }
    }

    /// Adds the cause to the message, and keeps it as the source.
    pub(crate) fn caused_by(context: impl fmt::Display, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        Self {
            message: format!("{context}: {}", one_line(&*source)),
            source: Some(source.into()),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ConfigError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Yields an error and then each of its sources.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Puts an error and its sources on one line, leaving out those that an outer error has quoted.
pub(crate) fn one_line(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in chain(error) {
        let text = printable(&cause.to_string(), 1024);
        if line.contains(&text) {
            continue;
        }
        if !line.is_empty() {
            line += ": ";
        }
        line += &text;
    }
    printable(&line, LONGEST_LINE)
}

/// Cuts `text` to `limit` characters and escapes its control characters. That makes it safe for a
/// log, a terminal and a PostgreSQL text column.
pub(crate) fn printable(text: &str, limit: usize) -> String {
    let mut safe = String::with_capacity(text.len().min(limit));
    for character in text.chars().take(limit) {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
