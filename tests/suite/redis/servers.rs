//! Redis servers that belong to one test.

use std::process::Command;

use crate::support::*;

/// The rights that hosting services commonly give an application.
pub const RESTRICTED_USER: &str = "--user app on >secret ~webhook:* +@all -@dangerous";

/// A server with a folder of its own. It is killed when dropped.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    pub dir: tempfile::TempDir,
}

impl Redis {
    pub async fn start(options: &str) -> Self {
        let port = free_port();
        let dir = scratch();
        let process = spawn(port, &dir, options);
        let redis = Self { port, process, dir };
        eventually(async || redis.process.stdout().contains("Ready to accept")).await;
        redis
    }

    /// Starts a replica of this server, and waits until it has caught up.
    pub async fn start_replica(&self) -> Self {
        let replica = Self::start(&format!("--replicaof 127.0.0.1 {}", self.port)).await;
        replica.reports("INFO", "master_link_status:up").await;
        replica
    }

    /// Starts the server again after it was killed, and does not wait for it.
    pub fn respawn(&mut self, options: &str) {
        self.process = spawn(self.port, &self.dir, options);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn store(&self) -> RedisStore {
        RedisStore::connect(&self.url()).await.unwrap()
    }

    /// Returns what redis-cli prints for a command, which is split at spaces.
    pub async fn ask(&self, command: &str) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args(["-p", &self.port.to_string()]);
        run(cli.args(command.split(' '))).await.stdout
    }

    /// Runs a command whose reply must be `OK`.
    pub async fn tell(&self, command: &str) {
        assert_eq!(self.ask(command).await.trim(), "OK", "{command}");
    }

    /// Waits until the reply to a command contains `text`.
    #[track_caller]
    pub fn reports(&self, command: &str, text: &str) -> impl Future<Output = ()> {
        eventually(async move || self.ask(command).await.contains(text))
    }

    /// Waits until this replica has as many keys as its primary.
    pub async fn catches_up_with(&self, primary: &Self) {
        eventually(async || self.ask("DBSIZE").await == primary.ask("DBSIZE").await).await;
    }
}

pub fn free_port() -> u16 {
    let (_socket, addr) = refusing_port();
    addr.port()
}

fn spawn(port: u16, dir: &tempfile::TempDir, options: &str) -> Process {
    Process::spawn(
        Command::new("redis-server")
            .current_dir(dir)
            .args(["--bind", "127.0.0.1"])
            .args(["--port", &port.to_string()])
            .args(["--save", ""])
            .args(["--repl-diskless-sync-delay", "0"])
            .args(options.split_whitespace()),
    )
}
