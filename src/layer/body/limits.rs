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
    /// 25 MiB (GitHub's own cap), 30 seconds (Enterprise Server waits that long) and 256 MiB.
    pub fn new() -> Self {
        Self {
            max_size: 25 << 20,
            deadline: Duration::from_secs(30),
            memory: 256 << 20,
        }
    }

    /// The most bytes in one body. A form may be three times as long, which is its worst encoding.
    pub fn max_size(self, bytes: usize) -> Self {
        Self {
            max_size: bytes,
            ..self
        }
    }

    /// The time for the whole body, not for each frame.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The memory for the bodies of all requests together.
    ///
    /// Bodies under 256 KiB never wait behind larger ones. One body at a time may always finish, so
    /// a budget under six times [`max_size`](Self::max_size) can be exceeded by that one body.
    pub fn memory(self, bytes: usize) -> Self {
        Self {
            memory: bytes,
            ..self
        }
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
