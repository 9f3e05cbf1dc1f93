//! People's existing CUDA code.

mod ahead;
mod compilers;
mod descriptors;
mod errors;
mod gpu_images;
mod launches;
mod sources;
mod whole;

use cutask::{Backend, Flow, Kernel, Result, Runtime};

use crate::support::test_with;

fn on_gpu(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    test_with(Runtime::builder().backend(Backend::Cuda), body);
}

/// Compiles kernels and checks their declarations, with no GPU. For that they need a twin, which
/// never runs.
fn compile(kernels: &[Kernel]) {
    test_with(Runtime::builder().backend(Backend::Host).check_cuda(true), async |runtime, _| {
        for &kernel in kernels {
            runtime.prepare(kernel).await?;
        }
        Ok(())
    });
}
