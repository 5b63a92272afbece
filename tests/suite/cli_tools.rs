use crate::support::*;

#[tokio::test]
async fn every_subcommand_has_help_that_names_its_exit_codes_and_no_variables_value() {
    let dir = scratch();
    for command in [
        "",
        "serve",
        "send",
        "verify",
        "recover",
        "secret",
        "inbox",
        "inbox stats",
        "inbox list",
        "inbox show",
        "inbox replay",
        "inbox discard",
        "inbox prune",
    ] {
        let help = run(cli(dir.path(), &format!("{command} --help"))
            .env("WEBHOOK_INBOX", "postgres://user:hunter2@host"))
        .await
        .ok();
        assert!(
            help.contains("Usage:") && help.contains("Exit codes") && !help.contains("hunter2"),
            "{help}"
        );
    }
}

#[tokio::test]
async fn secrets_are_long_and_new_each_time() {
    let dir = scratch();
    let (one, other) = (
        run(&mut cli(dir.path(), "secret")).await.ok(),
        run(&mut cli(dir.path(), "secret")).await.ok(),
    );
    assert!(one.len() == 65 && one != other);
}

#[tokio::test]
async fn send_signs_its_samples_as_every_provider() {
    let dir = scratch();
    let hmac = "hmac --signature-header x-sig --signature-encoding base64 --id-from field:id --event-from header:x-event";
    for (provider, events, rules) in [
        (
            "github",
            "push create delete issues issue_comment pull_request.closed pull_request_review pull_request_review_comment release workflow_run star",
            "--repos acme/app",
        ),
        ("gitea", "push create delete", "--repos acme/app"),
        ("forgejo", "push", "--repos 1296269"),
        ("gitlab", "push merge_request.open", "--repos acme/app"),
        ("bitbucket-cloud", "repo:push", "--repos acme/app"),
        (
            "bitbucket-data-center",
            "repo:refs_changed",
            "--repos acme/app",
        ),
        ("standard-webhooks", "user.created", ""),
        ("svix", "user.created", ""),
        ("stripe", "invoice.paid", ""),
        ("slack", "app_mention", ""),
        ("shopify", "orders/create", ""),
        (hmac, "thing", ""),
    ] {
        let command = |arguments: String| {
            let mut command = cli(dir.path(), &format!("{arguments} --provider {provider}"));
            command.env("WEBHOOK_SECRET", "whsec_c2VjcmV0");
            command
        };
        let server = Process::listening(&mut command(format!(
            "serve --dedupe memory --events {} {rules}",
            events.replace(' ', ",")
        )))
        .await;
        for event in events.split(' ').chain(events.split(' ').take(1)) {
            let form = if matches!(provider, "github" | "gitea") {
                "--form"
            } else {
                ""
            };
            let replies = run(&mut command(format!(
                "send http://{}/webhook --event {event} --repeat 2 {form}",
                server.addr
            )))
            .await
            .ok();
            assert!(
                replies.starts_with("200 processed: handled\n200 duplicate"),
                "{provider} {event}: {replies}"
            );
        }
    }
}

#[tokio::test]
async fn send_posts_a_file_byte_for_byte_and_names_what_goes_wrong() {
    let (dir, app, (_socket, nobody)) = (scratch(), App::new(github()), refusing_port());
    let addr = serve(axum::Router::new().route_service("/webhook", app.service.clone())).await;
    std::fs::write(dir.path().join("body.json"), "{ \"a\": 1 }\r\n").unwrap();
    run(&mut cli(
        dir.path(),
        &format!("send http://{addr}/webhook --event custom --file body.json --id mine"),
    ))
    .await
    .ok();
    assert_eq!(
        (app.seen.ids(), app.seen.all()[0].raw_body()),
        (vec!["mine".to_owned()], &Bytes::from("{ \"a\": 1 }\r\n"))
    );
    for (arguments, cause) in [
        (format!("http://{addr}/ --file none"), "cannot read none"),
        ("nonsense".into(), "bad URL"),
        (format!("http://{nobody}/"), "refused"),
        (format!("http://{addr}/none"), "404"),
    ] {
        run(&mut cli(
            dir.path(),
            &format!("send --event push {arguments}"),
        ))
        .await
        .fails_with(cause);
    }
}

#[tokio::test]
async fn verify_names_the_likely_cause_of_a_mismatch() {
    const BODY: &str = r#"{"z":"a b \" c","a":[1.0,2]}"#;
    let dir = scratch();
    let signature = |delivery: TestDelivery, secret: &str| {
        delivery.signed(&Secrets::new(secret).unwrap()).headers()["x-hub-signature-256"]
            .to_str()
            .unwrap()
            .to_owned()
    };
    let verify = async |body: &str, arguments: String| {
        std::fs::write(dir.path().join("body"), body).unwrap();
        run(&mut cli(
            dir.path(),
            &format!("verify --file body {arguments}"),
        ))
        .await
    };
    let (json, pretty) = (
        TestDelivery::new("push", BODY),
        "{\n  \"z\": \"a b \\\" c\",\n  \"a\": [ 1.0, 2 ]\n}\n",
    );
    let right = signature(json.clone(), SECRET);
    assert_eq!(
        verify(BODY, format!("--signature {right}")).await.ok(),
        "valid: signed with the secret WEBHOOK_SECRET\n"
    );
    for (body, signature, cause) in [
        (
            &*format!("{BODY}\r\n"),
            right.clone(),
            "body has a trailing newline",
        ),
        (
            BODY,
            signature(json.clone(), &format!("{SECRET}\n")),
            "secret has a trailing newline",
        ),
        (BODY, format!("sha1={}", "a".repeat(40)), "SHA-1"),
        (BODY, right[7..].to_owned(), "prefix"),
        (BODY, right[..60].to_owned(), "malformed"),
        (pretty, right.clone(), "JSON was reformatted"),
        (BODY, signature(json.clone().form(), SECRET), "decoded JSON"),
        (
            BODY,
            signature(json.clone(), "another"),
            "the secret is another one",
        ),
    ] {
        verify(body, format!("--signature {signature}"))
            .await
            .fails_with(cause);
    }
    run(&mut cli(dir.path(), "verify --signature x --file none"))
        .await
        .fails_with("cannot read none");

    let slack = json
        .provider(Provider::slack().clock(|| std::time::UNIX_EPOCH + HOUR))
        .signed(&secrets());
    let arguments = format!(
        "--provider slack --signature {}",
        slack.headers()["x-slack-signature"].to_str().unwrap()
    );
    verify(BODY, arguments.clone())
        .await
        .fails_with("pass --timestamp");
    verify(BODY, format!("{arguments} --timestamp 3600"))
        .await
        .ok();
}
