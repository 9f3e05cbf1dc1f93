//! What the crate logs. A subscriber serves its whole process, so these are for [`with_env`](super::with_env).

use std::io::{self, Write};
use std::sync::Mutex;

static LOG: Mutex<String> = Mutex::new(String::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the warnings and errors from now on.
pub fn capture() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Log).init();
}

/// How many lines have `text`.
pub fn count(text: &str) -> usize {
    LOG.lock().unwrap().lines().filter(|line| line.contains(text)).count()
}
