//! Errors that several stages share.

use std::error::Error;
use std::fmt;

/// Any error, boxed, as tower passes them.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// A setting that cannot work. The text names the setting and never shows a secret.
#[derive(Debug, Clone)]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ConfigError {}

/// An error, then each of its causes.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line, without those that a wrapper has already quoted.
pub(crate) fn one_line(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in chain(error) {
        let text = printable(&cause.to_string(), 1024);
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    printable(&line, 1024)
}

/// At most `limit` characters of `text`, with control characters escaped, which makes it safe for a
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
