use std::fmt;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::body::Buffered;
use crate::delivery::Delivery;
use crate::error::ConfigError;
use crate::provider::Provider;
use crate::provider::secrets::Secrets;
use crate::verify::verify;

/// A delivery as its sender would make it. It keeps its id, so signing it twice makes a redelivery.
///
/// Senders that sign the id or event inside the body, such as Stripe, take them from the payload you give.
#[derive(Clone)]
#[must_use]
pub struct TestDelivery {
    provider: Provider,
    id: String,
    event: String,
    payload: Bytes,
    uri: Uri,
    is_form: bool,
}

impl TestDelivery {
    /// A GitHub delivery of a JSON payload to `/webhook`, with a random id.
    pub fn new(event: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-");
        Self {
            provider: Provider::github(),
            id,
            event: event.into(),
            payload: payload.into(),
            uri: Uri::from_static("/webhook"),
            is_form: false,
        }
    }

    /// Sends as another sender.
    pub fn provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Sets the id. The same payload under another id is a replay.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            ..self
        }
    }

    /// Sends to another path or URL.
    ///
    /// # Panics
    /// When `uri` is none.
    pub fn to(self, uri: &str) -> Self {
        Self {
            uri: uri.parse().expect("not a path or URL"),
            ..self
        }
    }

    /// Sends the payload in a form, as GitHub does by default.
    pub fn form(self) -> Self {
        Self {
            is_form: true,
            ..self
        }
    }

    /// The request, signed with the first secret.
    ///
    /// # Panics
    /// Where [`try_signed`](Self::try_signed) fails.
    pub fn signed(&self, secrets: &Secrets) -> Request<Buffered> {
        self.try_signed(secrets).expect("cannot sign")
    }

    /// The signed request, unless the secret is none of this sender's or the id or event cannot stand in a header.
    pub fn try_signed(&self, secrets: &Secrets) -> Result<Request<Buffered>, ConfigError> {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
            .remove(b'-')
            .remove(b'_')
            .remove(b'.')
            .remove(b' ');
        let (body, media_type) = if self.is_form {
            (
                format!("payload={}", percent_encode(&self.payload, RESERVED))
                    .replace(' ', "+")
                    .into(),
                "application/x-www-form-urlencoded",
            )
        } else {
            (self.payload.clone(), "application/json")
        };
        let mut headers = self.provider.sign(secrets, &self.id, &self.event, &body)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        let mut request = Request::new(body.into());
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (Method::POST, self.uri.clone(), headers);
        Ok(request)
    }

    /// The signed request with its body changed afterwards, though still the same JSON.
    ///
    /// # Panics
    /// Where [`try_signed`](Self::try_signed) fails.
    pub fn tampered(&self, secrets: &Secrets) -> Request<Buffered> {
        self.signed(secrets)
            .map(|body| Bytes::from([&body.into_bytes()[..], b" "].concat()).into())
    }

    /// The verified [`Delivery`], for calling a handler directly.
    ///
    /// # Panics
    /// When a receiver would refuse it as malformed.
    pub fn delivery(&self) -> Delivery {
        let secrets = Secrets::new("whsec_dGVzdA==").expect("not blank");
        let (head, body) = self.signed(&secrets).into_parts();
        verify(&self.provider, &secrets, &head.headers, body.into_bytes())
            .unwrap_or_else(|refusal| panic!("{refusal}"))
    }
}

impl fmt::Debug for TestDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestDelivery")
            .field("id", &self.id)
            .field("event", &self.event)
            .finish_non_exhaustive()
    }
}
