//! Writes each result whole or not at all, and never over an input or another result.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::Result;
use crate::plan::Job;

/// What a file is, whichever link or spelling leads to it.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    device: u64,
    inode: u64,
}

impl From<Metadata> for Identity {
    fn from(metadata: Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The folder of results.
pub struct Output {
    folder: PathBuf,
    inputs: HashSet<Identity>,
    written: Mutex<HashSet<Identity>>,
}

impl Output {
    pub fn create(folder: &Path, in_dir: &Path, jobs: &[Job]) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        if Identity::from(fs::metadata(folder)?) == fs::metadata(in_dir)?.into() {
            return Err(io::Error::other("it is the input folder, and inputs are never overwritten"));
        }
        let inputs =
            jobs.iter().filter_map(|job| fs::metadata(&job.input).ok()).map(Identity::from).collect();
        Ok(Self { folder: folder.to_owned(), inputs, written: Mutex::default() })
    }

    /// Blocks until the file is written.
    pub fn write(&self, name: &OsStr, contents: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        self.replace(&path, contents).map_err(|why| format!("cannot write {}: {why}", path.display()).into())
    }

    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        if fs::metadata(path).is_ok_and(|old| self.inputs.contains(&old.into())) {
            return Err(io::Error::other("it is the same file as an input"));
        }

        // A temporary file is private by default. This leaves it to the umask, as for any other.
        let mut draft = tempfile::Builder::new()
            .suffix(".part")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.folder)?;
        draft.as_file_mut().write_all(contents)?;

        // Names that differ can still be one file, on a file system that ignores case.
        let mut written = self.written.lock();
        if fs::symlink_metadata(path).is_ok_and(|old| written.contains(&old.into())) {
            return Err(io::Error::other("another result has that name"));
        }
        written.insert(draft.persist(path)?.metadata()?.into());
        Ok(())
    }
}
