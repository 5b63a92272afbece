//! Runs a server in a process of its own, and reads its CPU time and memory.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::payloads::{REAL, SECRET};

pub const PROGRAM: &str = "../target/release/tower-webhook";

/// A server that runs on the first core. It is killed when dropped.
pub struct Server {
    child: Child,
    pub addr: SocketAddr,
}

impl Server {
    /// Starts `command` and waits until it listens.
    ///
    /// The server's standard output is discarded. Its environment allows exactly the events and
    /// repositories of the real payloads.
    pub fn start(command: &str) -> Result<Self> {
        let events = comma_separated(REAL.iter().map(|payload| payload.event.clone()));
        let repositories =
            comma_separated(REAL.iter().map(|payload| payload.repository.to_string()));
        let mut child = Command::new("taskset")
            .args(["-c", "0"])
            .args(command.split(' '))
            .env("WEBHOOK_SECRET", SECRET)
            .env("WEBHOOK_ADDR", "127.0.0.1:0")
            .env("WEBHOOK_EVENTS", events)
            .env("WEBHOOK_REPOS", repositories)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;

        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut lines = stderr.lines().map_while(Result::ok);
        let addr = lines
            .find_map(|line| announced_address(&line))
            .with_context(|| format!("`{command}` did not start"))?;
        // Keep reading, so that the pipe never fills up.
        std::thread::spawn(move || lines.count());
        Ok(Self { child, addr })
    }

    /// Returns the user and system CPU time that all its threads have used so far.
    pub fn cpu_micros(&self) -> f64 {
        let mut clock = 0;
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the call only writes through its pointer, which is to a live local variable.
        let status =
            unsafe { libc::clock_getcpuclockid(self.child.id().cast_signed(), &mut clock) };
        assert_eq!(status, 0, "cannot find the server's CPU clock");
        // SAFETY: as above.
        let status = unsafe { libc::clock_gettime(clock, &mut time) };
        assert_eq!(status, 0, "cannot read the server's CPU clock");
        time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
    }

    pub fn resident_megabytes(&self) -> f64 {
        self.status_megabytes("VmRSS:")
    }

    /// Returns the most memory that has been resident at any one time.
    pub fn peak_megabytes(&self) -> f64 {
        self.status_megabytes("VmHWM:")
    }

    /// Reads a line such as `VmRSS:   1234 kB`, in which the unit is 1,024 bytes.
    fn status_megabytes(&self, label: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap();
        let kibibytes: f64 = value.trim_end_matches("kB").trim().parse().unwrap();
        kibibytes * 1024.0 / 1e6
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn announced_address(line: &str) -> Option<SocketAddr> {
    let url = line.strip_prefix("listening on http://")?;
    url.strip_suffix("/webhook")?.parse().ok()
}

/// Joins the distinct values, in sorted order.
fn comma_separated(values: impl Iterator<Item = String>) -> String {
    let distinct: BTreeSet<_> = values.collect();
    Vec::from_iter(distinct).join(",")
}
