//! A warm launch stays off the heap. This is a program of its own, because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cutask::{Backend, Data, Grid, Runtime};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work, and the counter needs no allocation.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

cutask::kernel! {
    // SAFETY: it touches only first elements, if there are any.
    unsafe fn add(x: &[u32], y: &mut [u32]);
    cuda = "__global__ void add(const unsigned* x, size_t nx, unsigned* y, size_t ny) { if (nx && ny) *y += *x; }";
    host = |x, y| y[0] += x[0];
}

#[tokio::test]
#[cfg_attr(feature = "nvtx", ignore = "each range allocates its name")]
async fn warm_launches_allocate_nothing() -> cutask::Result<()> {
    const BURST: usize = 100;

    let runtime = Runtime::new().await?;
    let (flow, x, y) = (runtime.flow(), Data::from([1]), Data::from([0]));
    let mut counts = Vec::with_capacity(10);
    for _ in 0..10 {
        let before = ALLOCATIONS.get();
        for _ in 0..BURST {
            flow.launch(add(&x, &y), Grid::over(1))?;
        }
        counts.push(ALLOCATIONS.get() - before);
        flow.fence().await?;
    }
    assert_eq!(y.read().await?[0], 1000);

    // The CPU backend copies each launch's arguments for its worker, and its queue may still grow.
    let allowed = if runtime.backend() == Backend::Cuda { 0 } else { BURST + 8 };
    assert!(counts[0] > allowed && counts[9] <= allowed, "{counts:?}");
    Ok(())
}
