//! A file of trace events, which is whole JSON whenever it has been flushed.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

const END: &str = "\n]\n";

pub(super) struct Events {
    file: BufWriter<File>,
    count: u64,
    /// The first error, after which nothing more is written.
    failed: bool,
}

impl Events {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut events = Self { file: BufWriter::new(File::create(path)?), count: 0, failed: false };
        events.file.write_all(b"[")?;
        events.close().map(|()| events)
    }

    /// Adds an object with these fields.
    pub fn add(&mut self, fields: fmt::Arguments<'_>) {
        let comma = if self.count == 0 { "" } else { "," };
        self.count += 1;
        self.attempt(|events| write!(events.file, "{comma}\n{{{fields}}}"));
    }

    pub fn flush(&mut self) {
        self.attempt(Self::close);
    }

    /// The next event overwrites the end again.
    fn close(&mut self) -> io::Result<()> {
        self.file.write_all(END.as_bytes())?;
        self.file.seek(SeekFrom::Current(-(END.len() as i64))).map(drop)
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) {
        if !self.failed
            && let Err(error) = write(self)
        {
            tracing::warn!(%error, "the trace cannot be written, and ends here");
            self.failed = true;
        }
    }
}

/// Displays as a JSON string.
pub(super) struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&self.0.to_string()).map_err(|_| fmt::Error)?)
    }
}
