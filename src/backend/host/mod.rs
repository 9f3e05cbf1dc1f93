//! The CPU backend: devices with memory of their own, and in-order streams on worker threads.

mod graph;
mod stream;

use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

pub(crate) use self::stream::run_twin;
use self::stream::{Fault, Op, Point, Worker};
use super::graph::{Action, Executable, Vertex};
use super::{
    ALIGN, Address, Capture, Driver, Event, Function, Launch, Library, Priority, Route, Rows, Stream,
};
use crate::device::{Backend, Device, Feature};
use crate::error::{Error, ErrorKind, Result};

/// What a block can have on the largest GPUs, so that the CPU accepts whatever they do.
const SHARED_MEMORY: u32 = 227 << 10;

type HostEvent = Mutex<Option<Point>>;
/// Replays in flight keep the nodes as they were.
type HostGraph = Arc<Vec<Vertex>>;

pub(crate) struct HostDriver {
    device: Device,
    fault: Fault,
    /// Seeds each stream's random delays.
    shuffle: Option<AtomicU64>,
}

impl HostDriver {
    pub fn new(ordinal: usize, shuffle: Option<u64>) -> Self {
        let device = Device {
            backend: Backend::Host,
            ordinal,
            name: "CPU".into(),
            compute_capability: None,
            memory: physical_memory(),
            processors: crate::threads::cores() as u32,
            shared_memory: SHARED_MEMORY,
            features: vec![Feature::CooperativeLaunch, Feature::ClusterLaunch, Feature::ConditionalGraphs],
        };
        let shuffle = shuffle.map(|seed| AtomicU64::new(seed.rotate_left(20) ^ ((ordinal as u64) << 10)));
        Self { device, fault: Fault::default(), shuffle }
    }
}

#[cfg(unix)]
fn physical_memory() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let [pages, size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    pages.max(0) as u64 * size.max(0) as u64
}

#[cfg(not(unix))]
fn physical_memory() -> u64 {
    0
}

/// # Safety
/// `stream` came from `create_stream` and has not been destroyed.
unsafe fn worker<'a>(stream: Stream) -> &'a Arc<Worker> {
    // SAFETY: the handle is a live box, by the caller's promise.
    unsafe { &*(stream.0 as *const Arc<Worker>) }
}

/// # Safety
/// `event` came from `create_event` and has not been destroyed.
unsafe fn point<'a>(event: Event) -> &'a HostEvent {
    // SAFETY: the handle is a live box, by the caller's promise.
    unsafe { &*(event.0 as *const HostEvent) }
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGN).ok()
}

fn no_device_code<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "the CPU cannot run CUDA code; give the kernel a `host` twin"))
}

impl Driver for HostDriver {
    fn device(&self) -> &Device {
        &self.device
    }

    fn context(&self) -> usize {
        0
    }

    fn scoped(&self, work: &mut dyn FnMut()) {
        work();
    }

    fn split(&self, groups: usize, size: u32) -> Result<Vec<Box<dyn Driver>>> {
        let rest = self.device.processors.saturating_sub(size.saturating_mul(groups as u32)).max(1);
        let slice = |processors| -> Box<dyn Driver> {
            let shuffle =
                self.shuffle.as_ref().map(|next| AtomicU64::new(next.fetch_add(64, Ordering::Relaxed)));
            Box::new(Self {
                device: Device { processors, ..self.device.clone() },
                fault: Arc::clone(&self.fault),
                shuffle,
            })
        };
        Ok(std::iter::repeat_n(size, groups).chain([rest]).map(slice).collect())
    }

