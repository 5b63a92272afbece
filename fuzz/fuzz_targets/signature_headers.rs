//! No header causes a panic, or lets a body pass that was not signed.
#![no_main]

use fuzz::{provider, secrets};
use http::{HeaderMap, HeaderValue};
use tower_webhook::testing::TestDelivery;
use tower_webhook::verify::verify;

const BODY: &str = r#"{"id":"1","type":"a"}"#;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [sender, edits @ ..] = data else { return };
    let provider = provider(*sender);
    let delivery = TestDelivery::new("a", BODY)
        .id("1")
        .provider(provider.clone());
    let mut headers = delivery.signed(&secrets()).headers().clone();
    edit(&mut headers, edits);

    // The signed body may pass or not, depending on the edits.
    verify(&provider, &secrets(), &headers, BODY).ok();
    assert!(verify(&provider, &secrets(), &headers, format!("{BODY} ")).is_err());
});

/// Each line is a header's value, after a byte that picks the header and whether to repeat it.
fn edit(headers: &mut HeaderMap, edits: &[u8]) {
    let names: Vec<_> = headers.keys().cloned().collect();
    for line in edits.split(|&byte| byte == b'\n') {
        let [choice, value @ ..] = line else { continue };
        let Ok(value) = HeaderValue::from_bytes(value) else {
            continue;
        };
        let name = &names[usize::from(*choice) % names.len()];
        if *choice < 128 {
            headers.insert(name, value);
        } else {
            headers.append(name, value);
        }
    }
}
