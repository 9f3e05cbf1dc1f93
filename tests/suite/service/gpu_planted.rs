//! Faults that a bundle's `run sanitize` has to catch before it is believed. Nothing else runs them.

use cutask::{Data, Grid};

use crate::support::test;

cutask::kernel! {
    // SAFETY: none, on purpose: it reads past its slice.
    unsafe fn overrun(x: &mut [u32]);
    cuda = "__global__ void overrun(unsigned* x, size_t n) { x[0] = x[n]; }";
}

cutask::kernel! {
    // SAFETY: it stays inside its slice, and only races with itself.
    unsafe fn race(x: &mut [u32]);
    cuda = r#"
        __global__ void race(unsigned* x, size_t n) {
            __shared__ volatile unsigned shared;
            shared = threadIdx.x;
            if (threadIdx.x < n) x[threadIdx.x] = shared;
        }"#;
}

#[test]
#[ignore = "for compute-sanitizer"]
fn memcheck() {
    test(async |_, flow| flow.launch(overrun(&Data::zeros(64)?), Grid::over(1))?.await);
}

#[test]
#[ignore = "for compute-sanitizer"]
fn racecheck() {
    test(async |_, flow| flow.launch(race(&Data::zeros(64)?), Grid::new(1, 64))?.await);
}
