//! Refuses requests from addresses that are not on a list, before anything else is read.
//!
//! This only narrows who can try, since all of GitHub's customers send from the same addresses.
//!
//! ```
//! use tower_webhook::source::SourceLayer;
//!
//! let source = SourceLayer::new(["192.0.2.0/24", "2001:db8::/32"])?.trust_proxies(["10.0.0.0/8"])?;
//! let layers = tower::ServiceBuilder::new().layer(source);
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use ipnet::IpNet;
use tower_layer::Layer;
use tower_service::Service;

use super::verify::refuse_unread;
use crate::error::ConfigError;
use crate::response::{Refusal, ResponseBody, ResponseFuture, call_inner};

/// An allowlist of source addresses. Clones share the list.
///
/// It reads the peer's address from a `SocketAddr` request extension or from axum's
/// `ConnectInfo<SocketAddr>`, and answers 500 if there is neither.
#[derive(Debug, Clone)]
pub struct SourceLayer {
    allowed: Arc<RwLock<Vec<IpNet>>>,
    proxies: Arc<[IpNet]>,
}

impl SourceLayer {
    /// Allows these CIDR ranges and single addresses.
    ///
    /// Returns an error if the list is empty or an entry does not parse.
    pub fn new(ranges: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        Ok(Self {
            allowed: Arc::new(RwLock::new(parse_ranges(ranges)?)),
            proxies: Arc::new([]),
        })
    }

    /// Trusts what the proxies at these addresses append to `X-Forwarded-For`. The header is
    /// ignored on requests from anyone else.
    pub fn trust_proxies(
        mut self,
        ranges: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        self.proxies = parse_ranges(ranges)?.into();
        Ok(self)
    }

    /// Replaces the list while serving. If this returns an error, the old list stays.
    pub fn replace(
        &self,
        ranges: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), ConfigError> {
        let ranges = parse_ranges(ranges)?;
        *self.allowed.write().unwrap_or_else(PoisonError::into_inner) = ranges;
        Ok(())
    }

    /// Whether no other clone is left to serve requests.
    #[cfg(feature = "recovery")]
    pub(crate) fn is_last_clone(&self) -> bool {
        Arc::strong_count(&self.allowed) == 1
    }

    pub(crate) fn check<B>(&self, request: &Request<B>) -> Result<(), Refusal> {
        let source = self.source_of(request)?;
        let allowed = self.allowed.read().unwrap_or_else(PoisonError::into_inner);
        if !contains(&allowed, source) {
            return Err(Refusal::SOURCE_DENIED);
        }
        Ok(())
    }

    /// Each proxy appends the address that called it, so the header is read from the right.
    /// Anything to the left of the trusted proxies' entries was written by the client, and can be
    /// forged.
    fn source_of<B>(&self, request: &Request<B>) -> Result<IpAddr, Refusal> {
        let mut source = peer(request).ok_or(Refusal::NO_PEER)?.ip().to_canonical();
        let lines = request.headers().get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        while contains(&self.proxies, source)
            && let Some(hop) = hops.next()
        {
            source = parse_hop(hop).ok_or(Refusal::SOURCE_DENIED)?;
        }
        Ok(source)
    }
}

impl<S> Layer<S> for SourceLayer {
    type Service = Source<S>;

    fn layer(&self, inner: S) -> Source<S> {
        Source {
            layer: self.clone(),
            inner,
        }
    }
}

/// The service that [`SourceLayer`] makes.
#[derive(Debug, Clone)]
pub struct Source<S> {
    layer: SourceLayer,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Source<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body + Send + 'static,
    R: Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<R, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        match self.layer.check(&request) {
            Ok(()) => ResponseFuture::running(call_inner(self.inner.clone(), request)),
            Err(refusal) => refuse_unread(request, refusal),
        }
    }
}

fn peer<B>(request: &Request<B>) -> Option<SocketAddr> {
    let extensions = request.extensions();
    if let Some(&peer) = extensions.get::<SocketAddr>() {
        return Some(peer);
    }
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(info.0);
    }
    None
}

fn contains(ranges: &[IpNet], address: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    let address = match text.parse::<IpAddr>() {
        Ok(address) => address,
        // Some proxies write the port too.
        Err(_) => text.parse::<SocketAddr>().ok()?.ip(),
    };
    Some(address.to_canonical())
}

fn parse_ranges(
    ranges: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<IpNet>, ConfigError> {
    let ranges = ranges
        .into_iter()
        .map(|text| parse_range(text.as_ref().trim()))
        .collect::<Result<Vec<_>, _>>()?;
    if ranges.is_empty() {
        return Err(ConfigError::new("the list of addresses is empty"));
    }
    Ok(ranges)
}

fn parse_range(text: &str) -> Result<IpNet, ConfigError> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.into());
    }
    text.parse()
        .map_err(|_| ConfigError::new(format!("{text:?} is neither an address nor a CIDR range")))
}
