//! A safetensors file: the length of its header, the header, and then the bytes of all tensors.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use safetensors::tensor::Metadata;

use crate::error::{Error, ErrorKind, Result};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

pub(super) struct Source {
    file: File,
    opened: fs::Metadata,
    /// Where the tensors begin, and their bytes.
    start: u64,
    pub len: usize,
}

impl Source {
    /// Blocks.
    pub fn open(path: &Path) -> Result<(Self, Metadata)> {
        // Opening a pipe would wait for its writer.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(Error::invalid("it is no ordinary file; name a .safetensors file"));
        }
        let file = File::open(path).map_err(unreadable)?;
        let mut source = Self { opened: file.metadata().map_err(unreadable)?, file, start: 0, len: 0 };
        let (size, mut prefix) = (source.opened.len(), [0; 8]);
        if size < 8 {
            return Err(Error::invalid(format!(
                "it has only {size} bytes, so it is cut short; fetch it again"
            )));
        }
        source.read(0, &mut prefix)?;
        let header = u64::from_le_bytes(prefix);
        if header > MAX_HEADER {
            return Err(Error::invalid(format!(
                "it is no safetensors file, as it begins with \"{}\"; fetch or convert the weights themselves, if it is a \
                 Git LFS pointer, a web page or a checkpoint",
                prefix.escape_ascii()
            )));
        }
        let cut = |needed: u128| {
            format!("it has {size} bytes and its header needs {needed}, so it is cut short; fetch it again")
        };
        if 8 + header > size {
            return Err(Error::invalid(cut((8 + header).into())));
        }
        let mut text = vec![0; header as usize];
        source.read(8, &mut text)?;
        let metadata: Metadata = serde_json::from_slice(&text).map_err(|error| {
            Error::invalid(format!("its header is malformed ({error}); fetch or save it again"))
        })?;
        (source.start, source.len) = (8 + header, metadata.data_len());
        match u128::from(source.start) + source.len as u128 {
            needed if needed > size.into() => Err(Error::invalid(cut(needed))),
            needed if needed < size.into() => Err(Error::invalid(format!(
                "it has {size} bytes, but its tensors end after {needed}; fetch or save it again"
            ))),
            _ => Ok((source, metadata)),
        }
    }

    /// Reads from `offset` among the bytes of the tensors. Blocks.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, self.start + offset as u64).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed("cut short"),
            _ => unreadable(error),
        })
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let state = |it: &fs::Metadata| (it.len(), it.modified().ok());
        let same = state(&self.file.metadata().map_err(unreadable)?) == state(&self.opened);
        if same { Ok(()) } else { Err(changed("written to")) }
    }
}

fn changed(how: &str) -> Error {
    Error::invalid(format!(
        "it was {how} during the load; write new weights to another file, and rename that"
    ))
}

fn unreadable(error: io::Error) -> Error {
    Error::of_kind(ErrorKind::InvalidInput, error)
}
