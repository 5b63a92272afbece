//! The `PG*` variables and the files in the home directory, tried on child processes.

use std::os::unix::fs::PermissionsExt;

use super::certificates::{Certificate, LOCALHOST};
use super::*;

/// A user with a home directory and variables, who runs both psql and the program.
struct User {
    home: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl User {
    /// Returns a user whose variables lead to this server, on which the inbox `test` is created.
    async fn of(postgres: &Postgres) -> Self {
        let inbox = Inbox::new("test", connects(&url(postgres, "127.0.0.1", "")).await);
        inbox.accept(&push(1).delivery()).await.unwrap();
        Self {
            home: scratch(),
            variables: vec![
                ("PGHOST", "localhost".to_owned()),
                ("PGPORT", postgres.addr().port().to_string()),
                ("PGUSER", "app".to_owned()),
                ("PGDATABASE", "postgres".to_owned()),
            ],
        }
    }

    fn export(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.to_owned()));
    }

    /// Writes a private file in the home directory.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    }

    async fn connects(&self, url: &str) {
        self.run(psql(self.home.path(), url)).await.ok();
        self.run_program(url).await.ok();
    }

    async fn is_refused(&self, url: &str, cause: &str) {
        assert_ne!(self.run(psql(self.home.path(), url)).await.code, 0);
        self.run_program(url).await.fails_with(cause);
    }

    async fn run_program(&self, url: &str) -> Finished {
        let arguments = format!("inbox stats --name test --inbox {url}");
        self.run(cli(self.home.path(), &arguments)).await
    }

    async fn run(&self, mut command: Command) -> Finished {
        command.env("HOME", self.home.path());
        run(command.envs(self.variables.clone())).await
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_password_comes_from_the_first_place_that_has_one() {
    let postgres = Postgres::new().await;
    let mut user = User::of(&postgres).await;
    postgres.execute("ALTER ROLE app PASSWORD 'right'").await;
    admit(&postgres, "host all app 127.0.0.1/32 scram-sha-256").await;
    postgres.restart().await;
    user.is_refused("postgres://", "password missing").await;

    user.write(".pgpass", "*:1:*:*:wrong\nlocalhost:*:postgres:app:right\n");
    user.connects("postgres://").await;

    user.export("PGPASSWORD", "wrong");
    user.is_refused("postgres://", "authentication failed")
        .await;

    user.write(".pg_service.conf", "[bot]\npassword=right\n");
    user.export("PGSERVICE", "bot");
    user.connects("postgres://").await;

    user.is_refused("postgres://app:wrong@", "authentication failed")
        .await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn tls_follows_the_variables_and_the_default_files() {
    let postgres = Postgres::new().await;
    let mut user = User::of(&postgres).await;
    let authority = Certificate::authority().await;
    let impostor = Certificate::authority().await;
    let client = authority.issue("app", &["basicConstraints=CA:FALSE"]).await;
    admit(&postgres, "hostssl all app 127.0.0.1/32 cert").await;
    set_file(&postgres, "ssl_ca_file", &authority.file).await;
    let certificate = authority.issue("localhost", LOCALHOST).await;
    certificate.serve_on(&postgres).await;

    user.export("PGSSLMODE", "verify-full");
    user.write(
        ".postgresql/postgresql.crt",
        fs::read(&client.file).unwrap(),
    );
    user.write(".postgresql/postgresql.key", fs::read(&client.key).unwrap());
    user.is_refused("postgres://", "`sslrootcert=FILE`").await;

    user.write(".postgresql/root.crt", fs::read(&authority.file).unwrap());
    user.connects("postgres://").await;
    user.is_refused("postgres://127.0.0.1", "not valid for name")
        .await;
    user.connects("postgres://127.0.0.1?sslmode=verify-ca")
        .await;

    user.export("PGSSLROOTCERT", &impostor.file);
    user.is_refused("postgres://", "certificate").await;

    // Anybody can get a certificate from the system's authorities, so the name always counts.
    user.export("PGSSLROOTCERT", "system");
    user.export("SSL_CERT_FILE", &authority.file);
    user.run_program("postgres://").await.ok();
    let unnamed = user.run_program("postgres://127.0.0.1?sslmode=verify-ca");
    unnamed.await.fails_with("not valid for name");

    user.export("PGSSLROOTCERT", &authority.file);
    user.write(".postgresql/root.crl", "");
    user.run_program("postgres://").await.fails_with("`sslcrl`");
}
