//! Says where a payload does not fit a type, without showing its values.

use std::error::Error;
use std::fmt;

use serde::Deserialize;

use crate::error::printable;

/// The most characters that are kept of a path or a problem.
const MAX_TEXT: usize = 256;

/// How serde's messages of the form "KIND VALUE, expected TYPE" begin.
const SERDE_MISMATCHES: [&str; 4] = [
    "invalid type:",
    "invalid value:",
    "invalid length",
    "unknown variant",
];

/// The payload does not fit the requested type. The error names the field, but never its value.
///
/// If a worker's handler returns this error, or an error caused by it, the delivery becomes a dead
/// letter at once. Wrap it in a [`Failure`](crate::Failure) to choose otherwise.
#[derive(Debug, Clone)]
pub struct PayloadError {
    path: String,
    problem: Problem,
}

impl PayloadError {
    /// The path of the field, such as `commits[0].id`, or `.` for the payload itself.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Parses `json` a second time to find the field that caused `error`.
    pub(crate) fn locate<'a, T: Deserialize<'a>>(
        json: &'a [u8],
        error: &serde_json::Error,
    ) -> Self {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        let path = match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
            Err(located) => located.path().to_string(),
            Ok(_) => ".".to_owned(),
        };
        Self {
            path: printable(&path, MAX_TEXT),
            problem: Problem(printable(&without_values(error), MAX_TEXT)),
        }
    }

    /// Whether `cause` is the source of a `PayloadError`.
    ///
    /// Wrappers such as `anyhow` hide the type of the error that they wrap, but not of its source.
    pub(crate) fn is_source(cause: &(dyn Error + 'static)) -> bool {
        cause.is::<Problem>()
    }
}

impl fmt::Display for PayloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, problem } = self;
        write!(f, "the payload does not fit at `{path}`: {problem}")
    }
}

impl Error for PayloadError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.problem)
    }
}

/// Stands in for serde's own error, whose message can quote the payload.
#[derive(Debug, Clone)]
struct Problem(String);

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Problem {}

/// Returns the parts of serde's message that come from the type rather than from the payload.
fn without_values(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = match message.rsplit_once(" at line ") {
        Some((message, _position)) => message,
        None => &message,
    };
    let is_mismatch = SERDE_MISMATCHES
        .iter()
        .any(|start| message.starts_with(start));
    if is_mismatch && let Some((_value, expected)) = message.rsplit_once(", expected ") {
        format!("expected {expected}")
    } else if !error.is_data() || message.starts_with("missing field `") {
        message.to_owned()
    } else {
        "the value is not valid for this type".to_owned()
    }
}
