//! Forms decode as the form_urlencoded crate decodes them.
#![no_main]

use fuzz::deliver;
use tower_webhook::Provider;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Inside a JSON string, so that most inputs make a payload.
    let form = [b"payload=%7B%22a%22:%22", data, b"%22%7D"].concat();
    let expected = form_urlencoded::parse(&form).next().unwrap().1;
    match deliver(Provider::github(), "custom", &form) {
        Some(delivery) => assert_eq!(String::from_utf8_lossy(delivery.payload()), expected),
        None => assert!(
            serde_json::from_str::<serde_json::Value>(&expected).is_err()
                || expected.contains("client_payload")
                || expected.contains("hook_id")
        ),
    }

    let command = [b"command=a&", data].concat();
    if let Some(delivery) = deliver(Provider::slack(), "", &command) {
        let expected: serde_json::Value = form_urlencoded::parse(&command)
            .map(|(name, value)| (name.into_owned(), value.into_owned()))
            .collect();
        assert_eq!(delivery.json::<serde_json::Value>().unwrap(), expected);
    }
});