    unsafe fn adopt(&self, _: usize) -> Result<(u64, Option<Box<dyn Driver>>)> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "the CPU backend has no CUDA contexts; use a device as the place",
        ))
    }

    fn share_with(&self, _: &Device) -> bool {
        true
    }

    fn granularity(&self) -> Result<usize> {
        Ok(2 << 20)
    }

    fn map(&self, runs: &[(Option<usize>, usize)], _: &[usize]) -> Result<Address> {
        self.allocate(runs.iter().map(|&(_, bytes)| bytes).sum())
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) {
        // SAFETY: `map` is `allocate`.
        unsafe { self.free(address, bytes) }
    }

    fn create_stream(&self, _: Priority) -> Result<Stream> {
        let seed = self.shuffle.as_ref().map(|next| next.fetch_add(1, Ordering::Relaxed));
        Ok(Stream(Box::into_raw(Box::new(Worker::new(Arc::clone(&self.fault), seed))) as usize))
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        // SAFETY: the handle is a live box that nobody uses again.
        unsafe { Box::from_raw(stream.0 as *mut Arc<Worker>) }.close();
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { worker(stream) }.end().block()
    }

    fn create_event(&self) -> Result<Event> {
        Ok(Event(Box::into_raw(Box::<HostEvent>::default()) as usize))
    }

    unsafe fn destroy_event(&self, event: Event) {
        // SAFETY: the handle is a live box that nobody uses again.
        drop(unsafe { Box::from_raw(event.0 as *mut HostEvent) });
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { *point(event).lock() = Some(worker(stream).end()) };
        Ok(())
    }

    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: both handles are live.
        let (worker, point) = unsafe { (worker(stream), point(event).lock().clone()) };
        point.map_or(Ok(()), |point| worker.push(Op::Wait(point)))
    }

    unsafe fn query(&self, event: Event) -> Result<bool> {
        // SAFETY: the handle is live.
        unsafe { point(event) }.lock().as_ref().map_or(Ok(true), Point::reached)
    }

    unsafe fn stamp(&self, stream: Stream) -> Result<Event> {
        let time = Arc::new(OnceLock::new());
        // SAFETY: the handle is live.
        unsafe { worker(stream) }.push(Op::Stamp(Arc::clone(&time)))?;
        Ok(Event(Arc::into_raw(time) as usize))
    }

    unsafe fn between(&self, from: Event, to: Event) -> Result<Option<f64>> {
        // SAFETY: both handles are live.
        match [from, to].map(|stamp| unsafe { &*(stamp.0 as *const OnceLock<Instant>) }.get()) {
            [Some(&from), Some(&to)] => {
                Ok(Some(((to - from).as_secs_f64() - (from - to).as_secs_f64()) * 1e6))
            }
            _ => self.fault.get().map_or(Ok(None), |fault| Err(fault.clone())),
        }
    }

    unsafe fn destroy_stamp(&self, stamp: Event) {
        // SAFETY: the handle is a reference that nobody uses again.
        drop(unsafe { Arc::from_raw(stamp.0 as *const OnceLock<Instant>) });
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // Zeroing touches every page, which the system would answer by killing the process.
        let fits = self.device.memory == 0 || bytes as u64 <= self.device.memory;
        // SAFETY: the layout's size is not zero. Twins see this memory as slices, so it is zeroed.
        let memory = layout(bytes).filter(|_| fits).map(|layout| unsafe { alloc::alloc_zeroed(layout) });
        memory.filter(|memory| !memory.is_null()).map(|memory| memory as Address).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("the system has no {bytes} bytes to give"))
        })
    }

    unsafe fn free(&self, address: Address, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: `allocate` made it with this layout, and nothing uses it any more.
            unsafe { alloc::dealloc(address as *mut u8, layout) };
        }
    }

    fn trim(&self) {}

    fn pin(&self, bytes: usize) -> Result<Address> {
        self.allocate(bytes)
    }

    unsafe fn unpin(&self, address: Address, bytes: usize) {
        // SAFETY: `pin` is `allocate`.
        unsafe { self.free(address, bytes) }
    }

    unsafe fn copy(&self, stream: Stream, _: Route, to: Address, from: Address, rows: Rows) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { worker(stream) }.push(Op::Copy { to, from, rows })
    }

    unsafe fn zero(&self, stream: Stream, address: Address, rows: Rows) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { worker(stream) }.push(Op::Zero { address, rows })
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Library> {
        no_device_code()
    }

    unsafe fn unload(&self, _: Library) {}

    unsafe fn function(&self, _: Library, _: &str) -> Result<Option<Function>> {
        no_device_code()
    }

    unsafe fn symbol(&self, _: Library, _: &str) -> Result<Option<(Address, usize)>> {
        no_device_code()
    }

    unsafe fn launch(&self, stream: Stream, launch: &Launch<'_>) -> Result<()> {
        let twin = Arc::clone(graph::twin(launch.code)?);
        // SAFETY: the handle is live.
        unsafe { worker(stream) }.push(Op::Run(twin, launch.words.into()))
    }

    unsafe fn instantiate(&self, vertices: &[Vertex], _: &mut Capture<'_>) -> Result<Executable> {
        Ok(Executable(Box::into_raw(Box::new(HostGraph::new(vertices.to_vec()))) as usize))
    }

    unsafe fn update(&self, executable: Executable, position: usize, action: &Action) -> Result<()> {
        // SAFETY: the handle is a live box that nobody else is using.
        Arc::make_mut(unsafe { &mut *(executable.0 as *mut HostGraph) })[position].action = action.clone();
        Ok(())
    }

    unsafe fn replay(&self, stream: Stream, executable: Executable) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { worker(stream).push(Op::Graph(Arc::clone(&*(executable.0 as *const HostGraph)))) }
    }

    unsafe fn destroy_graph(&self, executable: Executable) {
        // SAFETY: the handle is a live box that nobody uses again.
        drop(unsafe { Box::from_raw(executable.0 as *mut HostGraph) });
    }
}
