//! The life of one connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::graceful::GracefulConnection;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower_webhook::Outcome;

use super::table::Slot;
use super::{Responder, STOP_TIMEOUT};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: u32 = 32 << 10;
const HTTP1_BUFFER_BYTES: usize = 256 << 10;
const HTTP2_STREAMS: u32 = 16;
const HTTP2_STREAM_WINDOW: u32 = 64 << 10;

/// How long an open connection may still begin a request after the server has begun to stop. One
/// that has not been used yet was opened for a delivery, so it gets longer.
const STOP_GRACE: Duration = Duration::from_secs(1);
const STOP_GRACE_IF_UNUSED: Duration = Duration::from_secs(5);

pub(super) async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    slot: Slot,
    responder: Arc<impl Responder>,
) {
    let slot = Arc::new(slot);
    tokio::select! {
        biased;
        () = speak_http(stream, peer, &slot, responder) => {}
        () = slot.activity.closed() => {}
    }
}

async fn speak_http(
    stream: TcpStream,
    peer: SocketAddr,
    slot: &Arc<Slot>,
    responder: Arc<impl Responder>,
) {
    // It only saves latency, so a failure does not matter.
    let _ = stream.set_nodelay(true);

    // hyper-util can detect the protocol too, but it cannot limit an HTTP/1 head.
    let mut start = [0; 3];
    tokio::select! {
        biased;
        _ = stream.peek(&mut start) => {}
        () = time_to_close(slot) => return,
    }

    let io = TokioIo::new(stream);
    let service = service_fn(|request| respond(request, peer, slot.clone(), responder.clone()));
    if &start == b"PRI" {
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(HTTP2_STREAMS)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            // Streams that wait for memory must not use up the window that the others need.
            .initial_connection_window_size(HTTP2_STREAMS * HTTP2_STREAM_WINDOW)
            .serve_connection(io, service);
        drive(connection, slot).await;
    } else {
        let connection = http1::Builder::new()
            .max_header_size(MAX_HEAD_BYTES as usize)
            .max_buf_size(HTTP1_BUFFER_BYTES)
            .serve_connection(io, service);
        drive(connection, slot).await;
    }
}

/// An error is not reported, since it is the peer's doing and anyone can cause one.
async fn drive(connection: impl GracefulConnection, slot: &Slot) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = time_to_close(slot) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(STOP_TIMEOUT, connection).await;
}

/// Waits until the connection should take no more requests.
async fn time_to_close(slot: &Slot) {
    let stopping = async {
        slot.server_stopping().await;
        sleep(STOP_GRACE).await;
        if !slot.activity.has_had_request() {
            sleep(STOP_GRACE_IF_UNUSED - STOP_GRACE).await;
        }
    };
    tokio::select! {
        () = stopping => {}
        () = slot.activity.idle_for(IDLE_TIMEOUT) => {}
    }
}

async fn respond<R: Responder>(
    request: Request<Incoming>,
    peer: SocketAddr,
    slot: Arc<Slot>,
    responder: Arc<R>,
) -> Result<Response<R::Body>, Infallible> {
    let (mut head, body) = request.into_parts();
    let is_http1 = head.version < Version::HTTP_2;
    head.extensions.insert(peer);
    let (_open, body) = slot.activity.begin_request(body);
    if !is_http1 {
        slot.limit_requests();
    }

    let mut response = responder.respond(Request::from_parts(head, body)).await;

    let outcome = response.extensions().get::<Outcome>();
    if outcome.is_some() && response.status().is_success() {
        slot.activity.set_has_delivered();
    }
    // A peer that is refused does not get to keep the buffers that its upload has grown.
    if is_http1 && (response.status().is_client_error() || !slot.may_keep_alive()) {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
    }
    Ok(response)
}
