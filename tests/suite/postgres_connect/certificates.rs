//! Makes certificates with openssl.

use super::*;

/// The extensions of a certificate for `localhost` that follows the web's rules.
pub const LOCALHOST: &[&str] = &["subjectAltName=DNS:localhost", "basicConstraints=CA:FALSE"];
pub const AUTHORITY: &[&str] = &["basicConstraints=critical,CA:TRUE"];
/// A certificate of version 3 that does not say whether it is an authority.
pub const UNMARKED: &[&str] = &["subjectAltName=DNS:localhost"];
/// A certificate without extensions has version 1.
pub const VERSION_1: &[&str] = &[];

/// A certificate and its key, in files that are removed when this value is dropped.
pub struct Certificate {
    pub file: String,
    pub key: String,
    _dir: tempfile::TempDir,
}

impl Certificate {
    pub async fn authority() -> Self {
        Self::self_signed("authority", AUTHORITY).await
    }

    pub async fn self_signed(name: &str, extensions: &[&str]) -> Self {
        Self::make(openssl_request(name, extensions).await).await
    }

    /// Like [`self_signed`](Self::self_signed), but it has expired a week ago.
    pub async fn expired(name: &str, extensions: &[&str]) -> Self {
        let mut command = openssl_request(name, extensions).await;
        command.env("LD_PRELOAD", server("TEST_FAKETIME_LIBRARY"));
        command.env("FAKETIME", "-9d");
        Self::make(command).await
    }

    pub async fn issue(&self, name: &str, extensions: &[&str]) -> Self {
        let mut command = openssl_request(name, extensions).await;
        command.args(["-CA", &self.file, "-CAkey", &self.key]);
        Self::make(command).await
    }

    /// Appends the certificates of `issuer`, so that a server presents them too.
    pub fn chained_to(self, issuer: &Self) -> Self {
        let chain = [&self.file, &issuer.file].map(|file| fs::read(file).unwrap());
        fs::write(&self.file, chain.concat()).unwrap();
        self
    }

    /// Restarts the server with this certificate.
    pub async fn serve_on(&self, postgres: &Postgres) {
        set_file(postgres, "ssl_cert_file", &self.file).await;
        set_file(postgres, "ssl_key_file", &self.key).await;
        set(postgres, "ssl", "on").await;
        postgres.restart().await;
    }

    /// Returns the parameters that check a server against this certificate.
    pub fn as_root(&self, sslmode: &str) -> String {
        format!("sslmode={sslmode}&sslrootcert={}", self.file)
    }

    async fn make(mut command: Command) -> Self {
        let dir = scratch();
        let file = format!("{}/certificate.pem", dir.path().display());
        let key = format!("{}/key.pem", dir.path().display());
        command.args(["-out", &file, "-keyout", &key]);
        run(&mut command).await.ok();
        Self {
            file,
            key,
            _dir: dir,
        }
    }
}

async fn openssl_request(name: &str, extensions: &[&str]) -> Command {
    let mut command = Command::new("openssl");
    command
        .args(["req", "-x509", "-config", "/dev/null", "-days", "2"])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
        .args(["-nodes", "-subj", &format!("/CN={name}")]);
    for extension in extensions {
        command.args(["-addext", extension]);
    }
    // Newer releases of openssl make version 1 only on request.
    if extensions.is_empty() {
        let help = run(Command::new("openssl").args(["req", "-help"])).await;
        if (help.stdout + &help.stderr).contains("-x509v1") {
            command.arg("-x509v1");
        }
    }
    command
}
