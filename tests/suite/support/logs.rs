//! What the library logs on this test's thread.

use std::cell::RefCell;
use std::sync::Once;

thread_local!(static LINES: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) });

struct ThisThread;

impl std::io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.iter_mut().for_each(|lines| lines.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn capture_logs() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_env_filter("tower_webhook=trace")
            .with_ansi(false)
            .with_writer(|| ThisThread)
            .init()
    });
    LINES.set(Some(Vec::new()));
}

pub fn logs() -> String {
    LINES.with_borrow(|lines| String::from_utf8_lossy(lines.as_ref().unwrap()).into_owned())
}
