//! NVRTC and nvcc give the same results.

use cutask::{Compiler, Data, Grid, Module};

use super::{compile, on_gpu};
use crate::support::*;

macro_rules! kernels {
    ($($name:ident = $compiler:ident;)*) => {$(
        cutask::kernel! {
            // SAFETY: every index is checked against its length.
            unsafe fn $name(input: &[f64], out: &mut [f64]);
            cuda = Module::cuda(include_str!("compilers.cu")).compiler(Compiler::$compiler);
            entry = "evaluate";
            host = |_, _| unreachable!();
        }
    )*};
}

kernels! {
    by_nvrtc = Nvrtc;
    by_nvcc = Nvcc;
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_sources_compile() {
    compile(&[by_nvrtc::kernel(), by_nvcc::kernel()]);
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn gpu_both_compilers_give_the_same_results() {
    const INPUTS: [f64; 11] =
        [0.0, -0.0, 0.1, -2.5, 3.0, 77.7, -12_345.6, 1e-42, 1e30, f64::INFINITY, f64::NAN];
    on_gpu(async |_, flow| {
        let (input, len) = (Data::from(INPUTS), 64 * INPUTS.len());
        let (first, second) = (Data::zeros(len)?, Data::zeros(len)?);
        flow.launch(by_nvrtc(&input, &first), Grid::over(INPUTS.len()))?;
        flow.launch(by_nvcc(&input, &second), Grid::over(INPUTS.len()))?;
        let (first, second) = (contents(&first).await?, contents(&second).await?);
        assert_eq!(first[..6], [0.5, 0.5, 0.5, -1.5, 3.5, 77.5]);
        let differs = |&at: &usize| {
            first[at].to_bits() != second[at].to_bits() && !(first[at].is_nan() && second[at].is_nan())
        };
        let describe = |at: usize| (at / INPUTS.len(), INPUTS[at % INPUTS.len()], first[at], second[at]);
        assert_eq!(Vec::from_iter((0..len).filter(differs).map(describe)), []);
        Ok(())
    });
}
