//! Runs the program and the examples as real processes.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use super::*;

/// Returns an [`isolated`] command for the program. `arguments` is split at whitespace.
#[cfg(feature = "cli")]
pub fn cli(dir: &Path, arguments: &str) -> Command {
    let mut command = isolated(env!("CARGO_BIN_EXE_tower-webhook").as_ref(), dir);
    command.args(arguments.split_whitespace());
    command
}

/// Returns an [`isolated`] command for an example.
pub fn example(dir: &Path, name: &str) -> Command {
    // `cargo test` puts this binary in `deps`, and the examples in a folder beside that.
    let this_binary = std::env::current_exe().unwrap();
    let examples = this_binary.parent().unwrap().with_file_name("examples");
    isolated(&examples.join(name), dir)
}

/// Returns a command that runs in `dir`, with only the test secret and a free loopback port in its
/// environment.
pub fn isolated(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(dir)
        .env_clear()
        .env("WEBHOOK_SECRET", SECRET)
        .env("WEBHOOK_ADDR", "127.0.0.1:0");
    command
}

/// Sends the signal with this name, such as `TERM`.
pub fn signal(pid: u32, name: &str) {
    let kill = format!("kill -{name} {pid}");
    let status = Command::new("sh").args(["-c", &kill]).status().unwrap();
    assert!(status.success(), "`{kill}` failed");
}

/// Returns an empty directory that is removed when dropped.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

/// The result of a command that has exited.
#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command until it exits.
pub async fn run(command: &mut Command) -> Finished {
    let child = spawn_piped(command);
    let output = tokio::task::spawn_blocking(|| child.wait_with_output())
        .await
        .unwrap()
        .unwrap();
    Finished {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Finished {
    /// Checks that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Checks that the command exited with code 1 and a one-line error that contains `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        assert!(
            self.code == 1 && self.stderr.lines().count() == 1 && self.stderr.contains(cause),
            "expected {cause:?}: {self:?}"
        );
        self
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A running process whose output is collected as it arrives. It is killed when dropped.
pub struct Process {
    child: Child,
    stdout: Arc<Mutex<String>>,
    stderr: Arc<Mutex<String>>,
    readers: Vec<JoinHandle<()>>,
    /// Where it receives webhooks, if it was started with [`Process::listening`].
    pub addr: SocketAddr,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = spawn_piped(command);
        let stdout = Arc::default();
        let stderr = Arc::default();
        let readers = vec![
            collect_lines(child.stdout.take().unwrap(), Arc::clone(&stdout)),
            collect_lines(child.stderr.take().unwrap(), Arc::clone(&stderr)),
        ];
        Self {
            child,
            stdout,
            stderr,
            readers,
            addr: ([127, 0, 0, 1], 0).into(),
        }
    }

    /// Starts a receiver and waits until it listens.
    pub async fn listening(command: &mut Command) -> Self {
        let mut process = Self::spawn(command);
        process.addr = process.address_of("/webhook").await;
        process
    }

    /// Waits until the process announces the address at which it serves `path`.
    pub async fn address_of(&mut self, path: &str) -> SocketAddr {
        self.says(&format!("{path}\n")).await;
        self.stderr()
            .lines()
            .find_map(|line| {
                line.strip_prefix("listening on http://")?
                    .strip_suffix(path)?
                    .parse()
                    .ok()
            })
            .unwrap()
    }

    /// Waits until `text` appears on standard error. Panics if the process exits first.
    pub async fn says(&mut self, text: &str) {
        eventually(async || {
            assert!(self.is_running(), "the process exited: {}", self.stderr());
            self.stderr().contains(text)
        })
        .await;
    }

    pub fn stdout(&self) -> String {
        self.stdout.lock().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Returns the ids of the deliveries that `serve` has printed.
    pub fn handled(&self) -> Vec<String> {
        json_lines(&self.stdout())
            .iter()
            .map(|line| line["id"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    /// Sends SIGTERM, waits for the rest of the output, and checks that the exit code is 0.
    pub async fn terminate(&mut self) {
        self.signal("TERM");
        eventually(async || !self.is_running()).await;
        self.join_readers();
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), Some(0), "{}", self.stderr());
    }

    pub fn kill(&mut self) {
        // The process may have exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.join_readers();
    }

    fn join_readers(&mut self) {
        for reader in self.readers.drain(..) {
            reader.join().unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn_piped(command: &mut Command) -> Child {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// Starts a thread that appends to `output` one whole line at a time, until the pipe closes.
fn collect_lines(pipe: impl Read + Send + 'static, output: Arc<Mutex<String>>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).lines().map_while(Result::ok) {
            let mut output = output.lock().unwrap();
            output.push_str(&line);
            output.push('\n');
        }
    })
}
