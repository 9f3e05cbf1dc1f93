//! Finds every file that a source can include, for the cache's key.
//!
//! This is no preprocessor, and errs towards too much: it follows both arms of an `#if`, and every
//! file of a name, whichever would win. So a changed, new or deleted header changes the digest.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::cache::{Digest, Hasher};

/// What a compilation can see.
pub(super) struct Search<'a> {
    /// The folder of the main source.
    pub home: &'a Path,
    pub source: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    /// Names that options include ahead of the source.
    pub pre_includes: &'a [&'a str],
    pub user_dirs: &'a [PathBuf],
    pub toolkit_dirs: &'a [PathBuf],
}

pub(super) struct Found {
    /// Covers each file's path and contents. `None` if a macro names one, so that it is unknown.
    pub digest: Option<Digest>,
    /// The included names that some file answers to.
    pub on_disk: HashSet<String>,
    /// The files that are not the toolkit's, and whether any starts with a byte order mark.
    pub user_files: Vec<PathBuf>,
    pub has_bom: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Include {
    Quoted(String),
    Angled(String),
    Computed,
}

/// An include that has yet to be followed.
struct Pending {
    include: Include,
    /// The folder of the file that has it.
    folder: PathBuf,
    in_toolkit: bool,
}

impl Search<'_> {
    /// `shim` gives the text that stands in for a header, if there is one.
    pub fn run(&self, shim: impl Fn(&str) -> Option<&'static str>) -> Found {
        let mut pending = Vec::new();
        pending.extend(includes_of(self.source, self.home, false));
        for (name, text) in self.headers {
            pending.extend(includes_of(text, folder_of(Path::new(name)), false));
        }
        for name in self.pre_includes {
            for folder in [self.home, Path::new(".")] {
                pending.extend(includes_of(&format!("#include \"{name}\""), folder, false));
            }
        }

        let mut hasher = Hasher::default();
        let (mut asked, mut read, mut on_disk) = (HashSet::new(), HashSet::new(), HashSet::new());
        let (mut complete, mut user_files, mut has_bom) = (true, Vec::new(), false);
        while let Some(Pending { include, folder, in_toolkit }) = pending.pop() {
            let (name, beside) = match include {
                Include::Quoted(name) => (name, Some(folder)),
                Include::Angled(name) => (name, None),
                // The toolkit's macros name only its own files.
                Include::Computed => {
                    complete &= in_toolkit;
                    continue;
                }
            };
            if !asked.insert((name.clone(), beside.clone())) {
                continue;
            }
            let stand_in = shim(&name);
            hasher.field(stand_in.unwrap_or_default());
            pending.extend(includes_of(stand_in.unwrap_or_default(), Path::new("."), true));
            // The toolkit is followed too, since the user's folders can hide what it includes.
            let toolkit_dirs = if stand_in.is_some() { &[] } else { self.toolkit_dirs };
            let folders = (beside.iter().map(|folder| (folder, in_toolkit)))
                .chain(self.user_dirs.iter().map(|folder| (folder, false)))
                .chain(toolkit_dirs.iter().map(|folder| (folder, true)));
            for (folder, in_toolkit) in folders {
                let Some(path) = resolve(&folder.join(&name)) else { continue };
                hasher.field(&name).field(path.as_os_str().as_encoded_bytes());
                on_disk.insert(name.clone());
                if read.insert(path.clone()) {
                    let bytes = fs::read(&path).inspect_err(|_| complete = false).unwrap_or_default();
                    hasher.field(&bytes);
                    user_files.extend((!in_toolkit).then(|| path.clone()));
                    has_bom |= bytes.starts_with("\u{feff}".as_bytes());
                    pending.extend(includes_of(
                        &String::from_utf8_lossy(&bytes),
                        folder_of(&path),
                        in_toolkit,
                    ));
                }
            }
        }
        Found { digest: complete.then(|| hasher.finish()), on_disk, user_files, has_bom }
    }
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// One spelling for a file, so that cycles end. A link stays where it is, as its includes do.
fn resolve(file: &Path) -> Option<PathBuf> {
    file.is_file().then_some(())?;
    Some(folder_of(file).canonicalize().ok()?.join(file.file_name()?))
}

fn includes_of(text: &str, folder: &Path, in_toolkit: bool) -> Vec<Pending> {
    parse(text)
        .into_iter()
        .map(|include| Pending { include, folder: folder.to_owned(), in_toolkit })
        .collect()
}

/// The operand of everything that may be an `#include` or a `__has_include`.
fn parse(text: &str) -> Vec<Include> {
    let text = text.trim_start_matches('\u{feff}').replace("\\\r\n", "").replace("\\\n", "");
    let mut includes = Vec::new();
    for line in text.lines().flat_map(|line| line.split('\r')) {
        for (start, word) in line.match_indices("include") {
            let (before, after) = (line[..start].trim_end(), &line[start + word.len()..]);
            let after = after.strip_prefix("_next").unwrap_or(after);
            if after.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
                continue;
            }
            if before.ends_with("__has_") {
                includes.extend(after.trim_start().strip_prefix('(').map(operand));
            } else if opens_directive(before) {
                includes.push(operand(after));
            }
        }
    }
    includes
}

/// Whether a directive's name can come next on a line that starts with `text`.
fn opens_directive(text: &str) -> bool {
    match text.strip_suffix('#').or_else(|| text.strip_suffix("%:")).map(str::trim_end) {
        Some(before) => before.is_empty() || before.ends_with("*/"),
        None => text.ends_with("*/"),
    }
}

fn operand(text: &str) -> Include {
    let between = |open, close| Some(text.trim_start().strip_prefix(open)?.split_once(close)?.0.to_owned());
    (between('"', '"').map(Include::Quoted))
        .or_else(|| between('<', '>').map(Include::Angled))
        .unwrap_or(Include::Computed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_seen() {
        for text in [
            "\u{feff}#include<a.h>",
            "  #  include_next <a.h> // why",
            "/* a */ # /* b */ include <a.h>",
            "#inc\\\nlude \\\r\n<a.h>",
            "%:include <a.h>",
            "#if defined(__has_include) && __has_include (<a.h>)",
        ] {
            assert_eq!(parse(text), [Include::Angled("a.h".to_owned())], "{text}");
        }
        assert_eq!(parse("#include NAME"), [Include::Computed]);
        assert_eq!(parse("// #include this\nint included, include;"), []);
    }

    #[test]
    fn cycles_end_and_nested_headers_count() {
        let dir = tempfile::tempdir().unwrap();
        let sub = dir.path().join("sub");
        fs::create_dir(&sub).unwrap();
        fs::write(sub.join("a.h"), "#include \"../sub/a.h\"\n#include \"b.h\"").unwrap();
        let search = Search {
            home: dir.path(),
            source: "#include \"sub/a.h\"",
            headers: &[],
            pre_includes: &[],
            user_dirs: &[],
            toolkit_dirs: &[],
        };
        let before = search.run(|_| None).digest.unwrap();
        assert_eq!(search.run(|_| None).digest, Some(before));
        fs::write(sub.join("b.h"), "").unwrap();
        assert_ne!(search.run(|_| None).digest.unwrap(), before);
        fs::write(sub.join("b.h"), "#include NAME").unwrap();
        assert_eq!(search.run(|_| None).digest, None);
    }
}
