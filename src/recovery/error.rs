use std::fmt;

use http::StatusCode;

use crate::error::{BoxError, one_line};

/// GitHub's API or the store could not be used. The text names the cause on one line, and never the credential.
#[derive(Debug)]
pub struct RecoveryError {
    text: String,
    status: Option<StatusCode>,
}

impl RecoveryError {
    /// The status with which GitHub refused, if it did.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    pub(super) fn new(what: &str, cause: impl Into<BoxError>) -> Self {
        Self {
            text: format!("{what}: {}", one_line(&*cause.into())),
            status: None,
        }
    }

    pub(super) fn refused(status: StatusCode) -> Self {
        let cause = match status.as_u16() {
            300..=399 => {
                "redirects are not followed; if the repository has moved, give its new name"
            }
            401 => "the credential is wrong or has expired",
            403 => "the credential may not manage this hook, or a rate limit has not lifted",
            404 => "there is no such hook, or the credential may not see it",
            429 => "a rate limit has not lifted",
            _ => "try again later",
        };
        Self {
            text: format!("GitHub answered {status}: {cause}"),
            status: Some(status),
        }
    }
}

impl fmt::Display for RecoveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for RecoveryError {}
