//! Code that is already compiled: PTX, cubins and fatbins.

use std::process::Command;
use std::sync::LazyLock;

use cutask::{Data, ErrorKind, Grid, Module, Probe};

use super::on_gpu;
use crate::support::*;

const SOURCE: &str = r#"
    __constant__ unsigned offset;
    extern "C" __global__ void scale(unsigned factor, unsigned* x, size_t n) {
        if (threadIdx.x < n) x[threadIdx.x] *= factor;
    }
    extern "C" __global__ void shift(unsigned* x, size_t n) {
        if (threadIdx.x < n) x[threadIdx.x] += offset;
    }"#;

/// What `nvcc` makes of [`SOURCE`] for the first GPU.
fn nvcc(format: &str) -> Vec<u8> {
    let (major, minor) = Probe::new().devices()[0].compute_capability().unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.cu"), SOURCE).unwrap();
    let output = Command::new("nvcc")
        .args([format, &format!("-arch=sm_{major}{minor}"), "-o", "out", "in.cu"])
        .current_dir(&folder)
        .output()
        .expect("nvcc is on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(folder.path().join("out")).unwrap()
}

macro_rules! binary_tests {
    ($($name:ident: $format:literal;)*) => {$(
        #[test]
        #[ignore = "needs a GPU and nvcc"]
        fn $name() {
            static MODULE: LazyLock<Module> = LazyLock::new(|| Module::binary(nvcc($format)));
            cutask::kernel! {
                // SAFETY: every index is checked against its length.
                unsafe fn scale(factor: u32, x: &mut [u32]);
                cuda = MODULE.clone();
            }
            cutask::kernel! {
                // SAFETY: every index is checked against its length.
                unsafe fn shift(x: &mut [u32], #[symbol] offset: &[u32]);
                cuda = MODULE.clone();
            }
            cutask::kernel! {
                // SAFETY: it is never launched.
                unsafe fn wide(factor: u64, x: &mut [u32]);
                cuda = MODULE.clone();
                entry = "scale";
            }
            cutask::kernel! {
                // SAFETY: it is never launched.
                unsafe fn absent(x: &mut [u32]);
                cuda = MODULE.clone();
            }
            on_gpu(async |runtime, flow| {
                let x = Data::from([1u32, 2, 3]);
                flow.launch(scale(10, &x), Grid::over(3))?;
                flow.launch(shift(&x, &Data::from([4])), Grid::over(3))?;
                assert_eq!(contents(&x).await?, [14, 24, 34]);
                assert_fails(runtime.prepare(wide::kernel()).await, ErrorKind::Signature, &["factor"]);
                assert_fails(runtime.prepare(absent::kernel()).await, ErrorKind::Signature, &["absent"]);
                Ok(())
            });
        }
    )*};
}

binary_tests! {
    a_cubin_runs_and_is_checked: "-cubin";
    a_fatbin_runs_and_is_checked: "-fatbin";
}

#[test]
#[ignore = "needs a GPU"]
fn ptx_runs_and_is_checked() {
    cutask::kernel! {
        // SAFETY: it checks the length.
        unsafe fn store(value: u32, x: &mut [u32]);
        cuda = Module::ptx(include_str!("store.ptx"));
    }
    cutask::kernel! {
        // SAFETY: it is never launched.
        unsafe fn wide(value: u64, x: &mut [u32]);
        cuda = Module::ptx(include_str!("store.ptx"));
        entry = "store";
    }
    cutask::kernel! {
        // SAFETY: it does not load.
        unsafe fn garbled(value: u32, x: &mut [u32]);
        cuda = Module::ptx(include_str!("store.ptx").replace("setp", "nonsense"));
        entry = "store";
    }
    on_gpu(async |runtime, flow| {
        assert_fails(runtime.prepare(wide::kernel()).await, ErrorKind::Signature, &["value"]);
        assert_fails(runtime.prepare(garbled::kernel()).await, ErrorKind::Compile, &[]);
        let x = Data::from([1u32, 2]);
        flow.launch(store(7, &x), Grid::over(1))?;
        assert_eq!(contents(&x).await?, [7, 2]);
        Ok(())
    });
}
