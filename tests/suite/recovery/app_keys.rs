//! A GitHub App's private key, in the forms in which people store it.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use tower_webhook::recovery::{Credential, GitHubApi, HookId, Recovery};

use crate::support::*;

/// Runs openssl in `dir`, and returns what it prints.
pub async fn openssl(dir: &Path, arguments: &str) -> String {
    let mut command = Command::new("openssl");
    command.current_dir(dir).args(arguments.split(' '));
    run(&mut command).await.ok()
}

/// Writes a key to `app.pem` in the format that GitHub hands out, and returns it.
pub async fn new_key(dir: &Path) -> String {
    openssl(dir, "genrsa -traditional -out app.pem 2048").await;
    fs::read_to_string(dir.join("app.pem")).unwrap()
}

/// Checks that the mock's last request has a current JWT signed with `app.pem`, and returns the
/// JWT's issuer.
pub async fn verified_issuer(dir: &Path, github: &GitHub) -> Value {
    let (target, headers) = github.log().requests.pop().unwrap();
    assert_eq!(target, "GET /api/v3/app/hook/deliveries");
    let authorization = headers["authorization"].to_str().unwrap();
    let jwt = authorization.strip_prefix("Bearer ").unwrap();

    let (message, signature) = jwt.rsplit_once('.').unwrap();
    let signature = URL_SAFE_NO_PAD.decode(signature).unwrap();
    fs::write(dir.join("message"), message).unwrap();
    fs::write(dir.join("signature"), signature).unwrap();
    let verify = "dgst -sha256 -prverify app.pem -signature signature message";
    assert_eq!(openssl(dir, verify).await, "Verified OK\n");

    let (_header, claims) = message.split_once('.').unwrap();
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    let now = jiff::Timestamp::now().as_second();
    assert!(claims["iat"].as_i64().unwrap() <= now - 60, "{claims}");
    let expiry = claims["exp"].as_i64().unwrap();
    assert!((now..now + 600).contains(&expiry), "{claims}");
    claims["iss"].clone()
}

#[tokio::test]
async fn a_key_signs_however_it_was_stored() {
    let dir = scratch();
    let dir = dir.path();
    let github = GitHub::default();
    let url = github.start().await;

    let pem = new_key(dir).await;
    let pkcs8 = openssl(dir, "pkey -in app.pem").await;
    let public = openssl(dir, "pkey -in app.pem -pubout").await;
    let escaped = pem.replace('\n', "\\n");
    let from_windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let body: String = pem.lines().filter(|line| !line.contains('-')).collect();

    for (form, key) in [
        ("as downloaded", pem.clone()),
        ("PKCS #8", pkcs8),
        ("after its public key", format!("{public}{pem}")),
        ("escaped", escaped.clone()),
        ("escaped twice", pem.replace('\n', "\\\\n")),
        ("escaped CRLF", pem.replace('\n', "\\r\\n")),
        ("escaped slashes", escaped.replace('/', "\\/")),
        ("double quotes", format!("\"{escaped}\"\n")),
        ("single quotes", format!("'{pem}'")),
        ("spaces", pem.replace('\n', " ")),
        ("no line breaks", pem.replace('\n', "")),
        ("indented", pem.replace('\n', "\n    ")),
        ("byte order mark and CRLF", from_windows.clone()),
        ("base64", STANDARD.encode(&pem)),
        ("base64 in lines", openssl(dir, "base64 -in app.pem").await),
        ("quoted base64", format!("'{}'", STANDARD.encode(&escaped))),
        ("base64 from Windows", STANDARD.encode(from_windows)),
        ("no markers", body),
    ] {
        let credential =
            Credential::app("12345", key).unwrap_or_else(|error| panic!("{form}: {error}"));
        let api = GitHubApi::new(&url, credential).unwrap();
        Recovery::new(api, HookId::app()).sweep().await.unwrap();
        assert_eq!(verified_issuer(dir, &github).await, 12345, "{form}");
    }
}

#[tokio::test]
async fn a_key_that_cannot_work_is_refused_with_the_cause() {
    let dir = scratch();
    let dir = dir.path();
    let pem = new_key(dir).await;
    let mut lines: Vec<_> = pem.lines().collect();
    let first_line = lines[0];
    let secret_line = lines.remove(5);

    let mut cases = vec![
        (String::new(), "is empty"),
        ("\"\"\n".to_owned(), "is empty"),
        ("app.private-key.pem".to_owned(), "path of a file"),
        ("/run/secrets/appkey".to_owned(), "path of a file"),
        (r"C:\keys\new\app".to_owned(), "path of a file"),
        ("0123456789abcdef".repeat(2), "not a client secret"),
        ("SHA256:ab/cd+ef=".to_owned(), "fingerprint"),
        ("ssh-rsa AAAAB3/x me@host".to_owned(), "public key"),
        (pem.replace("RSA", "OPENSSH"), "SSH key"),
        (first_line.to_owned(), "cut off"),
        (pem.replace(secret_line, "***"), "damaged"),
        (lines.join("\n"), "damaged"),
    ];
    for (command, cause) in [
        ("pkey -in app.pem -pubout", "public key"),
        ("rsa -in app.pem -RSAPublicKey_out", "public key"),
        ("req -x509 -key app.pem -subj /CN=app", "certificate"),
        ("pkey -in app.pem -aes128 -passout pass:word", "encrypted"),
        (
            "rsa -in app.pem -traditional -aes128 -passout pass:word",
            "encrypted",
        ),
        ("ecparam -name prime256v1 -genkey", "not an RSA key"),
        ("genpkey -algorithm ed25519", "not an RSA key"),
        ("genrsa 1024", "2048 bits"),
    ] {
        let key = openssl(dir, command).await;
        cases.push((STANDARD.encode(&key), cause));
        cases.push((key, cause));
    }

    for (key, cause) in cases {
        let message = Credential::app("1", &key).unwrap_err().to_string();
        assert!(message.contains(cause), "{key}: {message}");
        assert!(!message.contains(secret_line));
    }

    let with_mark = format!("\u{feff}{pem}");
    let utf16: Vec<u8> = with_mark
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let message = Credential::app("1", utf16).unwrap_err().to_string();
    assert!(message.contains("not UTF-8"), "{message}");
}
