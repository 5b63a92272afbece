//! Reading request bodies: their formats, the size limit, the deadline and the memory budget.

use axum::routing::post;
use axum::{Json, Router};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};
use tower_webhook::body::{BodyLimitLayer, Limits};
use tower_webhook::verify::Tenants;

use crate::support::*;

const FORM: &str = "application/x-www-form-urlencoded";
const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[tokio::test]
async fn an_emoji_split_at_any_offset_arrives_whole() {
    let app = App::new(github());
    let payload = r#"{"text":"a😀b"}"#.as_bytes();
    for offset in 0..=payload.len() {
        let (start, end) = payload.split_at(offset);
        let frames = [&[], start, &[], end, &[]].map(Bytes::from_static);
        let request = TestDelivery::new("custom", payload).signed(&secrets());
        app.send(request.map(|_| streamed(stream::iter(frames))))
            .await;
        assert_eq!(app.seen.all()[offset].payload(), payload);
    }
}

#[tokio::test]
async fn the_inner_service_gets_json_whatever_the_content_type_says() {
    let comment = "a+b &payload={\"action\":\"deleted\"} 100% é \u{0}";
    let payload = json!({"comment": comment}).to_string();
    let echo = service_fn(async |request: Request<Buffered>| {
        let (head, body) = request.into_parts();
        let body = body.into_bytes();
        assert_eq!(head.headers["content-type"], "application/json");
        assert_eq!(head.headers["content-length"], body.len().to_string());
        Ok::<_, BoxError>(Response::new(Buffered::from(body)))
    });
    let service = github().without_dedupe().build().unwrap().layer(echo);

    let as_json = TestDelivery::new("custom", payload.clone());
    let as_form = TestDelivery::new("custom", payload.clone()).form();
    for sent in [as_json, as_form] {
        let length = sent.delivery().raw_body().len();
        for content_type in [
            "application/json; charset=UTF-8",
            "Application/JSON",
            FORM,
            "text/plain",
        ] {
            let request = sent
                .signed(&secrets())
                .with("content-type", content_type)
                .with("content-length", length.to_string());
            assert_eq!(answer(service.clone(), request).await.text, payload);
        }
    }
}

#[tokio::test]
async fn a_signed_body_without_a_json_object_is_malformed() {
    let app = App::new(github());
    for body in [
        "",
        "Hello, World!",
        "[]",
        "null",
        r#"{"a":1"#,
        "{not json}",
        "payload=",
        "payload=%7B",
        "other=%7B%7D",
    ] {
        let request = TestDelivery::new("push", body).signed(&secrets());
        app.refuses(request, 400, "not a JSON object").await;
    }
}

#[tokio::test]
async fn compressed_bodies_are_refused() {
    let app = App::new(github());

    let gzip = small()
        .with("content-encoding", "gzip")
        .map(|_| unreadable());
    app.refuses(gzip, 415, "Content-Encoding").await;

    let identity_then_brotli = small()
        .with("content-encoding", "identity")
        .adding("content-encoding", "br");
    app.refuses(identity_then_brotli, 415, "Content-Encoding")
        .await;

    let identity = small().with("content-encoding", "Identity");
    assert_eq!(app.send(identity).await.status, 200);
}

#[tokio::test]
async fn the_size_limit_counts_the_bytes_that_arrive() {
    let app = App::new(github().limits(Limits::new().max_size(100_000)));
    assert_eq!(app.send(sized(100_000)).await.status, 200);
    assert_eq!(app.send(chunked(sized(100_000))).await.status, 200);
    app.refuses(sized(100_001), 413, "size limit").await;

    let understated = chunked(sized(100_001)).with("content-length", "20");
    app.refuses(understated, 413, "size limit").await;

    let endless = streamed(stream::repeat(Bytes::from_static(b"endless")));
    app.refuses(small().map(|_| endless), 413, "size limit")
        .await;
}

#[tokio::test]
async fn a_declared_length_over_the_limit_is_refused_without_reading_the_body() {
    let app = App::new(github().limits(Limits::new().max_size(100_000)));
    let request = small()
        .with("content-length", u64::MAX.to_string())
        .map(|_| unreadable());
    app.refuses(request, 413, "size limit").await;
}

/// Percent-encoding can turn each byte of a payload into three.
#[tokio::test]
async fn a_form_may_be_three_times_the_size_limit() {
    let app = App::new(github().limits(Limits::new().max_size(100_000)));

    let at_limit = sized(300_000).with("content-type", format!("{FORM}; charset=utf-8"));
    assert_eq!(app.send(at_limit).await.status, 200);

    let over_limit = sized(300_001).with("content-type", FORM);
    app.refuses(over_limit, 413, "size limit").await;
}

