//! Which certificates may issue others.

use super::certificates::{AUTHORITY, Certificate, LOCALHOST, UNMARKED, VERSION_1};
use super::*;

const CA: &str = "basicConstraints=critical,CA:TRUE";
const CANNOT_SIGN: &[&str] = &[CA, "keyUsage=digitalSignature"];

/// Serves a certificate whose root and intermediates have these extensions, and returns a URL
/// that trusts the root.
async fn serve_chain(postgres: &Postgres, root: &[&str], intermediates: &[&[&str]]) -> String {
    let root = Certificate::self_signed("root", root).await;
    let trusted = data_dir(postgres).await.join("trusted.pem");
    fs::copy(&root.file, &trusted).unwrap();

    let mut issuer = root;
    for (level, extensions) in intermediates.iter().enumerate() {
        let name = format!("level {level}");
        issuer = issuer.issue(&name, extensions).await.chained_to(&issuer);
    }
    let certificate = issuer.issue("server", LOCALHOST).await.chained_to(&issuer);
    certificate.serve_on(postgres).await;
    let query = format!("sslmode=verify-full&sslrootcert={}", trusted.display());
    url(postgres, "localhost", &query)
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_authority_must_be_allowed_to_issue_for_servers() {
    let postgres = Postgres::new().await;
    for root in [UNMARKED, CANNOT_SIGN, &[CA, "extendedKeyUsage=clientAuth"]] {
        both_refuse(&serve_chain(&postgres, root, &[]).await, "certificate").await;
    }
    let url = serve_chain(&postgres, AUTHORITY, &[CANNOT_SIGN]).await;
    both_refuse(&url, "certificate").await;

    let allowed = &[CA, "keyUsage=keyCertSign", "extendedKeyUsage=serverAuth"];
    for root in [VERSION_1, allowed] {
        both_connect(&serve_chain(&postgres, root, &[]).await).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_chain_may_be_only_as_long_as_its_root_allows() {
    let postgres = Postgres::new().await;
    for limit in [0, 1] {
        let constraints = format!("{CA},pathlen:{limit}");
        let longest = serve_chain(&postgres, &[&constraints], &vec![AUTHORITY; limit]).await;
        both_connect(&longest).await;
        let too_long = serve_chain(&postgres, &[&constraints], &vec![AUTHORITY; limit + 1]).await;
        both_refuse(&too_long, "certificate").await;
    }
}
