//! Running a test in a process that has a fake NCCL, and usually a fake driver too.

use std::ffi::c_void;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{env, fs};

use cutask::{Data, Flow, Result, Runtime};
use libloading::Library;

use crate::support::{block_on, in_child, until};

const VARIABLE: &str = "CUTASK_NCCL";

/// Runs `body` on the two GPUs of a fake driver, and checks that the runtime is released afterwards.
pub fn faked(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    faked_with(&[], body);
}

/// `defines` configure the fake NCCL.
pub fn faked_with(defines: &[&str], body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    // The entry points that the fake does not have succeed and do nothing.
    let lines = include_str!("../../../src/backend/cuda/api.rs").lines().map(str::trim);
    let required = lines.skip_while(|&line| line != "required {").take_while(|&line| line != "optional {");
    let filler: String = (required.filter_map(|line| line.strip_prefix("fn ")?.split('(').next()))
        .map(|name| format!("__attribute__((weak)) int {name}(void) {{ return 0; }}\n"))
        .collect();
    let streams = [include_str!("../../fake_driver/libcuda.c"), include_str!("fake_streams.c")].concat();
    let install = |dir: &Path| {
        compile(dir, &streams, &filler, defines);
        std::os::unix::fs::symlink("libnccl.so.2", dir.join("libcuda.so.1")).unwrap();
    };
    run(std::any::type_name_of_val(&body), install, async || {
        let runtime = Runtime::new().await?;
        body(runtime.clone(), runtime.flow()).await?;
        drop(runtime);
        // SAFETY: that is its type.
        let contexts = unsafe { symbol::<extern "C" fn() -> i32>("fake_contexts") };
        until(|| contexts() == 0).await;
        Ok(())
    });
}

/// Runs `body` on a real GPU, opened twice, with a fake NCCL that cannot move data.
pub fn half_faked(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    let install = |dir: &Path| compile(dir, include_str!("real_streams.c"), "", &[]);
    run(std::any::type_name_of_val(&body), install, async || {
        let runtime = Runtime::builder().gpus([0, 0]).build().await?;
        body(runtime.clone(), runtime.flow()).await
    });
}

fn run(closure: &str, install: impl FnOnce(&Path), body: impl AsyncFnOnce() -> Result<()>) {
    let dir = tempfile::tempdir().unwrap();
    if env::var_os("CUTASK_TEST_CHILD").is_none() {
        install(dir.path());
    }
    let folder = dir.path().to_str().unwrap();
    let paths = format!("{folder}:{}", env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let variables = [(VARIABLE, folder), ("LD_LIBRARY_PATH", &paths), ("CUTASK_BACKEND", "cuda")];
    in_child(closure, &variables, || block_on(body()));
}

fn compile(dir: &Path, streams: &str, filler: &str, defines: &[&str]) {
    fs::write(dir.join("fake.c"), [include_str!("streams.h"), streams, include_str!("fake_nccl.c")].concat())
        .unwrap();
    fs::write(dir.join("filler.c"), filler).unwrap();
    let mut arguments = vec!["-shared", "-fPIC", "-pthread", "-olibnccl.so.2", "fake.c", "filler.c", "-ldl"];
    arguments.extend(defines);
    let output = ["cc", "gcc"]
        .iter()
        .find_map(|compiler| Command::new(compiler).args(&arguments).current_dir(dir).output().ok())
        .expect("these tests need a C compiler, `cc` or `gcc`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// # Safety
/// `T` is the type of the symbol's address.
unsafe fn symbol<T: Copy>(name: &str) -> T {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: the fake has no initialisers.
        unsafe { Library::new(Path::new(&env::var(VARIABLE).unwrap()).join("libnccl.so.2")) }.unwrap()
    });
    // SAFETY: by the caller's promise, and the library stays.
    *unsafe { LIBRARY.get::<T>(name) }.unwrap()
}

fn variable(name: &str) -> &'static AtomicI32 {
    // SAFETY: every variable of the fakes is an `_Atomic int`.
    unsafe { AtomicI32::from_ptr(symbol(&format!("fake_{name}"))) }
}

pub fn get(name: &str) -> i32 {
    variable(name).load(SeqCst)
}

pub fn set(name: &str, value: i32) {
    variable(name).store(value, SeqCst);
}

/// Waits until a variable has this value.
pub async fn reaches(name: &str, value: i32) {
    until(|| get(name) == value).await;
}

/// A task that writes `x`, and stays on its stream until `open` is set.
pub fn hold(flow: &Flow, x: &Data<i32>) -> Result<cutask::Task> {
    // SAFETY: that is the function's type, and its work touches no data.
    unsafe {
        let hold = symbol::<unsafe extern "C" fn(*mut c_void)>("fake_hold");
        flow.stream_task(x.write(), move |context, _| {
            hold(context.cu_stream().unwrap());
            Ok(())
        })
    }
}
