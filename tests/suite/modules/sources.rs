//! Headers, templates, variables and raw pointers in CUDA C++.

use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use cutask::{Data, ErrorKind, Grid, Module, f16};

use super::{compile, on_gpu};
use crate::support::*;

static TOOLKIT: LazyLock<Module> = LazyLock::new(|| Module::cuda(include_str!("sources.cu")));

static VARIABLES: LazyLock<Module> = LazyLock::new(|| {
    Module::cuda(
        "__constant__ int coefficients[3];
        __device__ unsigned calls;
        __global__ void polynomial(int* x, size_t n) {
            size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
            if (i < n) x[i] = coefficients[0] + x[i] * (coefficients[1] + x[i] * coefficients[2]);
        }
        __global__ void count() { atomicAdd(&calls, 1); }",
    )
});

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    unsafe fn square(x: &mut [f16]);
    cuda = TOOLKIT.clone();
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: every index is checked against its length, and the block against CUB's.
    unsafe fn block_sums(x: &[i64], sums: &out [i64]);
    cuda = TOOLKIT.clone();
    entry = "stats::block_sums<long long, 128>";
    host = |_, _| unreachable!();
}

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    unsafe fn polynomial(#[symbol] coefficients: &[i32], x: &mut [i32]);
    cuda = VARIABLES.clone();
    host = |_, _| unreachable!();
}

cutask::kernel! {
    // SAFETY: it touches only its variable.
    unsafe fn count(#[symbol] calls: &mut [u32]);
    cuda = VARIABLES.clone();
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: it uses `n` elements behind each pointer.
    unsafe fn legacy(n: i32, x: *const u32, y: *mut u32);
    cuda = r#"extern "C" __global__ void legacy(int n, const unsigned* x, unsigned* y) {
        if (threadIdx.x < n) y[threadIdx.x] = 3 * x[threadIdx.x];
    }"#;
    host = |n, x, y| {
        // SAFETY: the launch promises `n` elements behind each pointer.
        (0..n as usize).for_each(|i| unsafe { *y.add(i) = 3 * *x.add(i) });
    };
}

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn the_sources_compile() {
    compile(&[
        square::kernel(),
        block_sums::kernel(),
        polynomial::kernel(),
        count::kernel(),
        legacy::kernel(),
    ]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_file_finds_its_headers_and_defines() {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    cutask::kernel! {
        // SAFETY: every index is checked against its length.
        unsafe fn digits(x: &out [u32]);
        cuda = Module::file(FOLDER.wait().join("digits.cu"))
            .include_dir(FOLDER.wait().join("include"))
            .header("given.h", "#define GIVEN 300")
            .define("DEFINED", 4000);
        host = |x| x.fill(4321);
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("include")).unwrap();
    let source = r#"
        #include "beside.h"
        #include <searched.h>
        #include "given.h"
        static_assert(BESIDE + SEARCHED + GIVEN + DEFINED == 4321);
        __global__ void digits(unsigned* x, size_t n) { if (n) *x = BESIDE + SEARCHED + GIVEN + DEFINED; }"#;
    for (name, text) in [
        ("digits.cu", source),
        ("beside.h", "#define BESIDE 1"),
        ("include/searched.h", "#define SEARCHED 20"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    FOLDER.set(folder.path().into()).unwrap();
    test_with(cutask::Runtime::builder().check_cuda(true), async |_, flow| {
        let x = Data::unwritten(1)?;
        flow.launch(digits(&x), Grid::over(1))?;
        assert_eq!(contents(&x).await?, [4321]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_half_arithmetic_rounds_as_on_the_host() {
    on_gpu(async |_, flow| {
        let values: Vec<_> = (0..1000).map(|i| f16::from_f32(i as f32 / 7.0)).collect();
        let x = Data::from(values.clone());
        flow.launch(square(&x), Grid::over(x.len()))?;
        let wanted: Vec<_> = values.iter().map(|x| f16::from_f32(x.to_f32() * x.to_f32())).collect();
        assert_eq!(contents(&x).await?, wanted);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_cub_reduces_in_a_namespaced_template() {
    on_gpu(async |_, flow| {
        let values: Vec<i64> = (0..1000).map(|i| (i - 400) * i * 1_000_003).collect();
        let (x, sums) = (Data::from(values.clone()), Data::unwritten(8)?);
        flow.launch(block_sums(&x, &sums), Grid::over(1000).block(128))?;
        let wanted: Vec<i64> = values.chunks(128).map(|block| block.iter().sum()).collect();
        assert_eq!(contents(&sums).await?, wanted);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_constants_hold_each_launchs_own_data() {
    on_gpu(async |runtime, flow| {
        let arrays: Vec<Data<i32>> = (0..30).map(|_| (0..500).collect()).collect();
        for (x, k) in arrays.iter().zip(0..) {
            runtime.flow().launch(polynomial(&Data::from([k, -2, 3 * k]), x), Grid::over(500))?;
        }
        for (x, k) in arrays.iter().zip(0..) {
            assert_eq!(contents(x).await?, (0..500).map(|x| 3 * k * x * x - 2 * x + k).collect::<Vec<_>>());
        }
        let short = async { flow.launch(polynomial(&Data::from([1, 2]), &arrays[0]), Grid::over(1))?.await };
        assert_fails(short.await, ErrorKind::InvalidInput, &["coefficients"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_device_variables_are_tracked_data() {
    on_gpu(async |_, flow| {
        let (first, second) = (Data::from([1000u32]), Data::<u32>::zeros(1)?);
        for _ in 0..10 {
            flow.launch(count(&first), Grid::new(2, 32))?;
            flow.launch(count(&second), Grid::new(1, 5))?;
        }
        assert_eq!([contents(&first).await?, contents(&second).await?], [[1640], [50]]);
        Ok(())
    });
}

#[test]
fn raw_pointer_kernels_keep_order() {
    test(async |_, flow| {
        let (x, y) = (Data::from([1u32, 2, 3]), Data::from([0u32, 0, 7]));
        // SAFETY: the counts fit the data.
        unsafe {
            flow.launch_unchecked(legacy(2, &x, &y), Grid::new(1, 32))?;
            flow.launch_unchecked(legacy(1, &y, &x), Grid::new(1, 32))?;
        }
        assert_eq!([contents(&x).await?, contents(&y).await?], [[9, 2, 3], [3, 6, 7]]);
        Ok(())
    });
}
