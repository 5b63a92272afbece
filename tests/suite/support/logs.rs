//! Captures what the library logs, separately for each test's thread.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

thread_local! {
    /// `None` on a thread that has not called `capture_logs`.
    static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

/// Starts capturing on this thread, and discards anything that was captured before.
pub fn capture_logs() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_env_filter("tower_webhook=trace")
            .with_ansi(false)
            .with_writer(|| ThreadWriter)
            .init();
    });
    CAPTURED.set(Some(Vec::new()));
}

/// Returns what this thread has logged since [`capture_logs`].
pub fn logs() -> String {
    CAPTURED.with_borrow(|captured| {
        let bytes = captured.as_ref().expect("call `capture_logs` first");
        String::from_utf8_lossy(bytes).into_owned()
    })
}

struct ThreadWriter;

impl Write for ThreadWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        CAPTURED.with_borrow_mut(|captured| {
            if let Some(captured) = captured {
                captured.extend_from_slice(bytes);
            }
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
