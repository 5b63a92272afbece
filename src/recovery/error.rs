//! The error of a sweep, and of any other call to GitHub's API.

use std::error::Error;
use std::fmt;

use http::StatusCode;

use crate::error::{BoxError, one_line};

/// GitHub's API or the store could not be used.
///
/// The message is one line that includes the cause, and never the credential. The cause itself is
/// available from [`Error::source`].
#[derive(Debug)]
pub struct RecoveryError {
    kind: RecoveryErrorKind,
    detail: Detail,
}

/// What went wrong in a [`RecoveryError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecoveryErrorKind {
    /// The request could not be built, for example because the token is not valid in a header.
    Request,
    /// GitHub could not be reached, or its response did not arrive whole and in time.
    Transport,
    /// GitHub answered with a status other than 2xx, which [`RecoveryError::status`] returns.
    Status,
    /// The response is not what GitHub's API returns.
    InvalidResponse,
    /// The store could not say whether it has a delivery.
    Store,
}

#[derive(Debug)]
enum Detail {
    Status(StatusCode),
    Source {
        context: &'static str,
        source: BoxError,
    },
}

impl RecoveryError {
    /// Returns what went wrong.
    pub fn kind(&self) -> RecoveryErrorKind {
        self.kind
    }

    /// Returns the status with which GitHub refused the request, if it did.
    pub fn status(&self) -> Option<StatusCode> {
        match self.detail {
            Detail::Status(status) => Some(status),
            Detail::Source { .. } => None,
        }
    }

    pub(super) fn new(
        kind: RecoveryErrorKind,
        context: &'static str,
        source: impl Into<BoxError>,
    ) -> Self {
        let source = source.into();
        Self {
            kind,
            detail: Detail::Source { context, source },
        }
    }

    pub(super) fn from_status(status: StatusCode) -> Self {
        Self {
            kind: RecoveryErrorKind::Status,
            detail: Detail::Status(status),
        }
    }
}

impl fmt::Display for RecoveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            Detail::Status(status) => write!(f, "GitHub answered {status}: {}", hint(*status)),
            Detail::Source { context, source } => write!(f, "{context}: {}", one_line(&**source)),
        }
    }
}

impl Error for RecoveryError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.detail {
            Detail::Status(_) => None,
            Detail::Source { source, .. } => Some(&**source),
        }
    }
}

fn hint(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "redirects are not followed; if the repository has moved, give its new name",
        401 => "the credential is wrong or has expired",
        403 => "the credential may not manage this hook, or a rate limit still applies",
        404 => "there is no such hook, or the credential may not see it",
        429 => "a rate limit still applies",
        500.. => "try again later",
        _ => "it does not accept this request",
    }
}
