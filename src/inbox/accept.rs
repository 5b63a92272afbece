//! The inbox as a service: record, then answer.

use std::convert::Infallible;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::settings::Inbox;
use crate::body::Buffered;
use crate::delivery::Delivery;
use crate::delivery::Identity;
use crate::delivery::Scope;
use crate::error::printable;
use crate::response::Refusal;
use crate::response::{ResponseBody, ResponseFuture};
use crate::runtime::offload;
use crate::store::{Admission, NewEntry, StoreError, Summary, timed};
use crate::telemetry;

/// It needs verification in front of it.
impl<B> Service<Request<B>> for Inbox {
    type Response = Response<ResponseBody<Buffered>>;
    type Error = Infallible;
    type Future = ResponseFuture<Buffered, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (inbox, delivery) = match Delivery::of(request.extensions()) {
            Ok(delivery) => (self.clone(), delivery),
            Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
        };
        ResponseFuture::running(async move {
            let answer = match inbox.accept(&delivery).await {
                Ok(Admission::Stored | Admission::Known) => Refusal::ACCEPTED,
                Ok(Admission::Duplicate) => Refusal::DUPLICATE,
                Ok(Admission::Replay) => Refusal::REPLAY,
                Ok(Admission::Full) => Refusal::INBOX_FULL,
                Err(error) => Refusal::store_down(error),
            };
            Ok(answer.reply())
        })
    }
}

impl Inbox {
    /// Stores a delivery without a request: one from [`verify`](crate::verify::verify) or from the test kit.
    pub async fn accept(&self, delivery: &Delivery) -> Result<Admission, StoreError> {
        let (inbox, owned) = (self.clone(), delivery.clone());
        let entry = offload(delivery.raw_body().len(), move || inbox.entry(&owned)).await?;
        let accept = async {
            let place = self
                .0
                .backlog
                .reserve(&self.0.store, self.name(), entry.summary.size)
                .await?;
            let admission = self
                .0
                .store
                .accept(NewEntry {
                    has_room: place.is_some(),
                    ..entry
                })
                .await?;
            place
                .filter(|_| admission == Admission::Stored)
                .into_iter()
                .for_each(|place| place.fill());
            Ok(admission)
        };
        timed(self.0.store_timeout, accept).await
    }

    fn entry(&self, delivery: &Delivery) -> Result<NewEntry, StoreError> {
        let receipt = self.0.replay_guard.receipt(self.name(), delivery);
        let ordering_key = self.0.order.as_ref().and_then(|order| order.0(delivery));
        let label = |text: &str| printable(text, 256);
        Ok(NewEntry {
            receiver: self.0.name.clone(),
            receipt,
            line: ordering_key.map(|key| {
                Scope::new(self.name(), "", "", delivery.tenant()).digest(b'o', &[], key.as_bytes())
            }),
            summary: Summary {
                id: delivery.id().to_owned(),
                event: delivery.event().to_owned(),
                action: delivery.action().map(label),
                repository: delivery.repository().and_then(Identity::name).map(label),
                repository_id: delivery.repository().and_then(Identity::id),
                tenant: delivery.tenant().map(label),
                secret_label: label(delivery.secret_label()),
                size: delivery.raw_body().len() as u64,
            },
            payload: self
                .0
                .codec
                .encode(delivery, receipt.key)
                .map_err(StoreError::new)?,
            has_room: true,
        })
    }
}
