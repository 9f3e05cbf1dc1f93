//! Running a test in a process whose driver is a fake with two GPUs. They copy, but run no kernels.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use cutask::{Flow, Result, Runtime};
use libloading::Library;

use crate::support::{block_on, in_child, until};

const FOLDER: &str = "CUTASK_TEST_FAKES";
const LIBRARY: &str = "libfake.so";
pub const HEADER: &str = include_str!("streams.h");

/// One shared library of fakes.
#[derive(Default)]
pub struct Fake<'a> {
    pub source: &'a str,
    pub defines: &'a [&'a str],
    /// The names by which it is found.
    pub names: &'a [&'a str],
}

impl Fake<'_> {
    /// Runs `body` with the fake driver added, and checks that the runtime is released afterwards.
    pub fn with_driver(&self, body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
        let driver = include_str!("../../fake_driver/libcuda.c");
        let source = &[HEADER, driver, include_str!("streams.c"), self.source].concat();
        let names = &[self.names, &["libcuda.so.1"]].concat();
        Fake { source, names, ..*self }.run(std::any::type_name_of_val(&body), async || {
            let runtime = Runtime::new().await?;
            body(runtime.clone(), runtime.flow()).await?;
            drop(runtime);
            // SAFETY: that is its type.
            let contexts = unsafe { symbol::<extern "C" fn() -> i32>("fake_contexts") };
            until(|| contexts() == 0).await;
            Ok(())
        });
    }

    /// `closure` is as for [`in_child`].
    pub fn run(&self, closure: &str, body: impl AsyncFnOnce() -> Result<()>) {
        let dir = tempfile::tempdir().unwrap();
        if env::var_os(FOLDER).is_none() {
            self.install(dir.path());
        }
        let folder = dir.path().to_str().unwrap();
        let paths = format!("{folder}:{}", env::var("LD_LIBRARY_PATH").unwrap_or_default());
        let variables = [
            (FOLDER, folder),
            ("CUTASK_NCCL", folder),
            ("CUTASK_CUBLAS", folder),
            ("CUTASK_CUSOLVER", folder),
            ("LD_LIBRARY_PATH", &paths),
            ("CUTASK_BACKEND", "cuda"),
        ];
        in_child(closure, &variables, || block_on(body()));
    }

    /// From a test's body, adds this library in a folder below the one where the others are found.
    #[cfg(feature = "linalg")]
    pub fn install_below(&self, name: &str) {
        let dir = Path::new(&env::var(FOLDER).unwrap()).join(name);
        fs::create_dir(&dir).unwrap();
        self.install(&dir);
    }

    fn install(&self, dir: &Path) {
        fs::write(dir.join("fake.c"), self.source).unwrap();
        fs::write(dir.join("filler.c"), filler()).unwrap();
        let mut arguments = vec!["-shared", "-fPIC", "-pthread", "-o", LIBRARY, "fake.c", "filler.c", "-ldl"];
        arguments.extend(self.defines);
        let output = ["cc", "gcc"]
            .iter()
            .find_map(|compiler| Command::new(compiler).args(&arguments).current_dir(dir).output().ok())
            .expect("these tests need a C compiler, `cc` or `gcc`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.names.iter().for_each(|name| std::os::unix::fs::symlink(LIBRARY, dir.join(name)).unwrap());
    }
}

/// The driver's entry points that the fake does not have, which succeed and do nothing.
fn filler() -> String {
    let lines = include_str!("../../../src/backend/cuda/api.rs").lines().map(str::trim);
    let required = lines.skip_while(|&line| line != "required {").take_while(|&line| line != "optional {");
    (required.filter_map(|line| line.strip_prefix("fn ")?.split('(').next()))
        .map(|name| format!("__attribute__((weak)) int {name}(void) {{ return 0; }}\n"))
        .collect()
}

/// # Safety
/// `T` is the type of the symbol's address.
pub unsafe fn symbol<T: Copy>(name: &str) -> T {
    static LOADED: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: the fake has no initialisers.
        unsafe { Library::new(Path::new(&env::var(FOLDER).unwrap()).join(LIBRARY)) }.unwrap()
    });
    // SAFETY: by the caller's promise, and the library stays.
    *unsafe { LOADED.get::<T>(name) }.unwrap()
}
