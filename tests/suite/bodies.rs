use axum::routing::post;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use tower_webhook::body::{BodyLimitLayer, Limits};

use crate::support::*;

const FORM: &str = "application/x-www-form-urlencoded";

fn sized(size: usize) -> Request<Buffered> {
    TestDelivery::new("custom", padded(size)).signed(&secrets())
}

/// In frames of 16 KiB that take turns with other tasks, without a declared length.
fn chunked(request: Request<Buffered>) -> Request<impl http_body::Body<Data = Bytes> + Send> {
    let frames = |bytes: Bytes| {
        stream::iter(
            bytes
                .chunks(16 << 10)
                .map(Bytes::copy_from_slice)
                .collect::<Vec<_>>(),
        )
    };
    request.map(|body| {
        streamed(
            frames(body.into_bytes())
                .then(|frame| async { (tokio::task::yield_now().await, frame).1 }),
        )
    })
}

#[tokio::test]
async fn an_emoji_split_at_every_offset_arrives_whole() {
    let (app, payload) = (App::new(github()), r#"{"text":"a😀b"}"#.as_bytes());
    for at in 0..=payload.len() {
        let frames = [&[][..], &payload[..at], &[], &payload[at..], &[]].map(Bytes::from_static);
        app.send(
            TestDelivery::new("custom", payload)
                .signed(&secrets())
                .map(|_| streamed(stream::iter(frames))),
        )
        .await;
        assert_eq!(app.seen.all()[at].payload(), payload);
    }
}

#[tokio::test]
async fn the_signed_bytes_decide_the_format_and_the_inner_service_gets_json() {
    let payload =
        json!({"comment": "a+b &payload={\"action\":\"deleted\"} 100% é \u{0}"}).to_string();
    let echo = service_fn(async |request: Request<Buffered>| {
        let (head, body) = request.into_parts();
        let body = body.into_bytes();
        assert_eq!(head.headers["content-type"], "application/json");
        assert_eq!(head.headers["content-length"], body.len().to_string());
        Ok::<_, BoxError>(Response::new(Buffered::from(body)))
    });
    let service = github().without_dedupe().build().unwrap().layer(echo);
    for sent in [
        TestDelivery::new("custom", payload.clone()),
        TestDelivery::new("custom", payload.clone()).form(),
    ] {
        for media_type in [
            "application/json; charset=UTF-8",
            "Application/JSON",
            FORM,
            "text/plain",
        ] {
            let request = sent
                .signed(&secrets())
                .with("content-type", media_type)
                .with(
                    "content-length",
                    sent.delivery().raw_body().len().to_string(),
                );
            assert_eq!(answer(service.clone(), request).await.text, payload);
        }
    }
}

#[tokio::test]
async fn a_signed_body_that_is_no_payload_is_malformed() {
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
        app.refuses(
            TestDelivery::new("push", body).signed(&secrets()),
            400,
            "not a JSON object",
        )
        .await;
    }
}

