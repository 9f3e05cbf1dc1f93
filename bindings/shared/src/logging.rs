//! Passes the core's warnings on.

use std::io::{Result, Write};

/// The subscriber writes each event in one piece.
struct Logger(fn(String));

impl Write for Logger {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0(String::from_utf8_lossy(bytes).trim().to_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A binding has a copy of `tracing` to itself, so this affects no other library. Only the first call counts.
pub fn start(warn: fn(String)) {
    let plain = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    drop(plain.with_max_level(tracing::Level::WARN).with_writer(move || Logger(warn)).try_init());
}
