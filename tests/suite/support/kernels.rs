//! Kernels and stream work that many tests use.

use std::sync::LazyLock;

use cudarc::driver::sys;
use cutask::{BoxError, Data, Flow, Grid, Module, Result, StreamContext, Task};

pub const SOURCE: &str = include_str!("kernels.cu");

pub static MODULE: LazyLock<Module> = LazyLock::new(|| Module::cuda(SOURCE));

cutask::kernel! {
    /// x += amount
    // SAFETY: every index is checked against its length.
    pub unsafe fn add(amount: u32, x: &mut [u32]);
    cuda = MODULE.clone();
    host = |amount, x| x.iter_mut().for_each(|x| *x = x.wrapping_add(amount));
}

cutask::kernel! {
    /// x = value
    // SAFETY: every index is checked against its length.
    pub unsafe fn fill(value: u32, x: &out [u32]);
    cuda = MODULE.clone();
    host = |value, x| x.fill(value);
}

cutask::kernel! {
    /// c = a + b, where a missing element is zero.
    // SAFETY: every index is checked against its length.
    pub unsafe fn sum(a: &[u32], b: &[u32], c: &out [u32]);
    cuda = MODULE.clone();
    host = |a, b, c| {
        for (i, c) in c.iter_mut().enumerate() {
            *c = a.get(i).unwrap_or(&0).wrapping_add(*b.get(i).unwrap_or(&0));
        }
    };
}

/// Adds one to every element.
#[track_caller]
pub fn increment(flow: &Flow, x: &Data<u32>) -> Result<Task> {
    flow.launch(add(1, x), Grid::over(x.len()))
}

/// Copies device memory from within a stream task.
///
/// # Safety
/// The task may write `bytes` at `to` and read as many at `from`, and the two do not overlap.
pub unsafe fn copy_on(stream: &StreamContext, to: u64, from: u64, bytes: usize) -> Result<(), BoxError> {
    // SAFETY: by the caller's promise. Without a CUDA stream, device memory is the host's.
    unsafe {
        match stream.cu_stream() {
            Some(raw) => sys::cuMemcpyDtoDAsync_v2(to, from, bytes, raw.cast()).result()?,
            None => (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes),
        }
    }
    Ok(())
}
