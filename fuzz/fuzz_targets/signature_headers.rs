//! No header panics, and none makes a body pass that was not signed.
#![no_main]

use fuzz::{provider, secrets};
use tower_webhook::testing::TestDelivery;
use tower_webhook::verify::verify;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [sender, rest @ ..] = data else { return };
    let (provider, body) = (provider(*sender), r#"{"id":"1","type":"a"}"#);
    let mut headers = TestDelivery::new("a", body)
        .id("1")
        .provider(provider.clone())
        .signed(&secrets())
        .into_parts()
        .0
        .headers;
    let names: Vec<_> = headers.keys().cloned().collect();
    // Each line replaces a header, or repeats it.
    for line in rest.split(|&byte| byte == b'\n') {
        let [choice, value @ ..] = line else { continue };
        let (name, Ok(value)) = (
            &names[usize::from(*choice) % names.len()],
            http::HeaderValue::from_bytes(value),
        ) else {
            continue;
        };
        if *choice < 128 {
            headers.remove(name);
        }
        headers.append(name, value);
    }
    verify(&provider, &secrets(), &headers, body).ok();
    assert!(verify(&provider, &secrets(), &headers, format!("{body} ")).is_err());
});
