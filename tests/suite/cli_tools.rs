//! The subcommands `secret`, `send` and `verify`, and the variables that subcommands share.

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
        let mut command = cli(dir.path(), &format!("{command} --help"));
        command.env("WEBHOOK_INBOX", "postgres://user:hunter2@host");
        let help = run(&mut command).await.ok();
        assert!(help.contains("Usage:"), "{help}");
        assert!(help.contains("Exit codes"), "{help}");
        assert!(!help.contains("hunter2"), "{help}");
    }
}

#[tokio::test]
async fn secrets_are_long_and_new_each_time() {
    let dir = scratch();
    let first = run(&mut cli(dir.path(), "secret")).await.ok();
    let second = run(&mut cli(dir.path(), "secret")).await.ok();
    assert_eq!(first.len(), 65);
    assert_ne!(first, second);
}

#[tokio::test]
async fn send_signs_its_samples_as_every_provider() {
    let dir = scratch();
    let hmac = "hmac --signature-header x-sig --signature-encoding base64 \
                --id-from field:id --event-from header:x-event";
    for (provider, events, rules) in [
        (
            "github",
            "push create delete issues issue_comment pull_request.closed \
             pull_request_review pull_request_review_comment release workflow_run star",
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
        let event_list = events.replace(' ', ",");
        let serve = format!("serve --dedupe memory --events {event_list} {rules}");
        let server = Process::listening(&mut command(serve)).await;
        let url = format!("http://{}/webhook", server.addr);
        let form = match provider {
            "github" | "gitea" => "--form",
            _ => "",
        };
        // The first event goes out twice, to show that two samples are not replays of each other.
        for event in events.split(' ').chain(events.split(' ').take(1)) {
            let send = format!("send {url} --event {event} --repeat 2 {form}");
            let replies = run(&mut command(send)).await.ok();
            assert!(
                replies.starts_with("200 processed: handled\n200 duplicate"),
                "{provider} {event}: {replies}"
            );
        }
    }
}

#[tokio::test]
async fn send_posts_a_file_byte_for_byte_and_names_what_goes_wrong() {
    const BODY: &str = "{ \"a\": 1 }\r\n";
    let dir = scratch();
    let app = App::new(github());
    let addr = serve(axum::Router::new().route_service("/webhook", app.service.clone())).await;
    std::fs::write(dir.path().join("body.json"), BODY).unwrap();

    let send = format!("send http://{addr}/webhook --event custom --file body.json --id mine");
    run(&mut cli(dir.path(), &send)).await.ok();
    assert_eq!(app.seen.ids(), ["mine"]);
    assert_eq!(app.seen.all()[0].raw_body(), BODY);

    let (_socket, nobody) = refusing_port();
    for (arguments, cause) in [
        (format!("http://{addr}/ --file none"), "cannot read none"),
        ("nonsense".into(), "bad URL"),
        (format!("http://{nobody}/"), "refused"),
        (format!("http://{addr}/none"), "404"),
    ] {
        let send = format!("send --event push {arguments}");
        run(&mut cli(dir.path(), &send)).await.fails_with(cause);
    }
}

#[tokio::test]
async fn send_takes_only_how_to_sign_from_the_environment_of_a_server() {
    let dir = scratch();
    let command = |arguments: &str| {
        let mut command = cli(dir.path(), arguments);
        command.env_remove("WEBHOOK_SECRET").envs([
            ("WEBHOOK_PROVIDER", "github,stripe"),
            ("WEBHOOK_SECRET_GITHUB", SECRET),
            ("WEBHOOK_SECRET_STRIPE", "whsec_c2VjcmV0"),
            ("WEBHOOK_ID", "always-the-same"),
            ("WEBHOOK_FILE", "none"),
            ("WEBHOOK_EVENT", "push"),
        ]);
        command
    };
    let server = Process::listening(&mut command("serve --dedupe memory")).await;
    let url = format!("http://{}/webhook", server.addr);

    for _ in 0..2 {
        let sent = run(&mut command(&format!("send {url} --event push"))).await;
        assert!(sent.stderr.contains("using \"github\""), "{sent:?}");
        assert_eq!(sent.ok(), "200 processed: handled\n");
    }
    let stripe = format!("send {url}/stripe --event invoice.paid --provider stripe");
    let sent = run(&mut command(&stripe)).await;
    assert_eq!(sent.stderr, "");
    assert_eq!(sent.ok(), "200 processed: handled\n");
    assert_eq!(run(&mut command(&format!("send {url}"))).await.code, 2);
}

#[tokio::test]
async fn a_store_on_the_command_line_overrules_the_variable_of_the_other_kind() {
    let dir = scratch();
    let inbox = ("WEBHOOK_INBOX", "sqlite:other.db");
    let dedupe = ("WEBHOOK_DEDUPE", "memory");
    let key_file = ("WEBHOOK_ENCRYPTION_KEY_FILE", "none");
    for (arguments, variables, status) in [
        ("serve --dedupe memory", vec![inbox, key_file], 200),
        ("serve", vec![dedupe, key_file], 200),
        ("serve --inbox=sqlite:own.db", vec![dedupe], 202),
    ] {
        let server = Process::listening(cli(dir.path(), arguments).envs(variables)).await;
        let answer = Http::new().deliver(server.addr, &push(1)).await;
        assert_eq!(answer.status, status, "{arguments}");
    }

    let ambiguous = run(cli(dir.path(), "serve").envs([inbox, dedupe])).await;
    assert_eq!(ambiguous.code, 2);
    for (variable, _) in [inbox, dedupe] {
        assert!(ambiguous.stderr.contains(variable), "{ambiguous:?}");
    }
}

const COMPACT: &str = r#"{"z":"a b \" c's é","a":[1.0,2],"e":{}}"#;
const INDENTED: &str = r#"{
  "z": "a b \" c's é",
  "a": [
    1.0,
    2
  ],
  "e": {}
}"#;

