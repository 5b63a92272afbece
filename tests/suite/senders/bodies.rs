//! Signed bodies in other encodings, or without what their sender always includes.

use super::*;

const MARK: &str = "\u{feff}";

/// Sends the body to an inbox, and returns the delivery that a worker gets.
async fn through_an_inbox(case: &Case, delivery: &TestDelivery) -> Delivery {
    let inbox = Inbox::new("test", MemoryInbox::new());
    let receiver = case.builder().inbox(&inbox).unwrap();
    let answer = answer(receiver, delivery.signed(&case.secrets)).await;
    assert_eq!(answer.status, 202, "{case:?}: {answer:?}");
    let seen = Seen::default();
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    seen.all().remove(0)
}

/// Asserts that `marked` is the same delivery as `clean`, inline and through an inbox.
async fn assert_same_delivery(case: &Case, marked: TestDelivery, clean: TestDelivery) {
    let app = case.app();
    for (sent, expected) in [(&marked, Outcome::Processed), (&clean, Outcome::Duplicate)] {
        let answer = app.send(sent.signed(&case.secrets)).await;
        assert_eq!(answer.outcome, Some(expected), "{case:?}: {answer:?}");
    }
    let expected = clean.delivery();
    let sent_body = marked.signed(&case.secrets).into_body().into_bytes();
    for delivery in [
        app.seen.all().remove(0),
        through_an_inbox(case, &marked).await,
    ] {
        assert_eq!(delivery.id(), expected.id());
        assert_eq!(delivery.event(), expected.event());
        assert_eq!(delivery.payload(), expected.payload());
        assert_eq!(delivery.raw_body(), &sent_body);
    }
}

#[tokio::test]
async fn a_byte_order_mark_before_json_is_signed_and_otherwise_ignored() {
    for case in cases() {
        let marked = format!("{MARK}{PAYLOAD}");
        assert_same_delivery(&case, case.delivery_of(marked.clone()), case.delivery()).await;
        if case.signs_body {
            let request = case.delivery().signed(&case.secrets);
            let added_later = request.map(|_| Buffered::from(Bytes::from(marked)));
            case.app().refuses(added_later, 401, "wrong").await;
        }
    }
}

#[tokio::test]
async fn a_byte_order_mark_before_or_inside_a_form_is_ignored() {
    for case in ["github", "gitea", "forgejo", "slack"].map(case) {
        let clean = case.delivery().form();
        let before = case.delivery_of(format!("{MARK}payload={PAYLOAD}"));
        let inside = case.delivery_of(format!("{MARK}{PAYLOAD}")).form();
        assert_same_delivery(&case, before, clean.clone()).await;
        assert_same_delivery(&case, inside, clean).await;
    }

    const COMMAND: &str = "command=%2Fdeploy&trigger_id=1";
    let slack = case("slack");
    let marked = slack.delivery_of(format!("{MARK}{COMMAND}"));
    assert_same_delivery(&slack, marked, slack.delivery_of(COMMAND)).await;
}

#[tokio::test]
async fn a_body_in_utf16_is_refused_as_such() {
    let texts = [
        PAYLOAD.to_owned(),
        format!("{MARK}{PAYLOAD}"),
        format!("{MARK}payload={PAYLOAD}"),
        "command=%2Fdeploy".to_owned(),
    ];
    for case in cases() {
        let app = case.app();
        for text in &texts {
            for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                let body: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
                let request = case.delivery_of(body).signed(&case.secrets);
                app.refuses(request, 400, "not UTF-8").await;
            }
        }
    }
}

#[tokio::test]
async fn an_id_or_event_that_the_body_lacks_is_not_blamed_on_a_proxy() {
    const NO_ID: &str = "body has no usable id";
    const NO_EVENT: &str = "body has no usable event";
    let event_in_body = Provider::custom(custom().event(Location::field("kind"))).unwrap();
    for (case, body, cause) in [
        (case("stripe"), r#"{"type":"a"}"#, NO_ID),
        (case("stripe"), r#"{"id":"a"}"#, NO_EVENT),
        (case("slack"), r#"{"event_id":"","type":"a"}"#, NO_ID),
        (case("slack"), "{}", NO_EVENT),
        (case("svix"), r#"{"type":""}"#, NO_EVENT),
        (case("gitlab"), r#"{"object_kind":"\n"}"#, NO_EVENT),
        (
            case("bitbucket-data-center"),
            r#"{"eventKey":""}"#,
            NO_EVENT,
        ),
        (case("acme"), "{}", NO_ID),
        (Case::new(event_in_body, "x-acme-signature"), "{}", NO_EVENT),
    ] {
        let request = case.delivery_of(body).signed(&case.secrets);
        case.app().refuses(request, 400, cause).await;
    }
}

#[test]
#[should_panic(expected = "the payload has no usable id")]
fn the_test_kit_says_that_stripe_needs_an_id_in_the_payload() {
    case("stripe").delivery_of(r#"{"type":"a"}"#).delivery();
}

#[test]
#[should_panic(expected = "an action belongs in the payload")]
fn the_test_kit_says_where_an_action_goes() {
    TestDelivery::new("issues.opened", "{}").delivery();
}
