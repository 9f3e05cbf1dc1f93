//! A warm launch stays off the heap. This is a program of its own, because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cutask::{Backend, Data, Flow, Grid, Place, Result, Runtime};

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

/// Fewer than a lane takes. The tasks beyond that could be held, which allocates.
const BURST: usize = 50;
/// A lane makes its events as it first needs them. This many bursts fill every lane of two devices.
const BURSTS: usize = 200;

/// How often this thread allocates in each burst of launches on new data.
async fn bursts(flow: &Flow) -> Result<[usize; BURSTS]> {
    let (x, y, mut counts) = (Data::from([1]), Data::from([0]), [0; BURSTS]);
    for count in &mut counts {
        let before = ALLOCATIONS.get();
        for _ in 0..BURST {
            flow.launch(add(&x, &y), Grid::over(1))?;
        }
        *count = ALLOCATIONS.get() - before;
        flow.fence().await?;
    }
    assert_eq!(y.read().await?[0] as usize, BURSTS * BURST);
    Ok(counts)
}

/// Asserts that the cheapest burst on `flow` costs no more than on a plain flow. The others may have grown a queue.
/// The runtime does not batch, which on the CPU backend would spare some bursts their copies by chance.
async fn assert_as_cheap_as_plain(runtime: &Runtime, flow: &Flow) -> Result<()> {
    let (plain, counts) = (bursts(&runtime.flow()).await?, bursts(flow).await?);
    assert!(counts.iter().min() <= plain.iter().min(), "{counts:?} against {plain:?}");
    Ok(())
}

#[tokio::test]
#[cfg_attr(feature = "nvtx", ignore = "each range allocates its name")]
async fn warm_launches_allocate_nothing() -> Result<()> {
    for batching in [false, true] {
        let runtime = Runtime::builder().batching(batching).build().await?;
        let counts = bursts(&runtime.flow()).await?;

        // The CPU backend copies each launch's arguments for its worker.
        let allowed = if runtime.backend() == Backend::Cuda { 0 } else { BURST };
        // Any one burst can be the first to need an event, or wait for a device that has fallen behind.
        let warm = counts.iter().filter(|&&count| count <= allowed).count();
        assert!(counts[0] > allowed && warm >= BURSTS / 10, "batching {batching}: {counts:?}");
    }
    Ok(())
}

#[tokio::test]
#[cfg_attr(feature = "nvtx", ignore = "each range allocates its name")]
async fn a_finished_wait_for_adds_no_allocation() -> Result<()> {
    let runtime = Runtime::builder().batching(false).build().await?;
    let (earlier, flow) = (runtime.flow(), runtime.flow());
    earlier.launch(add(&Data::from([1]), &Data::from([0])), Grid::over(1))?;
    flow.wait_for(&earlier.fence())?;
    flow.fence().await?;
    assert_as_cheap_as_plain(&runtime, &flow).await
}

#[tokio::test]
#[cfg_attr(feature = "nvtx", ignore = "each range allocates its name")]
async fn choosing_a_device_adds_no_allocation() -> Result<()> {
    let two_devices = match Runtime::new().await?.backend() {
        Backend::Cuda => Runtime::builder().gpus([0, 0]),
        _ => Runtime::builder().host_devices(2),
    };
    let runtime = two_devices.batching(false).build().await?;
    assert_as_cheap_as_plain(&runtime, &runtime.flow().on(Place::any())).await
}
