//! Makes this crate's types work as axum's extractors and responses.

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use crate::body::Buffered;
use crate::delivery::Delivery;
use crate::delivery::PayloadError;
use crate::response::Refusal;

/// Fails closed: on a route without verification the handler does not run, and the answer is 500.
impl<S: Sync> FromRequestParts<S> for Delivery {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Self::of(&head.extensions)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.response::<Buffered>().into_response()
    }
}

/// Lets a handler write `delivery.json()?`. The answer is a 500, so a redelivery runs again.
impl IntoResponse for PayloadError {
    fn into_response(self) -> Response {
        tracing::error!(error = %self, "the handler cannot read the payload");
        (
            StatusCode::INTERNAL_SERVER_ERROR,
            "failed: the payload does not fit the handler's type; see the receiver's log\n",
        )
            .into_response()
    }
}
