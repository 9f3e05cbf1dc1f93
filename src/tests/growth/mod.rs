//! Work and memory follow the job, not what came before. Both are counted, each test in a process of its own.

mod graphs;
mod leftovers;
mod parts;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Builder, Result, Runtime};

static STEPS: AtomicUsize = AtomicUsize::new(0);
static HEAP: AtomicUsize = AtomicUsize::new(0);

/// A step of work is a visit to a tree's node, a look at an array's id, a lock of a task, an array or a scope,
/// or 256 bytes that are allocated.
#[inline]
pub fn count_step() {
    STEPS.fetch_add(1, Relaxed);
}

struct Counting;

// SAFETY: the system's allocator does the work, and the counters need no allocation.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        STEPS.fetch_add(layout.size().div_ceil(256), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that are allocated now.
fn heap() -> usize {
    HEAP.load(Relaxed)
}

async fn steps_of(work: impl Future<Output = Result<()>>) -> Result<usize> {
    let before = STEPS.load(Relaxed);
    work.await.map(|()| STEPS.load(Relaxed) - before)
}

/// Asserts that a job of eight times the `size` takes far less than 64 times the steps. Waits for memory add some.
async fn assert_linear(what: &str, size: usize, job: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    // Kernels are loaded and pools filled by the first.
    job(size).await?;
    let (small, large) = (steps_of(job(size)).await?, steps_of(job(8 * size)).await?);
    println!("{what}: {small} steps, and then {large}");
    assert!(large < 32 * small, "{what} takes {small} steps at {size}, and {large} at eight times that");
    Ok(())
}

/// The watchdog would count steps for as long as a test takes.
fn builder() -> Builder {
    Runtime::builder().slow_task(None)
}
