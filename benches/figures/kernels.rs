//! The declarations of `kernels.cu`.

use std::sync::LazyLock;
use std::time::Duration;

use cutask::{Module, Runtime, kernel};

use crate::Result;

pub const SOURCE: &str = include_str!("kernels.cu");
static MODULE: LazyLock<Module> = LazyLock::new(|| SOURCE.into());

/// The elements of a task's buffer, which is 1 KiB.
pub const WORDS: usize = 256;

/// What `bump`, `mix2` and `mix3` make of their inputs.
pub fn combine(inputs: &[u32]) -> u32 {
    let weights: &[u32] = if inputs.len() == 2 { &[3, 6] } else { &[3, 5, 7] };
    inputs
        .iter()
        .zip(weights)
        .fold(1, |sum: u32, (input, weight)| sum.wrapping_add(input.wrapping_mul(*weight)))
}

/// What `count` runs of `bump` make of zero.
pub fn bumped(count: usize) -> u32 {
    (0..count).fold(0, |value, _| combine(&[value]))
}

pub fn check(what: &str, right: bool) -> Result {
    if right { Ok(()) } else { Err(format!("{what} gave a wrong result").into()) }
}

fn linger(nanos: u64) {
    if nanos > 0 {
        std::thread::sleep(Duration::from_nanos(nanos));
    }
}

kernel! {
    // SAFETY: it touches only the first element, if there is one.
    pub unsafe fn bump(nanos: u64, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |nanos, x| {
        linger(nanos);
        x[0] = combine(&[x[0]]);
    };
}

kernel! {
    // SAFETY: it touches only first elements, if there are any.
    pub unsafe fn mix2(nanos: u64, out: &mut [u32], a: &[u32], b: &[u32]);
    cuda = MODULE.clone();
    host = |nanos, out, a, b| {
        linger(nanos);
        out[0] = combine(&[a[0], b[0]]);
    };
}

kernel! {
    // SAFETY: it touches only first elements, if there are any.
    pub unsafe fn mix3(nanos: u64, out: &mut [u32], a: &[u32], b: &[u32], c: &[u32]);
    cuda = MODULE.clone();
    host = |nanos, out, a, b, c| {
        linger(nanos);
        out[0] = combine(&[a[0], b[0], c[0]]);
    };
}

kernel! {
    // SAFETY: its loop stays below the length.
    pub unsafe fn increment(nanos: u64, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |nanos, x| {
        linger(nanos);
        x.iter_mut().for_each(|x| *x = x.wrapping_add(1));
    };
}

kernel! {
    /// It has a module of its own, which `prepare` leaves out.
    // SAFETY: it touches only the first element, if there is one.
    pub unsafe fn apart(x: &mut [u32]);
    cuda = "__global__ void apart(unsigned* x, size_t n) { if (n) ++*x; }";
    host = |x| x[0] += 1;
}

pub async fn prepare(runtime: &Runtime) -> Result {
    for kernel in [bump::kernel(), mix2::kernel(), mix3::kernel(), increment::kernel()] {
        runtime.prepare(kernel).await?;
    }
    Ok(())
}
