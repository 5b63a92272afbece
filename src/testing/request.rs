//! Signed requests for tests.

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
use crate::response::Refusal;
use crate::verify::verify;

/// Builds a delivery as its sender would send it.
///
/// The id stays the same, so signing it twice makes a redelivery. Some senders, such as Stripe,
/// put the id or event in the body. For those, the payload that you give must hold them.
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
    /// Makes a GitHub delivery of a JSON payload to `/webhook`, with a random id.
    pub fn new(event: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        Self {
            provider: Provider::github(),
            id: random_id(),
            event: event.into(),
            payload: payload.into(),
            uri: Uri::from_static("/webhook"),
            is_form: false,
        }
    }

    /// Sets the sender. The default is GitHub.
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
    ///
    /// Panics if `uri` is not a valid path or URL.
    #[track_caller]
    pub fn to(self, uri: &str) -> Self {
        let uri = uri
            .parse()
            .expect("`TestDelivery::to` needs a path such as /webhook, or a URL");
        Self { uri, ..self }
    }

    /// Sends the payload in a form, as GitHub does by default.
    pub fn form(self) -> Self {
        Self {
            is_form: true,
            ..self
        }
    }

    /// Returns the request, signed with the first secret.
    ///
    /// # Panics
    ///
    /// Panics if [`try_signed`](Self::try_signed) would return an error.
    #[track_caller]
    pub fn signed(&self, secrets: &Secrets) -> Request<Buffered> {
        match self.try_signed(secrets) {
            Ok(request) => request,
            Err(error) => panic!("cannot sign the test delivery: {error}"),
        }
    }

    /// Returns the request, signed with the first secret.
    ///
    /// Returns an error if the secret does not have the form that the sender's secrets have, or if
    /// the id or event is not a valid header value.
    pub fn try_signed(&self, secrets: &Secrets) -> Result<Request<Buffered>, ConfigError> {
        let (body, media_type) = if self.is_form {
            (
                form_body(&self.payload),
                "application/x-www-form-urlencoded",
            )
        } else {
            (self.payload.clone(), "application/json")
        };
        let mut headers = self.provider.sign(secrets, &self.id, &self.event, &body)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));

        let mut request = Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// Returns a request whose body was changed after it was signed. It still holds the same JSON.
    ///
    /// # Panics
    ///
    /// Panics if [`try_signed`](Self::try_signed) would return an error.
    #[track_caller]
    pub fn tampered(&self, secrets: &Secrets) -> Request<Buffered> {
        self.signed(secrets).map(|body| {
            let mut bytes = body.into_bytes().to_vec();
            bytes.push(b' ');
            Bytes::from(bytes).into()
        })
    }

    /// Returns the verified [`Delivery`], so that you can call a handler directly.
    ///
    /// # Panics
    ///
    /// Panics if a receiver would refuse the delivery as malformed, and says what to change.
    #[track_caller]
    pub fn delivery(&self) -> Delivery {
        // Every sender accepts a secret of this form.
        let secrets = Secrets::new("whsec_dGVzdA==").expect("the secret is not blank");
        let (head, body) = self.signed(&secrets).into_parts();
        match verify(&self.provider, &secrets, &head.headers, body.into_bytes()) {
            Ok(delivery) => delivery,
            Err(refusal) => {
                let sender = self.provider.name();
                let advice = self.advice(refusal);
                panic!("this is not a valid {sender} delivery: {advice}")
            }
        }
    }

    /// A refusal's own text is written for an operator. This says what to change in a test.
    fn advice(&self, refusal: Refusal) -> String {
        let advice = match refusal {
            Refusal::NO_ID_IN_BODY => {
                "the payload has no usable id. This sender puts the id in the body, so \
                 `TestDelivery::id` does not set it; add it to the payload, as in Stripe's \
                 {\"id\": \"evt_1\"}"
            }
            Refusal::NO_EVENT_IN_BODY => {
                "the payload has no usable event type. This sender puts the event in the body, \
                 so `TestDelivery::new` does not set it; add it to the payload, as in Stripe's \
                 {\"type\": \"invoice.paid\"}"
            }
            // Where the id is signed, a bad one spoils the signature.
            Refusal::BAD_ID | Refusal::BAD_SIGNATURE => {
                "give `TestDelivery::id` 1 to 256 printable ASCII characters, without a comma"
            }
            Refusal::BAD_EVENT => {
                "give `TestDelivery::new` the event's name alone, such as `issues`; an action \
                 belongs in the payload, as in {\"action\": \"opened\"}"
            }
            Refusal::WRONG_EVENT => {
                "the payload belongs to another event; give `TestDelivery::new` that event's \
                 name, or add the fields that this event always has"
            }
            Refusal::NOT_A_PAYLOAD if self.is_form => {
                "the payload must be a JSON object, and `TestDelivery::form` works only for \
                 GitHub, Gitea, Forgejo and Slack"
            }
            Refusal::NOT_A_PAYLOAD => "the payload must be a JSON object of this sender's shape",
            _ => return refusal.to_string(),
        };
        advice.to_owned()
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

/// An id in the shape of a UUID.
fn random_id() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

fn form_body(payload: &[u8]) -> Bytes {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b' ');
    let form = format!("payload={}", percent_encode(payload, ESCAPED));
    form.replace(' ', "+").into()
}
