//! Verification of a request as it arrives.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request};
use http_body::Body;

use super::proof::Proof;
use super::tenant::{Source, Tenants};
use crate::authorize::policy::Policy;
use crate::body::{BodyReader, Buffered, Expected, Limits, Reservation};
use crate::delivery::Delivery;
use crate::error::ConfigError;
use crate::provider::{Provider, Signature};
use crate::response::Refusal;
use crate::runtime::offload;

const JSON: &str = "application/json";

#[derive(Debug, Clone)]
pub(crate) struct Verifier {
    provider: Provider,
    tenants: Tenants,
    pub(super) reader: BodyReader,
}

/// A request whose head gives no reason to refuse it.
pub(crate) struct Plausible {
    signature: Signature,
    expected: Expected,
}

/// An authentic request.
pub(crate) struct Verified {
    pub(crate) delivery: Delivery,
    /// For the inner service: the JSON payload, with the delivery as an extension.
    pub(crate) request: Request<Buffered>,
    pub(crate) tenant_policy: Option<Arc<Policy>>,
    /// Keep it until the inner service has answered.
    pub(crate) memory: Reservation,
}

impl Verifier {
    pub(crate) fn new(
        provider: Provider,
        tenants: Tenants,
        limits: Limits,
    ) -> Result<Self, ConfigError> {
        if let Source::Fixed(tenant) = &tenants.0 {
            provider.check_secrets(&tenant.secrets)?;
        }
        Ok(Self {
            provider,
            tenants,
            reader: BodyReader::new(limits),
        })
    }

    /// Everything that can be judged before a byte of the body is read.
    pub(crate) fn check_head(&self, request: &Request<impl Body>) -> Result<Plausible, Refusal> {
        if request.method() != Method::POST {
            return Err(Refusal::WRONG_METHOD);
        }
        let signature = self.provider.signature(request.headers())?;
        Ok(Plausible {
            signature,
            expected: self.reader.expect(request.headers(), request.body())?,
        })
    }

    pub(crate) async fn verify(
        &self,
        request: Request<impl Body<Data = Bytes>>,
        plausible: Plausible,
    ) -> Result<Verified, Refusal> {
        let (mut head, body) = request.into_parts();
        let mut tenant = self.tenants.find(&head).await?;
        let tenant_policy = tenant.policy.take();
        let mut proof = Proof::begin(self.provider.clone(), tenant, plausible.signature)?;
        let (bytes, mut memory) = self
            .reader
            .read(body, plausible.expected, |frame| proof.update(frame))
            .await?;

        let headers = std::mem::take(&mut head.headers);
        let delivery;
        (delivery, head.headers) = offload(bytes.len(), move || {
            (proof.conclude(&headers, bytes), headers)
        })
        .await;
        let delivery = delivery?;

        if delivery.payload().as_ptr() != delivery.raw_body().as_ptr() {
            memory.charge(delivery.payload().len());
            head.headers.remove(TRANSFER_ENCODING);
            head.headers
                .insert(CONTENT_LENGTH, delivery.payload().len().into());
        }
        // Even an insert that only replaces can make the map grow.
        if !head.headers.get_all(CONTENT_TYPE).iter().eq([&JSON]) {
            head.headers
                .insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
        }
        head.extensions.insert(delivery.clone());
        Ok(Verified {
            request: Buffered::request(head, delivery.payload().clone()),
            delivery,
            tenant_policy,
            memory,
        })
    }
}
