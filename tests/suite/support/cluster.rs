//! PostgreSQL servers that belong to one test, which may stop, freeze and promote them.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

/// A running PostgreSQL server. It is stopped and deleted when this value is dropped.
///
/// Its commits are not durable unless a transaction asks for that, as the store must.
pub struct Postgres {
    port: ReservedPort,
    data: PathBuf,
    /// The processes that [`freeze`](Self::freeze) has stopped, the postmaster first.
    frozen: Vec<u32>,
}

impl Postgres {
    pub async fn new() -> Self {
        Self::in_dir(&servers_dir()).await
    }

    /// Starts a server that keeps its data under `dir`.
    pub async fn in_dir(dir: &Path) -> Self {
        let postgres = Self::without_data(dir);
        let mut copy = unprivileged("cp");
        copy.arg("-a").arg(servers_dir().join("template"));
        run(copy.arg(&postgres.data)).await.ok();
        postgres.start().await;
        postgres
            .execute("CREATE ROLE app LOGIN; ALTER DATABASE postgres OWNER TO app")
            .await;
        postgres
    }

    /// Starts a streaming standby, and makes this server's durable commits wait for it.
    pub async fn add_standby(&self) -> Self {
        let mut standby = Self::without_data(&servers_dir());
        standby.follow(self).await;
        standby
    }

    /// Discards this server's data, and makes it the synchronous standby of `primary`.
    pub async fn follow(&mut self, primary: &Self) {
        const SYNCHRONOUS: &str =
            "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
        const DURABLE_COMMIT: &str =
            "SET synchronous_commit = on; SELECT pg_logical_emit_message(true, 'test', '')";

        self.destroy();
        let mut backup = unprivileged("pg_basebackup");
        backup
            .args(["--dbname", &primary.admin_url()])
            .args(["--checkpoint=fast", "--no-sync", "--no-manifest"])
            .args(["--write-recovery-conf", "--pgdata"])
            .arg(&self.data);
        run(&mut backup).await.ok();
        self.start().await;

        // The backup lacks this setting, so the standby will wait for nobody once it is promoted.
        primary
            .execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            .await;
        primary.execute("SELECT pg_reload_conf()").await;
        eventually(async || primary.number(SYNCHRONOUS).await == 1).await;
        // Commits wait only once the checkpointer has read the setting. After one has waited, the
        // standby also has all that did not.
        primary.execute("CHECKPOINT").await;
        primary.execute(DURABLE_COMMIT).await;
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn admin_url(&self) -> String {
        format!("postgres://test@{}/postgres", self.addr())
    }

    pub async fn execute(&self, statements: &str) {
        let client = connect(&self.admin_url()).await;
        client.batch_execute(statements).await.unwrap();
    }

    /// Runs a query that selects one `bigint`.
    pub async fn number(&self, query: &str) -> i64 {
        let client = connect(&self.admin_url()).await;
        client.query_typed_one(query, &[]).await.unwrap().get(0)
    }

    pub async fn start(&self) {
        let started = run(&mut self.pg_ctl("start")).await;
        let log = fs::read_to_string(self.log());
        assert_eq!(started.code, 0, "{started:?}\n{log:?}");
    }

    /// Waits until the server accepts connections, and starts it if it has shut itself down.
    pub async fn revive(&self) {
        eventually(async || {
            let url = self.admin_url();
            let connected = tokio_postgres::connect(&url, tokio_postgres::NoTls).await;
            if connected.is_err() {
                // This fails if the server is running and has yet to recover.
                run(&mut self.pg_ctl("start")).await;
            }
            connected.is_ok()
        })
        .await;
    }

    /// Stops the server without a checkpoint, so that it loses what it has not written.
    pub async fn crash(&self) {
        run(&mut self.pg_ctl("stop --mode=immediate")).await.ok();
    }

    pub async fn restart(&self) {
        run(&mut self.pg_ctl("restart --mode=fast")).await.ok();
    }

    pub async fn promote(&self) {
        run(&mut self.pg_ctl("promote")).await.ok();
    }

    /// Stops all of the server's processes. The kernel still accepts connections for them.
    pub async fn freeze(&mut self) {
        let pid_file = fs::read_to_string(self.data.join("postmaster.pid")).unwrap();
        let postmaster = pid_file.lines().next().unwrap();
        self.freeze_process(postmaster);
        let children = run(Command::new("pgrep").args(["--parent", postmaster])).await;
        for child in children.ok().lines() {
            self.freeze_process(child);
        }
    }

    /// Locks all of the store's tables, as a migration or `VACUUM FULL` would, until the returned
    /// client is dropped.
    pub async fn lock_tables(&self) -> tokio_postgres::Client {
        const TABLES: &str = "
            SELECT string_agg(format('%I.%I', schemaname, tablename), ', ')
            FROM pg_tables WHERE schemaname = 'tower_webhook'";

        let client = connect(&self.admin_url()).await;
        let tables: String = client.query_one(TABLES, &[]).await.unwrap().get(0);
        // The store takes its locks in another order. Giving way at once avoids a deadlock.
        let lock = format!("ROLLBACK; BEGIN; SET LOCAL lock_timeout = 50; LOCK {tables}");
        eventually(async || client.batch_execute(&lock).await.is_ok()).await;
        client
    }

    fn without_data(dir: &Path) -> Self {
        Self {
            port: ReservedPort::new(),
            data: dir.join(unique_name()),
            frozen: Vec::new(),
        }
    }

    fn freeze_process(&mut self, pid: &str) {
        let pid = pid.parse().unwrap();
        signal(pid, "STOP");
        self.frozen.push(pid);
    }

    fn pg_ctl(&self, arguments: &str) -> Command {
        let mut command = unprivileged("pg_ctl");
        command.args(arguments.split_whitespace());
        command.arg("--pgdata").arg(&self.data);
        command.arg("--log").arg(self.log());
        command.arg(format!("--options=-p {}", self.addr().port()));
        command
    }

    fn log(&self) -> PathBuf {
        servers_dir().join(format!("postgres-{}.log", self.addr().port()))
    }

    fn destroy(&mut self) {
        while let Some(pid) = self.frozen.pop() {
            signal(pid, "CONT");
        }
        // The server may be stopped already, and may never have had data.
        let _ = self.pg_ctl("stop --mode=immediate").output();
        let _ = fs::remove_dir_all(&self.data);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// Returns the URL for an application, whose role owns the database and is no superuser.
///
/// The server lists its connections under `name`. Of several hosts, it uses the primary.
pub fn application_url(name: &str, hosts: &[SocketAddr]) -> String {
    let hosts: Vec<_> = hosts.iter().map(SocketAddr::to_string).collect();
    let mut url = format!("postgres://app@{}/postgres", hosts.join(","));
    url += &format!("?sslmode=disable&application_name={name}");
    if hosts.len() > 1 {
        url += "&target_session_attrs=read-write";
    }
    url
}

/// Returns a command that does not run as root, which PostgreSQL refuses.
fn unprivileged(program: &str) -> Command {
    let prefix = server("TEST_UNPRIVILEGED");
    let mut words = prefix.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(program);
    command
}