fn signature_of(delivery: TestDelivery, secret: &str) -> String {
    let request = delivery.signed(&Secrets::new(secret).unwrap());
    let header = &request.headers()["x-hub-signature-256"];
    header.to_str().unwrap().to_owned()
}

fn sign(body: &str, secret: &str) -> String {
    signature_of(TestDelivery::new("push", body.to_owned()), secret)
}

async fn verify(body: impl AsRef<[u8]>, arguments: &str) -> Finished {
    let dir = scratch();
    std::fs::write(dir.path().join("body"), body).unwrap();
    run(&mut cli(
        dir.path(),
        &format!("verify --file body --signature {arguments}"),
    ))
    .await
}

#[tokio::test]
async fn verify_names_the_likely_cause_of_a_mismatch() {
    let right = sign(COMPACT, SECRET);
    let valid = verify(COMPACT, &right).await;
    assert_eq!(valid.ok(), "valid: signed with the secret WEBHOOK_SECRET\n");

    let form = TestDelivery::new("push", COMPACT).form();
    for (signature, cause) in [
        (
            sign(COMPACT, &format!("{SECRET}\n")),
            "secret has a trailing newline",
        ),
        (format!("sha1={}", "a".repeat(40)), "SHA-1"),
        (right["sha256=".len()..].to_owned(), "prefix"),
        (right[..60].to_owned(), "malformed"),
        (signature_of(form, SECRET), "decoded JSON"),
        (sign(INDENTED, SECRET), "JSON was reformatted"),
        (sign(COMPACT, "another"), "the secret is wrong"),
    ] {
        verify(COMPACT, &signature).await.fails_with(cause);
    }

    verify("", &right).await.fails_with("the file is empty");

    let dir = scratch();
    let mut without_file = cli(dir.path(), "verify --signature x --file none");
    run(&mut without_file).await.fails_with("cannot read none");
}

