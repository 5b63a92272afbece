//! Verifies a request as it arrives. Both the layer and the builder's stack run this.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Request};
use http_body::Body;

use super::tenant::Tenants;
use super::verification::{self, Verification};
use crate::authorize::policy::Policy;
use crate::body::{BodyReader, Buffered, Length, Limits, Reservation, discard};
use crate::delivery::Delivery;
use crate::error::ConfigError;
use crate::provider::{Key, Provider, Signature};
use crate::response::{Refusal, Reply, ResponseFuture};
use crate::runtime::offload;
use crate::telemetry::{self, Audit};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

#[derive(Clone)]
pub(crate) struct Verifier {
    provider: Provider,
    tenants: Tenants,
    /// Prepared once if the secrets are fixed.
    first_key: Option<Key>,
    reader: BodyReader,
}

/// The values read from a request's head, once the head has passed its checks.
pub(crate) struct CheckedHead {
    signature: Signature,
    length: Length,
}

/// A body that has arrived whole, and is not yet trusted.
struct Received {
    bytes: Bytes,
    memory: Reservation,
    verification: Verification,
    tenant_policy: Option<Arc<Policy>>,
}

/// An authentic request.
struct Verified {
    delivery: Delivery,
    /// For the inner service: the JSON payload, with the delivery as an extension.
    request: Request<Buffered>,
    memory: Arc<Reservation>,
    tenant_policy: Option<Arc<Policy>>,
}

impl Verifier {
    pub(super) fn new(provider: Provider, tenants: Tenants) -> Result<Self, ConfigError> {
        let mut first_key = None;
        if let Some(secrets) = tenants.fixed_secrets() {
            provider.check_secrets(secrets)?;
            first_key = verification::first_key(&provider, secrets);
        }
        Ok(Self {
            provider,
            tenants,
            first_key,
            reader: BodyReader::new(Limits::new()),
        })
    }

    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.reader = BodyReader::new(limits);
    }

    /// Checks everything that needs no byte of the body and no lookup.
    pub(crate) fn check_head(&self, request: &Request<impl Body>) -> Result<CheckedHead, Refusal> {
        if request.method() != Method::POST {
            return Err(Refusal::WRONG_METHOD);
        }
        Ok(CheckedHead {
            signature: self.provider.signature(request.headers())?,
            length: self.reader.check_head(request.headers(), request.body())?,
        })
    }

    /// Verifies the request, and only then calls `next`, within the delivery's span and audit.
    pub(crate) fn run<B, R, E, F>(
        self: &Arc<Self>,
        request: Request<B>,
        checked: CheckedHead,
        next: impl FnOnce(Delivery, Request<Buffered>) -> F + Send + 'static,
    ) -> ResponseFuture<R, E>
    where
        B: Body<Data = Bytes> + Send + 'static,
        F: Future<Output = Result<Reply<R>, E>> + Send,
    {
        let verifier = self.clone();
        ResponseFuture::running(async move {
            let audit = Audit::start();
            let Verified {
                delivery,
                request,
                // The body stays counted until the inner service has answered.
                memory: _memory,
                tenant_policy,
            } = match verifier.verify(request, checked).await {
                Ok(verified) => verified,
                Err(refusal) => return Ok(telemetry::unverified(refusal).unverified_response()),
            };
            let rest = async {
                // A tenant can sign any body, so its policy is a part of verification. That way one
                // tenant cannot impersonate another, whichever layers follow.
                if let Some(policy) = tenant_policy
                    && let Err(refusal) = policy.check(&delivery).await
                {
                    return Ok(refusal.response_to(&delivery));
                }
                next(delivery.clone(), request).await
            };
            audit.observe(&delivery, rest).await
        })
    }

    async fn verify<B>(
        &self,
        request: Request<B>,
        checked: CheckedHead,
    ) -> Result<Verified, Refusal>
    where
        B: Body<Data = Bytes> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        let mut body = Box::pin(body);
        match self.receive(&head, body.as_mut(), checked).await {
            Ok(received) => offload(received.bytes.len(), move || received.verify(head)).await,
            Err(refusal) => {
                discard(&head, body, refusal);
                Err(refusal)
            }
        }
    }

    async fn receive(
        &self,
        head: &Parts,
        body: Pin<&mut impl Body<Data = Bytes>>,
        checked: CheckedHead,
    ) -> Result<Received, Refusal> {
        // A request that waits for a lookup takes memory too, and anyone can send one.
        let mut meter = self.reader.meter(&head.headers, checked.length);
        let mut tenant = meter.wait_for(self.tenants.find(head)).await??;
        let tenant_policy = tenant.policy.take();

        let first_key = self.first_key.clone();
        let mut verification =
            Verification::begin(self.provider.clone(), tenant, checked.signature, first_key)?;
        let hash = |frame: &[u8]| verification.update(frame);
        let (bytes, memory) = self.reader.read(body, checked.length, meter, hash).await?;
        Ok(Received {
            bytes,
            memory,
            verification,
            tenant_policy,
        })
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier")
            .field("provider", &self.provider)
            .field("tenants", &self.tenants)
            .finish_non_exhaustive()
    }
}

impl Received {
    fn verify(mut self, mut head: Parts) -> Result<Verified, Refusal> {
        let mut delivery = self.verification.finish(&head.headers, self.bytes)?;
        let payload = delivery.payload().clone();

        let was_decoded = payload.as_ptr() != delivery.raw_body().as_ptr();
        if was_decoded {
            self.memory.extend(payload.len());
            head.headers.remove(TRANSFER_ENCODING);
            head.headers.insert(CONTENT_LENGTH, payload.len().into());
        }
        // An insert can make the map grow even when it only replaces a value.
        if !head.headers.get_all(CONTENT_TYPE).iter().eq([&JSON]) {
            head.headers.insert(CONTENT_TYPE, JSON);
        }

        let memory = Arc::new(self.memory);
        delivery.set_reservation(&memory);
        head.extensions.insert(delivery.clone());
        Ok(Verified {
            delivery,
            request: Buffered::request(head, payload),
            memory,
            tenant_policy: self.tenant_policy,
        })
    }
}

/// Refuses a request because of its head, without buffering its body.
pub(crate) fn refuse_unread<R, E>(
    request: Request<impl Body + Send + 'static>,
    refusal: Refusal,
) -> ResponseFuture<R, E> {
    let (head, body) = request.into_parts();
    discard(&head, body, refusal);
    ResponseFuture::refused(telemetry::unverified(refusal))
}
