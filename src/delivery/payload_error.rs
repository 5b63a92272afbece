//! Says where a payload does not fit a type, without showing its values.

use std::fmt;

use serde::Deserialize;

use crate::error::printable;

/// The payload does not fit the type asked for. It names the field's path and never its value.
#[derive(Debug, Clone)]
pub struct PayloadError {
    path: String,
    problem: String,
}

impl PayloadError {
    /// The path of the field, such as `commits[0].id`, or `.` for the payload itself.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn locate<'a, T: Deserialize<'a>>(
        json: &'a [u8],
        error: &serde_json::Error,
    ) -> Self {
        let located = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(json),
        );
        let path = located
            .err()
            .map_or_else(|| ".".to_owned(), |error| error.path().to_string());

        // serde's messages quote the value, so only the parts that come from the type are kept.
        let message = error.to_string();
        let message = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(message, _position)| message);
        let is_from_serde = [
            "invalid type:",
            "invalid value:",
            "invalid length",
            "unknown variant",
        ]
        .iter()
        .any(|kind| message.starts_with(kind));
        let problem = match message.rsplit_once(", expected ") {
            Some((_value, expected)) if is_from_serde => format!("expected {expected}"),
            _ if !error.is_data() || message.starts_with("missing field `") => message.to_owned(),
            _ => "the type refuses this value".to_owned(),
        };
        Self {
            path: printable(&path, 256),
            problem: printable(&problem, 256),
        }
    }
}

impl fmt::Display for PayloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the payload does not fit at `{}`: {}",
            self.path, self.problem
        )
    }
}

impl std::error::Error for PayloadError {}
