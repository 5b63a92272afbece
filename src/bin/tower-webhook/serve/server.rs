//! HTTP/1.1 and HTTP/2 on a TCP socket, with a graceful stop.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tower_service::Service;

use super::handler::text;

/// How long a connection may take to send a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// GitHub has given up on a request by then.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn listen(addr: &str, path: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(addr)
        .await
        .with_context(|| format!("cannot listen on {addr}"))?;
    eprintln!("listening on http://{}{path}", listener.local_addr()?);
    Ok(listener)
}

/// The library's services are always ready, so none is polled for it.
pub async fn serve_routes<S, B>(listener: TcpListener, routes: Vec<(String, S)>, stop: impl Future)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let respond = move |mut request: Request<Incoming>, peer: SocketAddr| {
        let path = request.uri().path().trim_end_matches('/');
        let (route, is_health) = (
            routes.iter().find(|(route, _)| route == path),
            path == "/healthz",
        );
        request.extensions_mut().insert(peer);
        let answer = route.map(|(_, service)| service.clone().call(request));
        async move {
            match answer {
                Some(answer) => answer
                    .await
                    .unwrap_or_else(|never| match never {})
                    .map(Either::Left),
                None if is_health => text(StatusCode::OK, "ok\n").map(Either::Right),
                None => text(
                    StatusCode::NOT_FOUND,
                    "not found: deliveries go to /webhook\n",
                )
                .map(Either::Right),
            }
        }
    };
    serve(listener, respond, stop).await;
}

pub async fn serve<F, B>(
    listener: TcpListener,
    respond: impl Fn(Request<Incoming>, SocketAddr) -> F + Send + Sync + 'static,
    stop: impl Future,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<tower_webhook::BoxError>> + Send + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIMEOUT);
    let (respond, connections, mut stop) = (Arc::new(respond), GracefulShutdown::new(), pin!(stop));
    loop {
        let (stream, peer) = tokio::select! {
            _ = &mut stop => break,
            accepted = listener.accept() => match accepted {
                Ok(accepted) => accepted,
                // Mostly a lack of file descriptors, which only time mends.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            },
        };
        stream.set_nodelay(true).ok();
        let has_asked = Arc::new(AtomicBool::new(false));
        let (respond, asked) = (respond.clone(), has_asked.clone());
        let service = service_fn(move |request| {
            asked.store(true, Relaxed);
            futures_util::FutureExt::map(respond(request, peer), Ok::<_, Infallible>)
        });
        let connection = connections.watch(
            builder
                .serve_connection(TokioIo::new(stream), service)
                .into_owned(),
        );
        tokio::spawn(async move {
            // hyper's own timeout starts only once the first bytes have told it the protocol.
            let mut connection = pin!(connection);
            if timeout(HEAD_TIMEOUT, &mut connection).await.is_err() && has_asked.load(Relaxed) {
                connection.await.ok();
            }
        });
    }
    drop(listener);
    timeout(STOP_TIMEOUT, connections.shutdown()).await.ok();
}
