use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::*;

const KERNEL: &str = "__device__ int out; __global__ void k() { out = VALUE; } __global__ void other() {}";

pub(super) struct Cache(tempfile::TempDir);

impl Cache {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn build(&self, request: Request) -> Image {
        build(&Request { cache: Some(&self.0.path().join("made/on/demand")), ..request }).unwrap()
    }

    /// Each entry with its inode, which a rewrite changes.
    fn entries(&self) -> Vec<(PathBuf, u64)> {
        let entries = self.0.path().join("made/on/demand").read_dir().into_iter().flatten().flatten();
        let mut entries: Vec<_> =
            entries.map(|entry| (entry.path(), entry.metadata().unwrap().ino())).collect();
        entries.sort();
        entries
    }

    /// Asserts that the request misses, and then hits with the same result.
    #[track_caller]
    pub fn misses_once(&self, request: Request) {
        let before = self.entries();
        let image = self.build(Request { ..request });
        let after = self.entries();
        assert_ne!(before, after, "it should miss");
        assert!(self.build(request) == image);
        assert_eq!(self.entries(), after, "it should hit");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn every_input_is_in_the_key() {
    let cache = Cache::new();
    let base = Module::cuda(KERNEL).define("VALUE", 1);
    for module in [
        base.clone(),
        Module::cuda(format!("{KERNEL} ")).define("VALUE", 1),
        base.clone().define("VALUE", 2),
        base.clone().option("--use_fast_math"),
        base.clone().header("a.h", "// one"),
        base.clone().header("a.h", "// two"),
    ] {
        cache.misses_once(request(&module, "k", &[]));
    }
    cache.misses_once(request(&base, "other", &[]));
    cache.misses_once(request(&base, "k", &[Param::of::<i32>("out", Role::Symbol(Write))]));
    cache.misses_once(Request { capability: (8, 6), ..request(&base, "k", &[]) });

    let folder = cache.0.path().join("made/on/demand");
    let wrong = build(&Request { cache: Some(&folder), ..request(&base, "k", &[scalar::<i32>("n")]) });
    assert_fails(wrong, ErrorKind::Signature, &["`n: i32`"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn changed_and_shadowing_headers_miss() {
    let cache = Cache::new();
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let module = Module::cuda(format!("#include <outer.h>\n{KERNEL}"))
        .include_dir(first.path())
        .option(format!("-I{}", second.path().display()))
        .option("--pre-include=early.h");
    fs::write(second.path().join("outer.h"), "#include <inner.h>").unwrap();
    fs::write(second.path().join("early.h"), "").unwrap();
    for (dir, name, text) in [
        (&second, "inner.h", "#define VALUE 1"),
        (&second, "inner.h", "#define VALUE 2"),
        (&first, "inner.h", "#define VALUE 3"),
        (&second, "early.h", "// changed"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
        cache.misses_once(request(&module, "k", &[]));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_computed_include_is_never_stale() {
    let (cache, dir) = (Cache::new(), tempfile::tempdir().unwrap());
    let module =
        Module::cuda(format!("#include NAME\n{KERNEL}")).define("NAME", "<a.h>").include_dir(dir.path());
    let [one, two] = [1, 2].map(|value| {
        fs::write(dir.path().join("a.h"), format!("#define VALUE {value}")).unwrap();
        cache.build(request(&module, "k", &[]))
    });
    assert!(one != two);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_corrupt_entry_is_compiled_again() {
    let cache = Cache::new();
    let module = Module::cuda(KERNEL).define("VALUE", 1);
    let image = cache.build(request(&module, "k", &[]));
    let (path, _) = &cache.entries()[0];
    let mut bytes = fs::read(path).unwrap();
    bytes[500] ^= 1;
    fs::write(path, bytes).unwrap();
    cache.misses_once(request(&module, "k", &[]));
    assert!(cache.build(request(&module, "k", &[])) == image);
}

#[test]
#[ignore = "needs NVRTC"]
fn an_unwritable_cache_is_no_error() {
    // Not even root can make a folder inside a file.
    let file = tempfile::NamedTempFile::new().unwrap();
    let module = Module::cuda(KERNEL).define("VALUE", 1);
    build(&Request { cache: Some(&file.path().join("cache")), ..request(&module, "k", &[]) }).unwrap();
}
