//! Forms decode as the form_urlencoded crate decodes them.
#![no_main]

use fuzz::deliver;
use tower_webhook::Provider;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_payload_field(data);
    check_slash_command(data);
});

fn check_payload_field(data: &[u8]) {
    // The input goes inside a JSON string, so that most inputs make a valid payload.
    let form = [b"payload=%7B%22a%22:%22", data, b"%22%7D"].concat();
    let (_name, expected) = form_urlencoded::parse(&form).next().unwrap();
    match deliver(Provider::github(), "custom", &form) {
        Some(delivery) => assert_eq!(String::from_utf8_lossy(delivery.payload()), expected),
        None => {
            let is_invalid = serde_json::from_str::<serde_json::Value>(&expected).is_err();
            let is_another_event =
                expected.contains("client_payload") || expected.contains("hook_id");
            assert!(is_invalid || is_another_event, "a valid form was refused");
        }
    }
}

fn check_slash_command(data: &[u8]) {
    let command = [b"command=a&", data].concat();
    if let Some(delivery) = deliver(Provider::slack(), "", &command) {
        let expected: serde_json::Value = form_urlencoded::parse(&command).into_owned().collect();
        assert_eq!(delivery.json::<serde_json::Value>().unwrap(), expected);
    }
}
