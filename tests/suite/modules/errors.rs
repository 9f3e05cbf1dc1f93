//! Code that does not compile, or disagrees with its declaration.

use cutask::{Data, ErrorKind, Grid, Runtime};

use crate::support::kernels::increment;
use crate::support::*;

cutask::kernel! {
    // SAFETY: it does nothing.
    unsafe fn narrow(stride: usize);
    cuda = "#include <stdint.h>\n__global__ void narrow(uint32_t stride) {}";
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: it does nothing.
    unsafe fn not_const(weights: &[f32]);
    cuda = "__global__ void not_const(float* weights, size_t n) {}";
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: it does nothing.
    unsafe fn misnamed(n: i32);
    cuda = "__global__ void other(int n) {}";
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: it does not compile.
    unsafe fn broken(x: &mut [u32]);
    cuda = "__global__ void broken(unsigned* x, size_t n) {\n  undeclared();\n}";
    host = |_| unreachable!();
}

#[test]
#[ignore = "needs NVRTC"]
fn a_wrong_declaration_names_the_parameter() {
    test_with(Runtime::builder().check_cuda(true), async |runtime, _| {
        assert_fails(runtime.prepare(narrow::kernel()).await, ErrorKind::Signature, &["stride", "usize"]);
        assert_fails(runtime.prepare(not_const::kernel()).await, ErrorKind::Signature, &["weights", "const"]);
        assert_fails(runtime.prepare(misnamed::kernel()).await, ErrorKind::Signature, &["misnamed"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_compile_error_carries_the_log_and_travels_with_the_data() {
    test_with(Runtime::builder().check_cuda(true), async |_, flow| {
        let (x, y) = (Data::from([1u32]), Data::from([1u32]));
        let failed = flow.launch(broken(&x), Grid::over(1))?.await;
        assert_fails(failed, ErrorKind::Compile, &["(2)", "undeclared", file!()]);
        assert_fails(x.read().await, ErrorKind::Compile, &["undeclared"]);
        increment(&flow, &y)?;
        assert_eq!(contents(&y).await?, [2]);
        Ok(())
    });
}
