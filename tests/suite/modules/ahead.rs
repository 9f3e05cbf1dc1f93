//! Kernels that are compiled before the program runs.

use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use cutask::{Data, ErrorKind, Grid, Module, Runtime, precompile};

use crate::support::*;

const SOURCE: &str = "__device__ unsigned stash;
    template <class T> __global__ void put(T value) { stash = value; }
    template <class T> __global__ void take(T* x, size_t n) { if (n) *x = stash; }";

static FOLDER: OnceLock<PathBuf> = OnceLock::new();
static MODULE: LazyLock<Module> = LazyLock::new(|| Module::file(FOLDER.wait().join("stash.cu")));

cutask::kernel! {
    // SAFETY: it touches only its variable.
    unsafe fn put(value: u32);
    cuda = MODULE.clone();
    entry = "put<unsigned>";
    host = |_| ();
}

cutask::kernel! {
    // SAFETY: it checks the length.
    unsafe fn take(x: &out [u32]);
    cuda = MODULE.clone();
    entry = "take<unsigned>";
    host = |x| x.fill(42);
}

cutask::kernel! {
    // SAFETY: it is never launched.
    unsafe fn mistaken(value: f32);
    cuda = MODULE.clone();
    entry = "put<unsigned>";
    host = |_| unreachable!();
}

#[test]
#[ignore = "needs NVRTC"]
fn precompiled_kernels_need_no_source_and_keep_their_checks() {
    let folder = tempfile::tempdir().unwrap();
    let (source, out) = (folder.path().join("stash.cu"), folder.path().join("kernels"));
    FOLDER.set(folder.path().into()).unwrap();
    std::fs::write(&source, SOURCE).unwrap();
    assert_fails(precompile(&[mistaken::kernel()], &[(8, 0)], &out), ErrorKind::Signature, &["`value: f32`"]);
    // A GPU takes its cubin from the first, or PTX, and from the second a cubin or PTX.
    let files = [&[(7, 5)][..], &[(7, 5), (8, 0), (9, 0)]].map(|capabilities| {
        precompile(&[put::kernel(), take::kernel()], capabilities, &out).unwrap();
        &*std::fs::read(&out).unwrap().leak()
    });
    std::fs::remove_file(source).unwrap();

    for file in files {
        test_with(Runtime::builder().check_cuda(true).precompiled(file), async |runtime, flow| {
            let x = Data::unwritten(1)?;
            flow.launch(put(42), Grid::over(1))?.await?;
            flow.launch(take(&x), Grid::over(1))?;
            assert_eq!(contents(&x).await?, [42]);
            assert_fails(
                runtime.prepare(mistaken::kernel()).await,
                ErrorKind::Compile,
                &["not precompiled", "stash.cu"],
            );
            let cut = Runtime::builder().precompiled(&file[..file.len() - 1]).build().await;
            assert_fails(cut, ErrorKind::InvalidInput, &["damaged"]);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_kernel_that_launches_kernels_is_precompiled() {
    let out = tempfile::NamedTempFile::new().unwrap();
    precompile(&[super::whole::parent::kernel()], &[(8, 0)], &out).unwrap();
    assert!(std::fs::read(out).unwrap().windows(4).any(|bytes| bytes == b"\x7fELF"));
}

#[test]
fn capabilities_have_to_be_named() {
    for capabilities in [&[][..], &[(9, 0), (8, 60)]] {
        assert_fails(precompile(&[], capabilities, "unused"), ErrorKind::InvalidInput, &["(9, 0)"]);
    }
}
