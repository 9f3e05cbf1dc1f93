//! Compiles the benchmark's kernels with the toolkit that cuda-async needs anyway.

use std::env;
use std::path::Path;
use std::process::Command;

const KERNELS: &str = "../../figures/kernels.cu";

fn main() {
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let toolkit = env::var_os("CUDA_HOME").expect("CUDA_HOME must name a CUDA 13 toolkit");
    let image = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.fatbin");
    let mut nvcc = Command::new(Path::new(&toolkit).join("bin/nvcc"));
    let status = nvcc.args(["-fatbin", "-arch=all-major", KERNELS, "-o"]).arg(image).status();
    assert!(status.expect("nvcc cannot start").success(), "nvcc failed");
}
