//! Files with host code, the variables that a module's kernels share, and kernels that launch kernels.

use std::sync::LazyLock;

use cutask::{Data, ErrorKind, Grid, Module, Runtime};

use super::{compile, on_gpu};
use crate::support::*;

static WHOLE: LazyLock<Module> =
    LazyLock::new(|| Module::cuda(include_str!("whole.cu")).instance("take<int>"));

const TEMPLATES: &str = "__device__ int stash, table[2] = {5, 6};
    template <class T> __global__ void put(T* x, size_t n) { if (n) stash = *x; }
    template <class T> __global__ void take(T* x, size_t n) { if (n) *x = stash + 1; }
    template <int N> __global__ void look(int* x, size_t n) { if (n) *x = N * table[n % 2]; }";
static UNLISTED: LazyLock<Module> = LazyLock::new(|| TEMPLATES.into());
static LISTED: LazyLock<Module> =
    LazyLock::new(|| UNLISTED.clone().instance("put<int>").instance("take<int>"));

const NESTED: &str = "__global__ void child(int* x) { atomicAdd(x, 1); }
    __global__ void parent(int* x, size_t n) { if (n) child<<<2, 3>>>(x); }";
const ASSERTS: &str = "__global__ void check(int* x, size_t n) { assert(n > 5); if (n) *x = 1; }";

macro_rules! kernels {
    ($($name:ident = $module:expr, $entry:literal;)*) => {$(
        cutask::kernel! {
            // SAFETY: it touches only the first element, if there is one.
            pub unsafe fn $name(x: &mut [i32]);
            cuda = $module;
            entry = $entry;
            host = |_| unreachable!();
        }
    )*};
}

kernels! {
    rotate = WHOLE.clone(), "rotate";
    put = WHOLE.clone(), "put";
    take = WHOLE.clone(), "take<int>";
    put_unlisted = UNLISTED.clone(), "put<int>";
    take_unlisted = UNLISTED.clone(), "take<int>";
    look_once = UNLISTED.clone(), "look<1>";
    look_twice = UNLISTED.clone(), "look<2>";
    put_listed = LISTED.clone(), "put<int>";
    take_listed = LISTED.clone(), "take<int>";
    parent = NESTED, "parent";
    relocatable = Module::cuda(NESTED).option("-rdc=true"), "parent";
    speak = r#"__global__ void speak(int* x, size_t n) { if (n) printf("the kernel has %d\n", *x); }"#, "speak";
    unchecked = Module::cuda(ASSERTS).define("NDEBUG", 1), "check";
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_sources_compile() {
    compile(&[
        put::kernel(),
        take_listed::kernel(),
        look_twice::kernel(),
        parent::kernel(),
        unchecked::kernel(),
    ]);
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn gpu_kernels_of_a_program_run_without_its_main() {
    on_gpu(async |_, flow| {
        let (x, one) = (Data::from([0]), Grid::over(1));
        for call in [rotate(&x), put(&x), take(&x)] {
            flow.launch(call, one)?;
        }
        assert_eq!(contents(&x).await?, [43]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_instances_share_variables_or_are_refused() {
    on_gpu(async |runtime, flow| {
        let (x, one) = (Data::from([41]), Grid::over(1));
        flow.launch(put_listed(&x), one)?;
        flow.launch(take_listed(&x), one)?;
        assert_eq!(contents(&x).await?, [42]);

        runtime.prepare(put_unlisted::kernel()).await?;
        let refused = runtime.prepare(take_unlisted::kernel()).await;
        assert_fails(refused, ErrorKind::Unsupported, &["`stash`", "`put<int>`", "Module::instance"]);
        flow.launch(look_once(&x), one)?;
        flow.launch(look_twice(&x), one)?;
        assert_eq!(contents(&x).await?, [12]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn gpu_kernels_launch_kernels() {
    // From then on, green contexts of the process share two more SMs.
    alone(async |runtime, flow| {
        assert_eq!(runtime.backend(), cutask::Backend::Cuda);
        let (x, one) = (Data::from([0]), Grid::over(1));
        flow.launch(relocatable(&x), one)?;
        assert_eq!(contents(&x).await?, [6]);
        for _ in 0..10 {
            (0..40).try_for_each(|_| flow.launch(parent(&x), one).map(drop))?;
            flow.fence().await?;
        }
        assert_eq!(contents(&x).await?, [6 * 401]);
        flow.replay(&flow.record(|flow| flow.launch(parent(&x), one)).await?)?;
        assert_eq!(contents(&x).await?, [6 * 402]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_asserts_are_off_under_ndebug() {
    on_gpu(async |_, flow| {
        let x = Data::from([0]);
        flow.launch(unchecked(&x), Grid::over(1))?;
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_printf_is_out_by_the_shutdown() {
    let body = || {
        on_gpu(async |runtime, flow| {
            flow.launch(speak(&Data::from([7])), Grid::over(1))?;
            runtime.shutdown().await.map(drop)
        });
    };
    let printed = output_of_child(std::any::type_name_of_val(&body), &[], body);
    assert!(printed.is_none_or(|text| text.contains("the kernel has 7")));
}

fn assert_is_refused(kind: ErrorKind, parts: &[&str]) {
    test_with(Runtime::builder().check_cuda(true).kernel_cache(None), async |runtime, _| {
        assert_fails(runtime.prepare(rotate::kernel()).await, kind, parts);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_missing_nvcc_is_named() {
    with_env(&[("CUTASK_NVCC", "/nowhere/nvcc")], || {
        assert_is_refused(ErrorKind::Compile, &["iostream", "needs nvcc", "conda", "toolkit", "CUTASK_NVCC"]);
    });
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_missing_host_compiler_is_named() {
    with_env(&[("NVCC_PREPEND_FLAGS", "-ccbin=/nowhere/g++")], || {
        assert_is_refused(ErrorKind::Compile, &["host C++ compiler", "apt install g++"]);
    });
}
