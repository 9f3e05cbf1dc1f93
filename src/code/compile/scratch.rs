//! A temporary folder, for the files that a compiler cannot be given as they are.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::unit::{line, without_bom};

pub(super) struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> io::Result<Self> {
        TempDir::with_prefix("cutask-").map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Puts headers in a subfolder, and returns that. It leaves out those whose names lead elsewhere.
    pub fn write_headers(&self, folder: &str, headers: &[(&str, &str)]) -> io::Result<PathBuf> {
        let folder = self.path().join(folder);
        fs::create_dir_all(&folder)?;
        for (name, text) in headers.iter().filter(|header| stays_inside(header.0)) {
            write(&folder.join(name), name, text)?;
        }
        Ok(folder)
    }

    /// Copies files without their byte order marks, each to the same position under [`copy_of`](Self::copy_of) its folder.
    pub fn copy(&self, files: &[PathBuf]) -> io::Result<()> {
        files.iter().try_for_each(|file| {
            write(&self.position(file), &file.to_string_lossy(), &String::from_utf8_lossy(&fs::read(file)?))
        })
    }

    pub fn copy_of(&self, folder: &Path) -> io::Result<PathBuf> {
        let copy = self.position(&folder.canonicalize()?);
        fs::create_dir_all(&copy).map(|()| copy)
    }

    /// `path` is canonical.
    fn position(&self, path: &Path) -> PathBuf {
        self.path().join("copies").join(path.strip_prefix("/").unwrap_or(path))
    }
}

pub(super) fn stays_inside(name: &str) -> bool {
    let mut parts = Path::new(name).components().filter(|part| *part != Component::CurDir).peekable();
    parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_)))
}

fn write(path: &Path, name: &str, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, line(name) + without_bom(text))
}
