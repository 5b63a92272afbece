use std::time::Duration;

/// How much of a body to read, for how long, and in how much memory.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Limits {
    pub(super) max_size: usize,
    pub(super) deadline: Duration,
    pub(super) memory: usize,
}

impl Limits {
    /// Creates the default limits.
    pub fn new() -> Self {
        Self {
            max_size: 25 << 20,
            deadline: Duration::from_secs(30),
            memory: 256 << 20,
        }
    }

    /// Sets the largest body. The default is 25 MiB, which covers GitHub's own limit.
    ///
    /// A form may be three times as long, since URL encoding can turn each byte into three.
    pub fn max_size(mut self, bytes: usize) -> Self {
        self.max_size = bytes;
        self
    }

    /// Sets the time in which the whole body must arrive. The default is 30 seconds, which is how
    /// long GitHub Enterprise Server waits.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Sets the memory for all requests together. The default is 256 MiB.
    ///
    /// When it runs short, uploads that have stalled are dropped to make room for the others.
    /// Bodies that declare less than 64 KiB never wait behind other uploads.
    ///
    /// One body at a time may always finish. So the real limit is at least half of this, plus the
    /// largest form, plus 16 MiB.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory = bytes;
        self
    }

    pub(super) fn max_form_size(&self) -> usize {
        self.max_size.saturating_mul(3)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

/// What the head of a request says about the length of its body.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Length {
    pub(super) declared: Option<usize>,
    /// The size limit for its content type.
    pub(super) limit: usize,
}

impl Length {
    pub(super) fn at_most(self) -> usize {
        self.declared.unwrap_or(self.limit)
    }
}