#[tokio::test]
async fn nothing_is_ever_decompressed() {
    let app = App::new(github());
    app.refuses(
        sized(20)
            .with("content-encoding", "gzip")
            .map(|_| unreadable()),
        415,
        "Content-Encoding",
    )
    .await;
    app.refuses(
        sized(20)
            .with("content-encoding", "identity")
            .adding("content-encoding", "br"),
        415,
        "Content-Encoding",
    )
    .await;
    assert_eq!(
        app.send(sized(20).with("content-encoding", "Identity"))
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn the_cap_counts_the_bytes_that_arrive() {
    let app = App::new(github().limits(Limits::new().max_size(100_000)));
    assert_eq!(app.send(sized(100_000)).await.status, 200);
    assert_eq!(app.send(chunked(sized(100_000))).await.status, 200);
    app.refuses(sized(100_001), 413, "size limit").await;
    app.refuses(
        chunked(sized(100_001)).with("content-length", "20"),
        413,
        "size limit",
    )
    .await;
    app.refuses(
        sized(20).map(|_| streamed(stream::repeat(Bytes::from_static(b"endless")))),
        413,
        "size limit",
    )
    .await;
    app.refuses(
        sized(20)
            .with("content-length", u64::MAX.to_string())
            .map(|_| unreadable()),
        413,
        "size limit",
    )
    .await;

    assert_eq!(
        app.send(sized(300_000).with("content-type", format!("{FORM}; charset=utf-8")))
            .await
            .status,
        200
    );
    app.refuses(sized(300_001).with("content-type", FORM), 413, "size limit")
        .await;
}

#[tokio::test]
async fn the_default_cap_is_25_mib_and_an_oversized_upload_is_not_invited() {
    let addr =
        serve(axum::Router::new().route_service("/webhook", App::new(github()).service)).await;
    for (length, expected) in [(25 << 20, "HTTP/1.1 100"), ((25 << 20) + 1, "HTTP/1.1 413")] {
        let mut stream = forged_head(
            addr,
            &format!("expect: 100-continue\r\ncontent-length: {length}"),
        )
        .await;
        assert_eq!(status_line(&mut stream).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_is_for_the_whole_body_and_frees_its_memory() {
    let app = App::new(github().limits(Limits::new().max_size(1 << 20).memory(1 << 20)));
    // If a refused upload kept its memory, the later ones would find none.
    for _ in 0..4 {
        let trickle = stream::repeat(Bytes::from_static(b" "))
            .then(|byte| async { (sleep(ms(1000)).await, byte).1 });
        let (started, frames) = (
            Instant::now(),
            stream::iter([Bytes::from(vec![b' '; 300 << 10])]).chain(trickle),
        );
        app.refuses(sized(20).map(|_| streamed(frames)), 408, "in time")
            .await;
        assert_eq!(started.elapsed().as_secs(), 30);
    }
}

#[tokio::test]
async fn endless_empty_frames_meet_the_deadline_too() {
    let app = App::new(github().limits(Limits::new().deadline(ms(20))));
    app.refuses(
        sized(20).map(|_| streamed(stream::repeat(Bytes::new()))),
        408,
        "in time",
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_make_room_for_real_ones() {
    let app = App::new(github().limits(Limits::new().max_size(1 << 20).memory(8 << 20)));
    let mut stalled = Vec::new();
    for size in [[900 << 10; 20], [100 << 10; 20], [1000; 20]].concat() {
        let request = sized(20).map(|_| stalling(vec![b' '; size]));
        stalled.push(tokio::spawn(answer(app.service.clone(), request)));
    }
    sleep(ms(10)).await;

    let started = Instant::now();
    assert_eq!(app.send(sized(20 << 10)).await.status, 200);
    assert_eq!(
        started.elapsed(),
        Duration::ZERO,
        "a whole small body waited"
    );
    for size in [250 << 10, 900 << 10] {
        assert_eq!(app.send(chunked(sized(size))).await.status, 200);
    }
    assert!(started.elapsed() < Duration::from_secs(10));

    let evicted = stalled.remove(0).await.unwrap();
    assert!(
        evicted.status == 408 && evicted.text.contains("stalled"),
        "{evicted:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_sender_may_hesitate_while_memory_is_plentiful() {
    let app = App::new(github());
    let request = sized(20 << 20).map(|body| {
        let bytes = body.into_bytes();
        let halves = stream::iter([bytes.slice(..19 << 20), bytes.slice(19 << 20..)]);
        streamed(halves.then(async |half| {
            sleep(Duration::from_secs(9)).await;
            half
        }))
    });
    assert_eq!(app.send(request).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn requests_without_a_body_or_a_tenant_count_against_the_budget() {
    let slow_lookup = verify::Tenants::lookup(|_| std::future::pending());
    for tenants in [secrets().into(), slow_lookup] {
        let builder = Webhook::builder(Provider::github(), tenants).all_events();
        let app = App::new(builder.limits(Limits::new().max_size(1 << 20).memory(32 << 20)));
        let open = |_| tokio::spawn(answer(app.service.clone(), sized(20).map(|_| stalling(""))));
        let requests: Vec<_> = (0..5000).map(open).collect();
        sleep(ms(1)).await;

        // There is room for 35 MiB, or 1,493 requests of 24 KiB.
        let still_open = requests
            .iter()
            .filter(|request| !request.is_finished())
            .count();
        assert!((1..=1493).contains(&still_open), "{still_open}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_stays_counted_until_its_handler_ends_though_the_sender_has_hung_up() {
    let handler = service_fn(async |_: Request<Buffered>| {
        sleep(Duration::from_secs(60)).await;
        Ok::<_, BoxError>(Response::new(String::new()))
    });
    let builder = github().limits(Limits::new().max_size(1 << 20).memory(2 << 20));
    let webhook = builder.dedupe("test", MemoryStore::new()).build().unwrap();
    let service = webhook.layer(handler);

    // One fills the share of large bodies, and the other overflows it.
    for _ in 0..2 {
        let hung_up = tokio::time::timeout(ms(1000), answer(service.clone(), sized(1 << 20))).await;
        assert!(hung_up.is_err());
    }
    let refused = answer(service.clone(), sized(1 << 20)).await;
    assert!(
        refused.status == 503 && refused.text.contains("no memory"),
        "{refused:?}"
    );

    webhook.idle().await;
    assert_eq!(answer(service, sized(1 << 20)).await.status, 200);
}

#[tokio::test]
async fn a_sender_that_writes_before_it_reads_sees_its_refusal() {
    let unknown = verify::Tenants::lookup(async |_| Ok(None));
    let no_tenant = App::new(Webhook::builder(Provider::github(), unknown).all_events());
    let small = App::new(github().limits(Limits::new().max_size(1000)));
    let signed = sized(20 << 20);
    for (app, request, expected) in [
        (
            App::new(github()),
            signed.clone().without("x-hub-signature-256"),
            "HTTP/1.1 401",
        ),
        (no_tenant, signed.clone(), "HTTP/1.1 401"),
        (small, signed, "HTTP/1.1 413"),
    ] {
        let addr = serve(axum::Router::new().route_service("/webhook", app.service)).await;
        assert_eq!(write_then_read(addr, request).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn large_bodies_that_outgrow_the_budget_together_all_finish() {
    let app = App::new(github().limits(Limits::new().max_size(1 << 20).memory(2 << 20)));
    let answers =
        futures_util::future::join_all((0..12).map(|_| app.send(chunked(sized(600 << 10))))).await;
    assert!(
        answers.iter().all(|answer| answer.status == 200),
        "{answers:?}"
    );
}

#[tokio::test]
async fn axums_extractors_take_a_signed_3_mib_body() {
    let webhook = github().without_dedupe().build().unwrap();
    let app = axum::Router::new()
        .route(
            "/json",
            post(async |axum::Json(value): axum::Json<Value>| {
                value["pad"].as_str().unwrap().len().to_string()
            }),
        )
        .route(
            "/bytes",
            post(async |bytes: Bytes| (bytes.len() - 10).to_string()),
        )
        .route_layer(webhook);
    for path in ["/json", "/bytes"] {
        let request = TestDelivery::new("custom", padded(3 << 20))
            .to(path)
            .signed(&secrets());
        assert_eq!(
            answer(app.clone(), request).await.text,
            ((3 << 20) - 10).to_string()
        );
    }
}

#[tokio::test]
async fn the_body_layer_works_alone() {
    let length = service_fn(async |request: Request<Buffered>| {
        Ok::<_, BoxError>(Response::new(
            request.into_body().into_bytes().len().to_string(),
        ))
    });
    let service = BodyLimitLayer::new(Limits::new().max_size(50_000)).layer(length);
    assert_eq!(
        answer(service.clone(), chunked(sized(50_000))).await.text,
        "50000"
    );
    assert_eq!(
        answer(service, chunked(sized(50_001))).await.outcome,
        Some(Outcome::TooLarge)
    );
}
