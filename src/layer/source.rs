//! Refuses requests from addresses that are not on a list, before anything else is read.
//!
//! It only narrows who can try: all of GitHub's customers send from the same addresses.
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

use http::Request;
use ipnet::IpNet;
use tower_layer::Layer;

use crate::error::ConfigError;
use crate::response::Refusal;
use crate::response::{ResponseFuture, pass_on, stage_service};
use crate::telemetry;

/// A source-address allowlist. Clones share the list.
///
/// It reads the peer from a `SocketAddr` request extension or from axum's `ConnectInfo<SocketAddr>`,
/// and answers 500 when there is neither.
#[derive(Debug, Clone)]
pub struct SourceLayer {
    allowed: Arc<RwLock<Vec<IpNet>>>,
    proxies: Arc<[IpNet]>,
}

impl SourceLayer {
    /// Allows these CIDR ranges and single addresses.
    pub fn new(ranges: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        Ok(Self {
            allowed: Arc::new(RwLock::new(parse(ranges)?)),
            proxies: Arc::new([]),
        })
    }

    /// Believes what proxies at these addresses append to `X-Forwarded-For`. From anyone else it is ignored.
    pub fn trust_proxies(
        self,
        ranges: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            proxies: parse(ranges)?.into(),
            ..self
        })
    }

    /// Replaces the list while serving. An empty or bad one is refused, and the last good list stays.
    pub fn replace(
        &self,
        ranges: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), ConfigError> {
        let ranges = parse(ranges)?;
        *self.allowed.write().unwrap_or_else(PoisonError::into_inner) = ranges;
        Ok(())
    }

    /// Whether no clone is left to serve requests.
    #[cfg(feature = "recovery")]
    pub(crate) fn is_last_clone(&self) -> bool {
        Arc::strong_count(&self.allowed) == 1
    }

    pub(crate) fn check<B>(&self, request: &Request<B>) -> Result<(), Refusal> {
        let peer = request.extensions().get::<SocketAddr>();
        #[cfg(feature = "axum")]
        let peer = peer.or_else(|| {
            request
                .extensions()
                .get::<axum::extract::ConnectInfo<SocketAddr>>()
                .map(|info| &info.0)
        });
        let mut source = peer.ok_or(Refusal::NO_PEER)?.ip().to_canonical();

        // Each proxy appends who called it, so walk from the right; further left, a sender writes what it likes.
        let mut hops = request
            .headers()
            .get_all("x-forwarded-for")
            .iter()
            .rev()
            .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        while self.proxies.iter().any(|range| range.contains(&source))
            && let Some(hop) = hops.next()
        {
            source = address(hop).ok_or(Refusal::SOURCE_DENIED)?;
        }
        let is_allowed = self
            .allowed
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|range| range.contains(&source));
        if is_allowed {
            Ok(())
        } else {
            Err(Refusal::SOURCE_DENIED)
        }
    }
}

/// Some proxies write the port too.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    text.parse()
        .or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()))
        .ok()
        .map(|address: IpAddr| address.to_canonical())
}

fn parse(ranges: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<IpNet>, ConfigError> {
    let one = |text: &str| {
        let range = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map_err(|_| {
            ConfigError::new(format!("{text:?} is neither an address nor a CIDR range"))
        })
    };
    let ranges = ranges
        .into_iter()
        .map(|text| one(text.as_ref().trim()))
        .collect::<Result<Vec<_>, _>>()?;
    if ranges.is_empty() {
        Err(ConfigError::new("the list of addresses is empty"))
    } else {
        Ok(ranges)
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

stage_service!(Source passes the body on: |stage, request| match stage.layer.check(&request) {
    Ok(()) => ResponseFuture::running(pass_on(stage.inner.clone(), request)),
    Err(refusal) => ResponseFuture::refused(telemetry::unverified(refusal)),
});