#[tokio::test]
async fn verify_asks_for_a_signed_timestamp_and_ignores_its_age() {
    let slack = Provider::slack().clock(|| std::time::UNIX_EPOCH + HOUR);
    let request = TestDelivery::new("push", COMPACT)
        .provider(slack)
        .signed(&secrets());
    let signature = request.headers()["x-slack-signature"].to_str().unwrap();
    let arguments = format!("{signature} --provider slack");
    verify(COMPACT, &arguments)
        .await
        .fails_with("pass --timestamp");
    verify(COMPACT, &format!("{arguments} --timestamp 3600"))
        .await
        .ok();
}

#[tokio::test]
async fn verify_names_each_change_that_windows_made_to_a_file() {
    const MARK: &str = "byte order mark";
    const NEWLINE: &str = "body has a trailing newline";
    const CRLF: &str = "changed to CRLF";
    const REFORMATTED: &str = "JSON was reformatted";
    let crlf = INDENTED.replace('\n', "\r\n");
    let escaped = crlf.replace('\'', r"\u0027").replace('é', r"\u00e9");

    for (signed, saved, causes) in [
        (COMPACT, format!("{COMPACT}\r\n"), &[NEWLINE][..]),
        (COMPACT, format!("{INDENTED}\n"), &[REFORMATTED]),
        (COMPACT, format!("\u{feff}{COMPACT}\r\n"), &[MARK, NEWLINE]),
        (COMPACT, format!("\u{feff}{crlf}\r\n"), &[MARK, REFORMATTED]),
        (COMPACT, format!("\u{feff}{escaped}"), &[MARK, REFORMATTED]),
        (INDENTED, format!("\u{feff}{crlf}"), &[MARK, CRLF]),
        (
            "{\n\"a\": 1}",
            "\u{feff}{\r\n\"a\": 1}\r\n".to_owned(),
            &[MARK, CRLF, NEWLINE],
        ),
    ] {
        let message = verify(&saved, &sign(signed, SECRET))
            .await
            .fails_with("mismatch")
            .stderr;
        for cause in [MARK, NEWLINE, CRLF, REFORMATTED, "secret"] {
            assert_eq!(
                message.contains(cause),
                causes.contains(&cause),
                "{saved:?}: {message}"
            );
        }
    }

    let with_newline = sign(COMPACT, &format!("{SECRET}\r\n"));
    let both = verify(format!("\u{feff}{COMPACT}"), &with_newline).await;
    both.fails_with(MARK)
        .fails_with("secret has a trailing newline");
}

#[tokio::test]
async fn verify_says_when_a_file_is_not_utf8() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let ansi = COMPACT.chars().map(|character| character as u8).collect();
    let files: [Vec<u8>; 3] = [utf16(&format!("\u{feff}{COMPACT}")), utf16("{}"), ansi];
    for file in files {
        let failed = verify(file, &sign(COMPACT, SECRET))
            .await
            .fails_with("not UTF-8");
        assert!(!failed.stderr.contains("secret"), "{failed:?}");
    }
}

#[tokio::test]
async fn verify_reads_a_secret_file_as_the_receiver_does() {
    let dir = scratch();
    std::fs::write(dir.path().join("body"), COMPACT).unwrap();
    let verify = async |file: String, key: &str| {
        std::fs::write(dir.path().join("hook"), file).unwrap();
        let signature = sign(COMPACT, key);
        let arguments = format!("verify --file body --secret-file hook --signature {signature}");
        run(&mut cli(dir.path(), &arguments)).await
    };
    let commented = format!("\u{feff}# current\r\n{SECRET}\r\n");
    let valid = verify(commented.clone(), SECRET).await;
    assert_eq!(valid.ok(), "valid: signed with the secret hook\n");

    let with_newline = format!("{SECRET}\n");
    for (file, key, cause) in [
        (commented, "# current", "a comment or separator"),
        (
            format!("\u{feff}{SECRET}"),
            &with_newline,
            "trailing newline",
        ),
        (
            format!("literal:{SECRET}"),
            &with_newline,
            "trailing newline",
        ),
        (format!("\u{feff}\"{SECRET}\"\r\n"), SECRET, "quotes"),
        (format!("other, {SECRET}"), SECRET, "commas do not separate"),
    ] {
        verify(file, key).await.fails_with(cause);
    }
}
