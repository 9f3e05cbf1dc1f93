//! Compiled kernels on disk. Any trouble here costs a compilation, and is never an error.
//!
//! An entry is a checksum, a line for each linker name, an empty line, and the image.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::nvrtc::{Input, Nvrtc, Output};

pub(super) type Digest = [u8; 32];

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

impl<'a> Entry<'a> {
    /// `includes` stands for every file that the input can include.
    pub fn new(folder: &'a Path, nvrtc: &Nvrtc, input: Input<'_>, includes: Digest) -> Self {
        let Input { file, source, headers, options, names } = input;
        let mut hasher = Hasher::default();
        hasher.field("cutask cache 1").field(format!("{:?} {}", nvrtc.version, nvrtc.len));
        hasher.field(file).field(source).field(includes).field(format!("{options:?} {names:?}"));
        for (name, text) in headers {
            hasher.field(name).field(text);
        }
        Self { folder, key: hasher.finish() }
    }

    pub fn load(&self) -> Option<Output> {
        let bytes = fs::read(self.path()).ok()?;
        let (checksum, body) = bytes.split_first_chunk()?;
        if *checksum != self.checksum(body) {
            return None;
        }
        let end = body.windows(2).position(|pair| pair == b"\n\n")?;
        let names = str::from_utf8(&body[..end]).ok()?.lines().map(str::to_owned).collect();
        Some(Output { image: body[end + 2..].to_vec(), names })
    }

    pub fn store(&self, output: &Output) {
        if let Err(error) = self.write(output) {
            tracing::debug!(folder = ?self.folder, %error, "cannot write to the kernel cache");
        }
    }

    // Readers see the old entry or the new one. There is no sync: the checksum covers a crash.
    fn write(&self, output: &Output) -> io::Result<()> {
        let body = [output.names.join("\n").as_bytes(), b"\n\n", &output.image].concat();
        fs::create_dir_all(self.folder)?;
        // The umask decides, so that a cache filled by one user can serve another.
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(self.folder)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn output() -> Output {
        Output { image: b"\n\n\0image".repeat(100), names: vec!["k".to_owned(), "table".to_owned()] }
    }

    #[test]
    fn damaged_and_misplaced_entries_are_misses() {
        let dir = tempfile::tempdir().unwrap();
        let [entry, other] = [1, 2].map(|byte| Entry { folder: dir.path(), key: [byte; 32] });
        entry.store(&output());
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
                        entry.store(&output());
                        assert_eq!(entry.load(), Some(output()));
                    }
                });
            }
        });
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}
