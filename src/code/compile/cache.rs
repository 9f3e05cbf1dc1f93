//! Compiled kernels on disk. Any trouble here costs a compilation, and is never an error.
//!
//! An entry is a checksum, a line of JSON, and the image.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest as _, Sha256};

use super::{Image, ImageFacts};

pub(super) type Digest = [u8; 32];

/// Past this many bytes, the entries that were used longest ago are deleted.
const LIMIT: u64 = 512 << 20;
/// The least that an entry counts as, which bounds the time to list them.
const SMALLEST: u64 = 64 << 10;
/// An entry's time of modification is that of its last use, give or take this.
const SLACK: Duration = Duration::from_secs(3600);
const UNFINISHED: &str = ".cutask-unfinished-";

/// `CUTASK_CACHE_DIR`, or else `cutask` in the user's cache folder.
pub(crate) fn default_cache() -> Option<PathBuf> {
    match std::env::var_os("CUTASK_CACHE_DIR") {
        Some(folder) if !folder.is_empty() => Some(folder.into()),
        _ => Some(dirs::cache_dir()?.join("cutask")),
    }
}

/// Hashes a sequence of fields, so that moving a boundary between two changes the result.
#[derive(Default)]
pub(super) struct Hasher(Sha256);

impl Hasher {
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((bytes.as_ref().len() as u64).to_le_bytes());
        self.0.update(bytes);
        self
    }

    pub fn finish(&mut self) -> Digest {
        self.0.finalize_reset().into()
    }
}

/// The place of one compilation's result.
pub(super) struct Entry<'a> {
    folder: &'a Path,
    key: Digest,
}

/// What an entry depends on beyond its key.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Origin {
    /// The identity of the nvcc that made it.
    pub nvcc: Option<String>,
    /// The files that it read, the system's too.
    pub files: Vec<PathBuf>,
}

type Header = (ImageFacts, Option<String>, Vec<PathBuf>, Digest);

impl<'a> Entry<'a> {
    pub fn new(folder: &'a Path, key: Digest) -> Self {
        Self { folder, key }
    }

    pub fn load(&self) -> Option<(Image, Origin)> {
        let bytes = fs::read(self.path()).ok()?;
        let (checksum, body) = bytes.split_first_chunk()?;
        if *checksum != self.checksum(body) {
            return None;
        }
        let (header, image) = body.split_at(body.iter().position(|&byte| byte == b'\n')? + 1);
        let (facts, nvcc, files, stamps): Header = serde_json::from_slice(header).ok()?;
        (stamps == stamps_of(&files)).then_some(())?;
        let _ = self.note_use();
        Some((Image { files: files.clone(), ..Image::from_parts(facts, image) }, Origin { nvcc, files }))
    }

    fn note_use(&self) -> io::Result<()> {
        let (file, now) = (fs::File::open(self.path())?, SystemTime::now());
        if file.metadata()?.modified()? + SLACK < now { file.set_modified(now) } else { Ok(()) }
    }

    pub fn store(&self, image: &Image, origin: &Origin) {
        if let Err(error) = self.write(image, origin).and_then(|()| prune(self.folder, LIMIT)) {
            tracing::debug!(folder = ?self.folder, %error, "cannot write to the kernel cache");
        }
    }

    // Readers see the old entry or the new one. There is no sync: the checksum covers a crash.
    fn write(&self, image: &Image, Origin { nvcc, files }: &Origin) -> io::Result<()> {
        let header: Header = (image.facts(), nvcc.clone(), files.clone(), stamps_of(files));
        let body = [&serde_json::to_vec(&header)?, &b"\n"[..], &image.bytes].concat();
        fs::create_dir_all(self.folder)?;
        // The umask decides, so that a cache filled by one user can serve another.
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut file =
            tempfile::Builder::new().prefix(UNFINISHED).permissions(permissions).tempfile_in(self.folder)?;
        file.write_all(&self.checksum(&body))?;
        file.write_all(&body)?;
        file.persist(self.path())?;
        Ok(())
    }

    // It covers the key, so that an entry copied over another is refused.
    fn checksum(&self, body: &[u8]) -> Digest {
        Hasher::default().field(self.key).field(body).finish()
    }

    fn path(&self) -> PathBuf {
        let name: String = self.key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name + ".kernel")
    }
}

/// It changes when one of the files does.
fn stamps_of(files: &[PathBuf]) -> Digest {
    let stamps = files.iter().map(|file| file.metadata().map(|it| (it.len(), it.modified().ok())).ok());
    Hasher::default().field(format!("{:?}", Vec::from_iter(stamps))).finish()
}

/// Deletes the oldest entries past `limit`. The folder can be shared, so it touches only files with names like ours.
fn prune(folder: &Path, limit: u64) -> io::Result<()> {
    let is_ours = |name: &str| {
        let is_key = |stem: &str| stem.len() == 64 && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
        name.starts_with(UNFINISHED) || name.strip_suffix(".kernel").is_some_and(is_key)
    };
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(|_| entry.file_name().to_str().is_some_and(is_ours))?;
        Some((metadata.modified().ok()?, metadata.len().max(SMALLEST), entry.path()))
    };
    let mut entries = Vec::from_iter(folder.read_dir()?.flatten().filter_map(describe));
    entries.sort();
    let mut total = 0;
    for (_, size, path) in entries.into_iter().rev() {
        total += size;
        // Another process may have deleted it, or own it.
        let _ = (total > limit).then(|| fs::remove_file(path));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output() -> (Image, Origin) {
        let facts =
            ("k".to_owned(), vec!["table".to_owned()], true, [("table".to_owned(), (false, true))].into());
        (Image::from_parts(facts, &b"\n\n\0image".repeat(100)), Origin::default())
    }

    #[test]
    fn the_entries_used_longest_ago_go_and_other_files_stay() {
        let dir = tempfile::tempdir().unwrap();
        let entries = [0, 1, 2, 3].map(|byte| Entry { folder: dir.path(), key: [byte; 32] });
        fs::write(dir.path().join("notes.kernel"), vec![0; 1 << 20]).unwrap();
        for (age, entry) in (1..).zip(&entries) {
            entry.store(&output().0, &output().1);
            let time = SystemTime::now() - 2 * age * SLACK;
            fs::File::open(entry.path()).unwrap().set_modified(time).unwrap();
        }
        entries[3].load().unwrap();
        prune(dir.path(), 2 * SMALLEST).unwrap();
        assert_eq!(entries.map(|entry| entry.load().is_some()), [true, false, false, true]);
        assert!(dir.path().join("notes.kernel").exists());
    }

    #[test]
    fn damaged_and_misplaced_entries_are_misses() {
        let dir = tempfile::tempdir().unwrap();
        let [entry, other] = [1, 2].map(|byte| Entry { folder: dir.path(), key: [byte; 32] });
        entry.store(&output().0, &output().1);
        assert_eq!(entry.load(), Some(output()));

        let bytes = fs::read(entry.path()).unwrap();
        fs::write(other.path(), &bytes).unwrap();
        assert_eq!(other.load(), None);
        for len in [0, 31, 32, bytes.len() - 1] {
            fs::write(entry.path(), &bytes[..len]).unwrap();
            assert_eq!(entry.load(), None);
        }
    }

    #[test]
    fn racing_writers_never_expose_half_an_entry() {
        let dir = tempfile::tempdir().unwrap();
        let entry = Entry { folder: dir.path(), key: [0; 32] };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        entry.store(&output().0, &output().1);
                        assert_eq!(entry.load(), Some(output()));
                    }
                });
            }
        });
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}
