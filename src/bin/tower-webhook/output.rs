//! Standard output and standard error for commands that keep running.
//!
//! A write blocks for as long as nobody reads the pipe or a terminal is paused. So each stream is
//! written by a thread of its own, and nothing else ever waits for it without a timeout.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock, RwLock};
use std::time::Duration;

use tokio::sync::oneshot;

pub static STDOUT: LazyLock<Output> = LazyLock::new(|| Output::start(io::stdout()));
pub static STDERR: LazyLock<Output> = LazyLock::new(|| Output::start(io::stderr()));

/// A few megabytes of log lines.
const QUEUE_LENGTH: usize = 8192;

/// Leaves time to answer within the ten seconds that GitHub waits.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Both streams may share one pipe. The writer threads hold a read lock while they write, so
/// holding the write lock guarantees that neither is filling the pipe.
static WRITING: RwLock<()> = RwLock::new(());

/// Writes a line to standard output. Returns an error if the reader does not take it in time.
pub async fn print_confirmed(line: Vec<u8>) -> io::Result<()> {
    // Going through the thread would add half to the CPU time of a typical inline request.
    #[cfg(unix)]
    if let Ok(_alone) = WRITING.try_write()
        && stdout_has_room_for(&line)
    {
        return io::stdout().write_all(&line);
    }
    STDOUT.write_confirmed(line).await
}

#[derive(Debug)]
pub struct Output {
    queue: SyncSender<Message>,
    dropped: Arc<AtomicU64>,
}

struct Message {
    bytes: Vec<u8>,
    written: Option<oneshot::Sender<io::Result<()>>>,
}

impl Output {
    fn start(stream: impl Write + Send + 'static) -> Self {
        let (queue, messages) = sync_channel(QUEUE_LENGTH);
        let dropped = Arc::new(AtomicU64::new(0));
        let to_report = dropped.clone();
        std::thread::spawn(move || write_messages(stream, &messages, &to_report));
        Self { queue, dropped }
    }

    /// Queues a line of a log. If the queue is full, the line is dropped and counted.
    pub fn write_or_drop(&self, line: impl Into<Vec<u8>>) {
        let message = Message {
            bytes: line.into(),
            written: None,
        };
        if self.queue.try_send(message).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    async fn write_confirmed(&self, line: impl Into<Vec<u8>>) -> io::Result<()> {
        let not_read = || io::Error::new(io::ErrorKind::TimedOut, "nobody is reading the output");
        let (written, confirmation) = oneshot::channel();
        let message = Message {
            bytes: line.into(),
            written: Some(written),
        };
        self.queue.try_send(message).map_err(|_| not_read())?;
        match tokio::time::timeout(WRITE_TIMEOUT, confirmation).await {
            Ok(Ok(result)) => result,
            _ => Err(not_read()),
        }
    }

    /// Gives the queued lines a moment to be written before the program exits.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.write_confirmed("")).await;
    }
}

/// For `tracing`, which writes each event in one call.
impl Write for &Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.write_or_drop(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whatever queues up during one write shares the next.
fn write_messages(mut stream: impl Write, messages: &Receiver<Message>, dropped: &AtomicU64) {
    while let Ok(first) = messages.recv() {
        let mut bytes = Vec::new();
        let mut waiting = Vec::new();
        for message in std::iter::once(first).chain(messages.try_iter().take(QUEUE_LENGTH)) {
            // Skip a line whose caller has timed out. It is printed when its delivery is retried.
            if message
                .written
                .as_ref()
                .is_some_and(oneshot::Sender::is_closed)
            {
                continue;
            }
            bytes.extend(message.bytes);
            waiting.extend(message.written);
        }
        let count = dropped.swap(0, Ordering::Relaxed);
        if count > 0 {
            bytes
                .extend(format!("dropped {count} lines that were not read in time\n").into_bytes());
        }

        let writing = WRITING.read();
        let result = stream.write_all(&bytes).map_err(|error| error.kind());
        drop(writing);
        for written in waiting {
            let _ = written.send(result.map_err(io::Error::from));
        }
    }
}

#[cfg(unix)]
fn stdout_has_room_for(line: &[u8]) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    /// A pipe that polls as writable takes at least this much, on any POSIX system.
    const PIPE_BUF: usize = 512;
    static DESTINATION: LazyLock<Destination> = LazyLock::new(Destination::of_stdout);

    match *DESTINATION {
        Destination::File => true,
        Destination::Terminal => false,
        Destination::Pipe => {
            let stdout = io::stdout();
            let mut streams = [PollFd::new(&stdout, PollFlags::OUT)];
            line.len() <= PIPE_BUF && poll(&mut streams, Some(&Timespec::default())) == Ok(1)
        }
    }
}

#[cfg(unix)]
#[derive(Clone, Copy)]
enum Destination {
    /// A file or `/dev/null`, which has no reader to wait for.
    File,
    /// It may block even when it polls as writable.
    Terminal,
    /// A pipe or a socket.
    Pipe,
}

#[cfg(unix)]
impl Destination {
    fn of_stdout() -> Self {
        use rustix::fs::{FileType, fstat};

        if io::IsTerminal::is_terminal(&io::stdout()) {
            return Self::Terminal;
        }
        match fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Ok(FileType::RegularFile | FileType::CharacterDevice) => Self::File,
            _ => Self::Pipe,
        }
    }
}
