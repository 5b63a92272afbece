//! Joins the frames of a body into contiguous bytes.

use std::io;

use bytes::Bytes;
use memmap2::MmapMut;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How much of the heap all growing buffers may use together, in KiB.
///
/// The heap is quicker than fresh pages, but an allocator keeps what it has been given back. A flood
/// of half-filled buffers that come and go would leave the process at twice its budget. Beyond
/// this allowance, buffers are mapped from the operating system and returned to it.
static HEAP_ALLOWANCE: Semaphore = Semaphore::const_new(32 << 10);

pub(super) struct Buffer {
    storage: Storage,
    len: usize,
    /// The length that the body is expected to reach.
    expected: usize,
}

enum Storage {
    /// A body of one frame is never copied.
    Frame(Bytes),
    Heap {
        bytes: Vec<u8>,
        _allowance: SemaphorePermit<'static>,
    },
    Mapped(MmapMut),
}

impl Buffer {
    pub(super) fn new(expected: usize) -> Self {
        Self {
            storage: Storage::Frame(Bytes::new()),
            len: 0,
            expected,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns an error if the operating system has no memory to give.
    pub(super) fn push(&mut self, frame: Bytes) -> io::Result<()> {
        let needed = self.len + frame.len();
        if self.len == 0 {
            self.storage = Storage::Frame(frame);
        } else {
            if needed > self.storage.capacity() {
                let mut larger = Storage::allocate(self.capacity_for(needed))?;
                larger.write(0, &self.storage.as_slice()[..self.len]);
                self.storage = larger;
            }
            self.storage.write(self.len, &frame);
        }
        self.len = needed;
        Ok(())
    }

    pub(super) fn into_bytes(self) -> Bytes {
        match self.storage {
            Storage::Frame(frame) => frame,
            Storage::Heap { bytes, .. } => bytes.into(),
            Storage::Mapped(pages) => Bytes::from_owner(pages).slice(..self.len),
        }
    }

    /// Grows eightfold towards the expected length. That copies little, and still allocates only
    /// in proportion to what has arrived.
    fn capacity_for(&self, needed: usize) -> usize {
        if needed > self.expected {
            return needed.saturating_mul(2);
        }
        let mut capacity = self.expected;
        while capacity / 8 >= needed {
            capacity /= 8;
        }
        capacity
    }
}

impl Storage {
    fn allocate(capacity: usize) -> io::Result<Self> {
        let kibibytes = u32::try_from(capacity >> 10).unwrap_or(u32::MAX >> 3);
        if let Ok(allowance) = HEAP_ALLOWANCE.try_acquire_many(kibibytes) {
            return Ok(Self::Heap {
                bytes: Vec::with_capacity(capacity),
                _allowance: allowance,
            });
        }
        let pages = MmapMut::map_anon(capacity)?;
        // A huge page would make the first byte cost 2 MiB. A kernel without them refuses this.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::NoHugePage);
        Ok(Self::Mapped(pages))
    }

    fn capacity(&self) -> usize {
        match self {
            Self::Heap { bytes, .. } => bytes.capacity(),
            Self::Frame(_) | Self::Mapped(_) => self.as_slice().len(),
        }
    }

    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Frame(frame) => frame,
            Self::Heap { bytes, .. } => bytes,
            Self::Mapped(pages) => pages,
        }
    }

    /// Appends `data` to the `len` bytes that have been written. There must be capacity for it.
    fn write(&mut self, len: usize, data: &[u8]) {
        match self {
            Self::Frame(_) => debug_assert!(data.is_empty()),
            Self::Heap { bytes, .. } => bytes.extend_from_slice(data),
            Self::Mapped(pages) => pages[len..len + data.len()].copy_from_slice(data),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_joined_alike_on_the_heap_and_beyond_its_allowance() {
        let body: Vec<u8> = (0..5_000_000_u32)
            .map(|index| (index % 251) as u8)
            .collect();
        let mut buffers = Vec::new();
        for expected in [0, body.len(), 25 << 20, 25 << 20, 75 << 20] {
            let mut buffer = Buffer::new(expected);
            for frame in body.chunks(70_001) {
                buffer.push(Bytes::copy_from_slice(frame)).unwrap();
                buffer.push(Bytes::new()).unwrap();
            }
            buffers.push(buffer);
        }
        assert!(
            buffers
                .iter()
                .any(|buffer| matches!(buffer.storage, Storage::Mapped(_)))
        );
        for buffer in buffers {
            assert!(buffer.into_bytes() == body);
        }
    }
}
