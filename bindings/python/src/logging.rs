//! Passes the core's warnings on to Python's logger `cutask`.

use std::io::{Result, Write};

use pyo3::prelude::*;

use crate::helper;

/// The subscriber writes each event in one piece.
struct Logger;

impl Write for Logger {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let text = String::from_utf8_lossy(bytes).trim().to_owned();
        crate::process::later(move |py| {
            let logger = helper!(py, "logging", "getLogger").and_then(|get| get.call1(("cutask",)));
            drop(logger.and_then(|logger| logger.call_method1("warning", (text,))));
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The library has a copy of `tracing` to itself, so this affects no other.
pub fn start() {
    let plain = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    drop(plain.with_max_level(tracing::Level::WARN).with_writer(|| Logger).try_init());
}