#[tokio::test]
async fn by_default_100_continue_is_sent_for_up_to_25_mib() {
    let app = App::new(github());
    let addr = serve(Router::new().route_service("/webhook", app.service)).await;
    for (length, expected) in [(25 * MIB, "HTTP/1.1 100"), (25 * MIB + 1, "HTTP/1.1 413")] {
        let headers = format!("expect: 100-continue\r\ncontent-length: {length}");
        let mut stream = forged_head(addr, &headers).await;
        assert_eq!(status_line(&mut stream).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickling_upload_times_out_and_frees_its_memory() {
    let app = App::new(github().limits(Limits::new().max_size(MIB).memory(MIB)));
    // If a refused upload kept its memory, the later ones would find none.
    for _ in 0..4 {
        let burst = stream::iter([Bytes::from(vec![b' '; 300 * KIB])]);
        let trickle = stream::repeat(Bytes::from_static(b" ")).then(async |byte| {
            sleep(Duration::from_secs(1)).await;
            byte
        });
        let request = small().map(|_| streamed(burst.chain(trickle)));

        let started = Instant::now();
        app.refuses(request, 408, "in time").await;
        assert_eq!(started.elapsed().as_secs(), 30);
    }
}

#[tokio::test]
async fn an_endless_stream_of_empty_frames_times_out() {
    let app = App::new(github().limits(Limits::new().deadline(ms(20))));
    let request = small().map(|_| streamed(stream::repeat(Bytes::new())));
    app.refuses(request, 408, "in time").await;
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_make_room_for_real_ones() {
    let app = App::new(github().limits(Limits::new().max_size(MIB).memory(8 * MIB)));
    let mut stalled = Vec::new();
    for size in [900 * KIB, 100 * KIB, 1000] {
        for _ in 0..20 {
            let request = small().map(|_| stalling(vec![b' '; size]));
            stalled.push(tokio::spawn(answer(app.service.clone(), request)));
        }
    }
    sleep(ms(10)).await;

    let started = Instant::now();
    assert_eq!(app.send(sized(20 * KIB)).await.status, 200);
    assert_eq!(
        started.elapsed(),
        Duration::ZERO,
        "a small body that had fully arrived had to wait"
    );
    for size in [250 * KIB, 900 * KIB] {
        assert_eq!(app.send(chunked(sized(size))).await.status, 200);
    }
    assert!(started.elapsed() < Duration::from_secs(10));

    let evicted = stalled.remove(0).await.unwrap();
    assert_eq!(evicted.status, 408, "{evicted:?}");
    assert!(evicted.text.contains("stalled"), "{evicted:?}");
}

#[tokio::test(start_paused = true)]
async fn an_upload_may_pause_while_memory_is_plentiful() {
    let app = App::new(github());
    let request = sized(20 * MIB).map(|body| {
        let bytes = body.into_bytes();
        let frames = stream::iter([bytes.slice(..19 * MIB), bytes.slice(19 * MIB..)]);
        streamed(frames.then(async |frame| {
            sleep(Duration::from_secs(9)).await;
            frame
        }))
    });
    assert_eq!(app.send(request).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_for_a_body_or_a_tenant_count_against_the_budget() {
    let endless_lookup = Tenants::lookup(|_| std::future::pending());
    for tenants in [secrets().into(), endless_lookup] {
        let builder = Webhook::builder(Provider::github(), tenants).all_events();
        let app = App::new(builder.limits(Limits::new().max_size(MIB).memory(32 * MIB)));
        let mut requests = Vec::new();
        for _ in 0..5000 {
            let request = small().map(|_| stalling(""));
            requests.push(tokio::spawn(answer(app.service.clone(), request)));
        }
        sleep(ms(1)).await;

        // There is room for 35 MiB, or 1,493 requests of 24 KiB.
        requests.retain(|request| !request.is_finished());
        let still_open = requests.len();
        assert!((1..=1493).contains(&still_open), "{still_open}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_counts_until_its_handler_ends_even_if_the_sender_hangs_up() {
    let handler = service_fn(async |_: Request<Buffered>| {
        sleep(Duration::from_secs(60)).await;
        Ok::<_, BoxError>(Response::new(String::new()))
    });
    let builder = github().limits(Limits::new().max_size(MIB).memory(2 * MIB));
    let webhook = builder.dedupe("test", MemoryStore::new()).build().unwrap();
    let service = webhook.layer(handler);

    // One fills the share of large bodies, and the other overflows it.
    for _ in 0..2 {
        let hung_up = timeout(ms(1000), answer(service.clone(), sized(MIB))).await;
        assert!(hung_up.is_err());
    }
    let refused = answer(service.clone(), sized(MIB)).await;
    assert_eq!(refused.status, 503, "{refused:?}");
    assert!(refused.text.contains("no memory"), "{refused:?}");

    webhook.idle().await;
    assert_eq!(answer(service, sized(MIB)).await.status, 200);
}

#[tokio::test]
async fn a_sender_that_writes_before_it_reads_sees_its_refusal() {
    let no_tenants = Tenants::lookup(async |_| Ok(None));
    let without_tenants = Webhook::builder(Provider::github(), no_tenants).all_events();
    let with_low_limit = github().limits(Limits::new().max_size(1000));
    let signed = sized(20 * MIB);
    let unsigned = signed.clone().without("x-hub-signature-256");
    for (builder, request, expected) in [
        (github(), unsigned, "HTTP/1.1 401"),
        (without_tenants, signed.clone(), "HTTP/1.1 401"),
        (with_low_limit, signed, "HTTP/1.1 413"),
    ] {
        let app = App::new(builder);
        let addr = serve(Router::new().route_service("/webhook", app.service)).await;
        assert_eq!(write_then_read(addr, request).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn uploads_that_together_exceed_the_budget_all_finish() {
    let app = App::new(github().limits(Limits::new().max_size(MIB).memory(2 * MIB)));
    let uploads = (0..12).map(|_| app.send(chunked(sized(600 * KIB))));
    for answer in join_all(uploads).await {
        assert_eq!(answer.status, 200, "{answer:?}");
    }
}

#[tokio::test]
async fn axum_extractors_accept_a_signed_body_over_their_default_limit() {
    async fn padding_in_json(Json(payload): Json<Value>) -> String {
        payload["pad"].as_str().unwrap().len().to_string()
    }
    async fn padding_in_bytes(body: Bytes) -> String {
        (body.len() - PADDING_OVERHEAD).to_string()
    }
    let app = Router::new()
        .route("/json", post(padding_in_json))
        .route("/bytes", post(padding_in_bytes))
        .route_layer(github().without_dedupe().build().unwrap());

    let size = 3 * MIB;
    for path in ["/json", "/bytes"] {
        let request = TestDelivery::new("custom", padded(size))
            .to(path)
            .signed(&secrets());
        let answer = answer(app.clone(), request).await;
        assert_eq!(answer.text, (size - PADDING_OVERHEAD).to_string());
    }
}

#[tokio::test]
async fn the_body_layer_works_alone() {
    let report_length = service_fn(async |request: Request<Buffered>| {
        let length = request.into_body().into_bytes().len();
        Ok::<_, BoxError>(Response::new(length.to_string()))
    });
    let service = BodyLimitLayer::new(Limits::new().max_size(50_000)).layer(report_length);

    let at_limit = answer(service.clone(), chunked(sized(50_000))).await;
    assert_eq!(at_limit.text, "50000");
    let over_limit = answer(service, chunked(sized(50_001))).await;
    assert_eq!(over_limit.outcome, Some(Outcome::TooLarge));
}

/// Returns a signed request with a new id and a body of `size` bytes.
fn sized(size: usize) -> Request<Buffered> {
    TestDelivery::new("custom", padded(size)).signed(&secrets())
}

/// Returns a signed request, for tests that change its headers or replace its body.
fn small() -> Request<Buffered> {
    sized(20)
}

/// Streams the body without a declared length, in frames between which other tasks can run.
fn chunked(request: Request<Buffered>) -> Request<impl http_body::Body<Data = Bytes> + Send> {
    request.map(|body| {
        let bytes = body.into_bytes();
        let frames: Vec<_> = bytes.chunks(16 * KIB).map(Bytes::copy_from_slice).collect();
        streamed(stream::iter(frames).then(async |frame| {
            tokio::task::yield_now().await;
            frame
        }))
    })
}

#[tokio::test(start_paused = true)]
async fn honest_senders_that_write_in_bursts_are_not_taken_for_stalled() {
    let app = App::new(github().limits(Limits::new().max_size(1 << 20).memory(16 << 20)));
    let in_bursts = |body: Buffered| {
        let bytes = body.into_bytes();
        let bursts: Vec<_> = bytes
            .chunks(100 << 10)
            .map(Bytes::copy_from_slice)
            .collect();
        streamed(stream::iter(bursts).then(async |burst| {
            sleep(ms(300)).await;
            burst
        }))
    };
    let requests = (0..14).map(|_| app.send(sized(1000 << 10).map(in_bursts)));
    let answers = futures_util::future::join_all(requests).await;
    assert!(
        answers.iter().all(|answer| answer.status == 200),
        "{answers:?}"
    );
}
