//! The program and the examples as real processes.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::*;

/// The program, with the test secret and nothing else from this environment. Arguments are split at spaces.
#[cfg(feature = "cli")]
pub fn cli(dir: &Path, arguments: &str) -> Command {
    let mut command = isolated(env!("CARGO_BIN_EXE_tower-webhook").as_ref(), dir);
    command.args(arguments.split_whitespace());
    command
}

/// `cargo test` builds the examples beside the test binaries.
pub fn example(dir: &Path, name: &str) -> Command {
    isolated(
        &std::env::current_exe()
            .unwrap()
            .parent()
            .unwrap()
            .with_file_name("examples")
            .join(name),
        dir,
    )
}

pub fn isolated(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(dir)
        .env_clear()
        .env("WEBHOOK_SECRET", SECRET)
        .env("WEBHOOK_ADDR", "127.0.0.1:0");
    command
}

pub fn signal(pid: u32, name: &str) {
    let kill = format!("kill -{name} {pid}");
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub async fn run(command: &mut Command) -> Finished {
    let child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let output = tokio::task::spawn_blocking(|| child.wait_with_output())
        .await
        .unwrap()
        .unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// It exited with 1 and one line that names this cause.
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

/// Killed when dropped.
pub struct Process {
    child: Child,
    output: [Arc<Mutex<String>>; 2],
    readers: Vec<std::thread::JoinHandle<()>>,
    pub addr: SocketAddr,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let pipes: [Box<dyn Read + Send>; 2] = [
            Box::new(child.stdout.take().unwrap()),
            Box::new(child.stderr.take().unwrap()),
        ];
        let output: [Arc<Mutex<String>>; 2] = Default::default();
        let read = |(pipe, text): (_, Arc<Mutex<String>>)| {
            std::thread::spawn(move || {
                BufReader::new(pipe)
                    .lines()
                    .map_while(Result::ok)
                    .for_each(|line| *text.lock().unwrap() += &(line + "\n"))
            })
        };
        Self {
            readers: pipes.into_iter().zip(output.clone()).map(read).collect(),
            child,
            output,
            addr: ([127, 0, 0, 1], 0).into(),
        }
    }

    /// Starts a receiver and waits until it listens.
    pub async fn listening(command: &mut Command) -> Self {
        let mut process = Self::spawn(command);
        process.addr = process.address_of("/webhook").await;
        process
    }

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

    pub async fn says(&mut self, text: &str) {
        eventually(async || {
            assert!(self.is_running(), "it exited: {}", self.stderr());
            self.stderr().contains(text)
        })
        .await;
    }

    pub fn stdout(&self) -> String {
        self.output[0].lock().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        self.output[1].lock().unwrap().clone()
    }

    /// The ids of the deliveries that `serve` has printed.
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

    /// Asks it to stop, and waits for a clean exit and all its output.
    pub async fn terminate(&mut self) {
        self.signal("TERM");
        eventually(async || !self.is_running()).await;
        self.kill();
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(0),
            "{}",
            self.stderr()
        );
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        self.readers
            .drain(..)
            .for_each(|reader| reader.join().unwrap());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
