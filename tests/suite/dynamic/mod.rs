//! `cutask::dynamic`, and the rest of what bindings to other languages build on.

mod adoption;
mod blocks;
mod conditions;
mod data;
mod deadlocks;
#[cfg(target_os = "linux")]
mod fake_streams;
mod gpu_foreign;
mod holds;
mod kernels;
mod maps;
mod operations;
mod places;
mod signatures;
mod sites;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use cudarc::driver::sys;
use cutask::dynamic::{self, Block, DType, Data, Span};
use cutask::{Error, ErrorKind, Flow, Place, Result, Runtime, Task};

use crate::support::{assert_fails, kernels::increment};

fn array<T: Pod>(values: &[T]) -> Data {
    Data::from_bytes(DType::of::<T>().unwrap(), values.len(), cast_slice(values)).unwrap()
}

async fn values<T: Pod>(data: &Data) -> Result<Vec<T>> {
    assert_eq!(Some(data.dtype()), DType::of::<T>());
    let guard = data.read().await?;
    Ok(guard.bytes().unwrap().chunks(size_of::<T>()).map(pod_read_unaligned).collect())
}

/// Adds one to every `u32`, with a typed kernel.
#[track_caller]
fn bump(flow: &Flow, x: &Data) -> Result<Task> {
    increment(flow, &x.typed().unwrap())
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, parts: &[&str]) -> Error {
    assert_fails(result, ErrorKind::InvalidInput, parts)
}

/// The elements of a span, with any gaps.
///
/// # Safety
/// The span is of host memory, and lasts for `'a`. It is written only if it is writable.
unsafe fn elements<'a, T: Pod>(span: &Span) -> &'a mut [T] {
    assert_eq!((Some(span.dtype()), span.is_writable()), (DType::of::<T>(), true));
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(span.address() as *mut T, span.len()) }
}

/// The same, as a copy.
///
/// # Safety
/// The span is of host memory, and is valid now.
unsafe fn copied<T: Pod>(span: &Span) -> Vec<T> {
    assert_eq!(Some(span.dtype()), DType::of::<T>());
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts(span.address() as *const T, span.len()) }.to_vec()
}

/// Opens a block with one access.
async fn open(flow: &Flow, access: dynamic::Access) -> Result<(Block, Span, Task)> {
    // SAFETY: the tests use a span only as declared, and on its block's stream.
    let (block, span, task) = unsafe { dynamic::open_block(flow, access) }?.await?;
    Ok((block, span.unwrap(), task))
}

/// Copies within a block of the first device or of the host.
///
/// # Safety
/// Both spans are the block's own, and do not overlap.
unsafe fn copy_in(runtime: &Runtime, block: &Block, from: &Span, to: &Span) -> Result<()> {
    assert_eq!((from.len(), from.dtype(), to.is_writable()), (to.len(), to.dtype(), true));
    let (bytes, from, to) = (to.len() * to.dtype().size(), from.address(), to.address());
    let _entered = runtime.enter(&Place::device(0))?;
    // SAFETY: by the caller's promise. Without a CUDA stream, device memory is the host's.
    unsafe {
        match block.stream() {
            Some(it) => sys::cuMemcpyDtoDAsync_v2(to, from, bytes, it.cu_stream().cast()).result().unwrap(),
            None => (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes),
        }
    }
    Ok(())
}

/// An array of the caller's, which knows whether it is lent.
struct Memory(Arc<[AtomicU32]>);

impl Memory {
    fn new(values: &[u32]) -> Self {
        Self(values.iter().copied().map(AtomicU32::new).collect())
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    fn adopt(&self, runtime: &Runtime) -> Result<Data> {
        // SAFETY: the owner keeps the words, and the tests look at them only when no task does.
        unsafe { dynamic::adopt_host(runtime, self.address(), DType::U32, self.0.len(), Arc::clone(&self.0)) }
    }

    fn is_lent(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn values(&self) -> Vec<u32> {
        self.0.iter().map(|word| word.load(SeqCst)).collect()
    }
}

/// Waits until an owner that is given up now has been dropped, by when those that were given up earlier have too.
async fn owners_dropped(runtime: &Runtime) -> Result<()> {
    let memory = Memory::new(&[0]);
    drop(memory.adopt(runtime)?);
    crate::support::until(|| !memory.is_lent()).await;
    Ok(())
}
