//! Several copies of the libraries on one machine.

use std::sync::mpsc;

use cutask::linalg::{with_cublas, with_cusolver};
use cutask::{ErrorKind, Flow, Result};

use crate::fake_gpu::Fake;
use crate::support::assert_fails;

/// A handle is the version of CUDA that its library is for.
const SOURCE: &str = "
    int cublasGetProperty(int which, int *value) { return *value = which ? 99 : CUDA, 0; }
    int cusolverGetProperty(int which, int *value) { return *value = which ? 99 : CUDA - 1, 0; }
    int cublasCreate_v2(long *handle) { return *handle = CUDA, 0; }
    int cusolverDnCreate(long *handle) { return *handle = CUDA, 0; }
";

fn install(folder: &str, define: &str, names: &[&str]) {
    let table = include_str!("../../../src/interop/linalg/api.rs").lines();
    let others = table.filter_map(|line| line.split_once(" = cu")?.1.split_once('(')).map(|(name, _)| name);
    let source: String = others
        .filter(|name| !SOURCE.contains(name))
        .map(|name| format!("int cu{name}(void) {{ return 0; }}\n"))
        .collect();
    Fake { source: &(source + SOURCE), defines: &[define], names }.install_below(folder);
}

/// It is found first, and has the names with no version too.
fn install_toolkit_13() {
    install(
        "lib64",
        "-DCUDA=13",
        &["libcublas.so.13", "libcublas.so", "libcusolver.so.12", "libcusolver.so"],
    );
}

fn install_wheels_12() {
    install("lib", "-DCUDA=12", &["libcublas.so.12", "libcusolver.so.11"]);
}

/// Those of the cuBLAS and the cuSOLVER that a task gets.
async fn versions(flow: &Flow) -> Result<[Result<usize>; 2]> {
    let (sender, receiver) = mpsc::channel();
    // SAFETY: the closure uses no data, and keeps only the handles' addresses.
    let task = unsafe {
        flow.stream_task((), move |context, ()| {
            sender
                .send([with_cublas(context, |it| it.addr()), with_cusolver(context, |it| it.addr())])
                .unwrap();
            Ok(())
        })
    };
    task?.await.map(|()| receiver.recv().unwrap())
}

async fn assert_chosen(flow: &Flow, version: usize) -> Result<()> {
    install_toolkit_13();
    install_wheels_12();
    let [blas, solver] = versions(flow).await?;
    assert_eq!([blas?, solver?], [version; 2]);
    Ok(())
}

#[test]
fn a_copy_that_is_too_new_for_the_driver_is_passed_over() {
    Fake::default().with_driver(async |_, flow| assert_chosen(&flow, 12).await);
}

#[test]
fn a_new_driver_takes_the_first_copy() {
    Fake { defines: &["-DVERSION=13000"], ..Fake::default() }
        .with_driver(async |_, flow| assert_chosen(&flow, 13).await);
}

#[test]
fn a_copy_that_is_too_new_for_the_gpu_is_passed_over() {
    Fake { defines: &["-DVERSION=13000", "-DFIRST_MAJOR=7"], ..Fake::default() }
        .with_driver(async |_, flow| assert_chosen(&flow, 12).await);
}

#[test]
fn if_none_suits_the_error_says_what_to_install() {
    Fake::default().with_driver(async |_, flow| {
        install_toolkit_13();
        let [blas, solver] = versions(&flow).await?;
        let why = "is for CUDA 13, but the driver supports only CUDA 12";
        assert_fails(blas, ErrorKind::Unavailable, &[why, "nvidia-cublas-cu12", "CUTASK_CUBLAS"]);
        assert_fails(solver, ErrorKind::Unavailable, &[why, "nvidia-cusolver-cu12"]);
        Ok(())
    });
}
