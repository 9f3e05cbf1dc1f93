//! The seam between the scheduler and the hardware: streams, events, memory and launches.
//!
//! Everything above this seam is shared by both backends. A backend only executes: it checks
//! nothing that its caller can know, and it never panics.

pub(crate) mod cuda;
pub(crate) mod graph;
pub(crate) mod host;

use std::sync::Arc;

use self::graph::{Action, Executable, Vertex};
use crate::device::Device;
use crate::error::Result;

/// An in-order queue of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stream(pub usize);

/// A point in a stream. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Event(pub usize);

/// Loaded device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Library(pub usize);

/// The address of device memory or of pinned host memory, aligned to [`ALIGN`].
pub(crate) type Address = u64;

/// The alignment of all memory that a backend hands out.
pub(crate) const ALIGN: usize = 256;

/// How urgent a flow's work is, beside that of other flows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Yields to everything else.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Goes first, on the host and on the device.
    High,
}

/// Where a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// From pinned host memory to this device.
    Up,
    /// From this device to pinned host memory.
    Down,
    /// Within this device.
    Local,
    /// To this device from the one with this [`Driver::context`].
    From(usize),
}

/// The shape of a copy: rows of `width` bytes, each a pitch after the one before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub width: usize,
    pub count: usize,
    pub to_pitch: usize,
    pub from_pitch: usize,
}

impl Rows {
    pub fn flat(bytes: usize) -> Self {
        Self { width: bytes, count: 1, to_pitch: bytes, from_pitch: bytes }
    }

    /// Where each row starts in the target and in the source.
    pub fn starts(self, to: Address, from: Address) -> impl Iterator<Item = (Address, Address)> {
        (0..self.count).map(move |row| {
            (to + (row * self.to_pitch) as Address, from + (row * self.from_pitch) as Address)
        })
    }

    /// # Safety
    /// Both are host memory that nothing else uses in conflict.
    pub unsafe fn copy(self, to: Address, from: Address) {
        for (to, from) in self.starts(to, from) {
            // SAFETY: by the caller's promise.
            unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, self.width) };
        }
    }
}

/// A kernel of a [`Library`], ready to launch.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub handle: usize,
    /// The largest block that it can run, which `__launch_bounds__` and registers limit.
    pub max_threads: u32,
    /// The most dynamic shared memory that a launch may ask for. The kernel has opted in to it.
    pub max_shared_memory: u32,
    /// It was compiled for a GPU that has dependent launches. Older code can have left its wait out.
    pub can_wait: bool,
    /// The size of each parameter, where the driver can tell.
    pub parameter_sizes: Option<Vec<usize>>,
    /// The blocks of a cluster, if its source declares them.
    pub cluster: Option<[u32; 3]>,
    pub occupancy: Occupancy,
}

/// How many blocks of a kernel fit on a processor. It is asked at the load, as a submitter may not wait for the driver.
#[derive(Clone, Debug)]
pub(crate) struct Occupancy {
    /// For blocks of one warp, two and so on, with no dynamic shared memory.
    pub by_warps: [u8; 32],
    /// A processor's shared memory, what a block takes beside its dynamic part, and what that is rounded up to.
    pub shared_memory: u32,
    pub per_block: u32,
    pub unit: u32,
}

impl Occupancy {
    pub const ONE: Self = Self { by_warps: [1; 32], shared_memory: u32::MAX, per_block: 0, unit: 1 };

    /// At least one, so that a grid which cannot run is refused for its own reason.
    pub fn blocks(&self, threads: usize, dynamic: u32) -> usize {
        let by_threads = self.by_warps[threads.div_ceil(32).clamp(1, 32) - 1];
        let bytes = (u64::from(self.per_block) + u64::from(dynamic)).next_multiple_of(self.unit.into());
        (u64::from(self.shared_memory) / bytes.max(1)).min(by_threads.into()).max(1) as usize
    }
}

/// A kernel's Rust twin. It is handed the launch's argument words.
pub type Twin = unsafe fn(&[u64]);

/// A twin with whatever it owns.
pub(crate) trait HostCode: Send + Sync + std::panic::RefUnwindSafe + std::fmt::Debug {
    /// # Safety
    /// The words match the twin, and nothing else uses their memory in conflict.
    unsafe fn run(&self, words: &[u64]) -> Result<()>;
}

impl HostCode for Twin {
    unsafe fn run(&self, words: &[u64]) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self(words) };
        Ok(())
    }
}

/// What a launch runs.
#[derive(Clone, Debug)]
pub(crate) enum Code {
    /// A [`Function::handle`].
    Device(usize),
    Twin(Arc<dyn HostCode>),
}

impl Code {
    /// What tells it from all other code that is loaded.
    #[inline(always)]
    pub fn id(&self) -> usize {
        match self {
            Self::Device(handle) => *handle,
            Self::Twin(twin) => Arc::as_ptr(twin).addr(),
        }
    }
}

/// The shape of a launch, with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared_memory: u32,
    pub cooperative: bool,
    /// It may begin before the kernel ahead of it has ended, and waits for that itself.
    pub dependent: bool,
}

impl Geometry {
    pub const ONE_THREAD: Self = Self {
        blocks: [1; 3],
        threads: [1; 3],
        cluster: None,
        shared_memory: 0,
        cooperative: false,
        dependent: false,
    };
}

/// One kernel launch.
#[derive(Debug)]
pub(crate) struct Launch<'a> {
    pub code: &'a Code,
    pub geometry: Geometry,
    /// The arguments, each padded to whole words.
    pub words: &'a [u64],
    /// For each CUDA parameter, the word at which it starts.
    pub offsets: &'a [u16],
}

/// Fills the capturing stream of the node at a position, and then calls the closure that ends the capture.
/// It does not unwind.
pub(crate) type Capture<'a> = dyn FnMut(usize, Stream, &mut dyn FnMut() -> Result<()>) -> Result<()> + 'a;

/// One opened device.
///
/// Any thread may call any method, and finds its current context as it left it. Only methods that
/// say so can block. Dropping the driver releases the memory pool and then the context.
///
/// An error of kind `DeviceFault` means that the device is lost, and `OutOfMemory` that freeing
/// memory may help.
///
/// # Safety of all `unsafe` methods
/// Every handle was made by this driver and has not been destroyed. Only [`wait`](Self::wait) may
/// be given an event of another device of the same backend.
pub(crate) trait Driver: Send + Sync {
    fn device(&self) -> &Device;

    /// The `CUcontext`, or zero on the CPU.
    fn context(&self) -> usize;

    /// Runs `work` with the device current, which makes the calls inside it cheaper. The previous
    /// context is restored even if `work` unwinds.
    fn scoped(&self, work: &mut dyn FnMut());

    /// Makes the context current on this thread, above the one that [`pop`](Self::pop) then restores.
    fn push(&self) -> Result<()> {
        Ok(())
    }
    fn pop(&self) {}

    /// Drivers for `groups` disjoint sets of at least `size` processors, and then for any rest. They use this
    /// one's memory and code. Blocks.
    fn split(&self, groups: usize, size: u32) -> Result<Vec<Box<dyn Driver>>>;
    /// The id of a context on this device and, unless it is this one, a driver for it that uses this one's
    /// memory. The handle is null or came from the driver. Blocks.
    unsafe fn adopt(&self, context: usize) -> Result<(u64, Option<Box<dyn Driver>>)>;
    /// Lets `peer` use this device's memory, if it can.
    fn share_with(&self, peer: &Device) -> bool;

    fn create_stream(&self, priority: Priority) -> Result<Stream>;
    /// Makes and destroys so many streams, which the driver then has at hand. Blocks until running kernels end.
    fn stock_streams(&self, _count: usize) -> Result<()> {
        Ok(())
    }
    /// Sees to it that one of its streams, which may be a capture's, is never destroyed, and nor is its context.
    fn keep_stream(&self, _stream: Stream) {}
    /// The stream is idle, or the device has failed.
    unsafe fn destroy_stream(&self, stream: Stream);
    /// Blocks until the stream has nothing left to run, also when it returns an error.
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;

    fn create_event(&self) -> Result<Event>;
    unsafe fn destroy_event(&self, event: Event);
    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()>;
    /// Makes `stream` wait for what `event` last recorded.
    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()>;
    /// Whether what `event` last recorded has run. It disturbs nobody's stream capture.
    unsafe fn query(&self, event: Event) -> Result<bool>;

    /// A new event that takes the time at which the stream reaches it, and is good for nothing else.
    unsafe fn stamp(&self, stream: Stream) -> Result<Event>;
    /// The microseconds from one stamp to another, once both have been reached.
    unsafe fn between(&self, from: Event, to: Event) -> Result<Option<f64>>;
    unsafe fn destroy_stamp(&self, stamp: Event);

    /// Device memory that any stream may use at once. Slow when the pool has to grow.
    fn allocate(&self, bytes: usize) -> Result<Address>;
    /// No work that uses the memory is left. Can block.
    unsafe fn free(&self, address: Address, bytes: usize);
    /// Gives the pool's unused memory back to the system. Can block.
    fn trim(&self);

    /// The ordinal of the GPU whose memory this is, unless it is the host's or managed.
    fn ordinal_of(&self, _address: Address) -> Option<usize> {
        None
    }

    /// What the sizes of mapped runs are multiples of.
    fn granularity(&self) -> Result<usize>;
    /// One range of runs, each on the device with an ordinal or else on the host, for the devices with the
    /// ordinals `users`. Blocks.
    fn map(&self, runs: &[(Option<usize>, usize)], users: &[usize]) -> Result<Address>;
    /// No work that uses the range is left. Blocks.
    unsafe fn unmap(&self, address: Address, bytes: usize);

    /// Initialised host memory that every device can copy asynchronously. Blocks.
    fn pin(&self, bytes: usize) -> Result<Address>;
    /// No work that uses the memory is left. Blocks until running kernels end.
    unsafe fn unpin(&self, address: Address, bytes: usize);

    /// Both ranges stay allocated, and are otherwise unused, until the copy has run.
    unsafe fn copy(&self, stream: Stream, route: Route, to: Address, from: Address, rows: Rows)
    -> Result<()>;
    /// The range stays allocated, and is otherwise unused, until it has been zeroed.
    unsafe fn zero(&self, stream: Stream, address: Address, rows: Rows) -> Result<()>;

    /// Has the driver compile an image as [`load`](Self::load) takes it into its cache, if it is PTX. Blocks, but holds up
    /// no other thread.
    unsafe fn compile(&self, _image: &[u8]) {}
    /// Loads the code that control nodes need, unless that has been done. Blocks until running kernels end.
    fn load_control(&self) -> Result<()> {
        Ok(())
    }
    /// `image` is a whole cubin or fatbin, or PTX that ends in a NUL. Blocks until running kernels
    /// end.
    unsafe fn load(&self, image: &[u8]) -> Result<Library>;
    /// None of its kernels is in flight. Blocks until running kernels end.
    unsafe fn unload(&self, library: Library);
    /// Finds a kernel by its linker name and loads it fully, so that no launch stalls. Blocks.
    unsafe fn function(&self, library: Library, name: &str) -> Result<Option<Function>>;
    /// The same for a kernel that somebody else has loaded in this context. Blocks.
    unsafe fn foreign_function(&self, _handle: usize) -> Result<Function> {
        Err(crate::error::Error::invalid("the CPU backend runs no CUDA function"))
    }
    /// The address and size of a `__constant__` or `__device__` variable. Blocks.
    unsafe fn symbol(&self, library: Library, name: &str) -> Result<Option<(Address, usize)>>;

    /// The words match the code's parameters, and the memory that they point to stays allocated,
    /// with no conflicting use, until the kernel has run.
    unsafe fn launch(&self, stream: Stream, launch: &Launch<'_>) -> Result<()>;

    /// The words of each launch match its code. Control nodes need `Feature::ConditionalGraphs`. Blocks.
    unsafe fn instantiate(&self, vertices: &[Vertex], capture: &mut Capture<'_>) -> Result<Executable>;
    /// Changes the arguments, grid or test of a node, for later replays only. A captured node cannot be
    /// changed. Nobody else is using the executable.
    unsafe fn update(&self, executable: Executable, position: usize, action: &Action) -> Result<()>;
    /// As [`launch`](Self::launch), for every node. Nobody else is using the executable.
    unsafe fn replay(&self, stream: Stream, executable: Executable) -> Result<()>;
    /// None of its replays is in flight.
    unsafe fn destroy_graph(&self, executable: Executable);

    /// This and the next three also take a stream of the caller's, in this device's context.
    unsafe fn is_capturing(&self, _stream: Stream) -> Result<bool> {
        Ok(false)
    }
    /// The nodes that the next one captured on the stream comes after.
    unsafe fn capture_tips(&self, _stream: Stream) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }
    /// Makes one empty node of the tips, which is then the only one.
    unsafe fn join_capture_tips(&self, _stream: Stream) -> Result<()> {
        Ok(())
    }
    /// The tips are nodes of the stream's capture.
    unsafe fn set_capture_tips(&self, _stream: Stream, _tips: &[usize]) -> Result<()> {
        Ok(())
    }

    /// [`wait`](Self::wait), [`launch`](Self::launch) and [`record`](Self::record) in one call. The
    /// inner result is that of recording, after the launch has succeeded.
    unsafe fn launch_between(
        &self,
        stream: Stream,
        waits: &[Event],
        launch: &Launch<'_>,
        done: Event,
    ) -> Result<Result<()>> {
        // SAFETY: the caller keeps the contracts of all three.
        unsafe {
            waits.iter().try_for_each(|&event| self.wait(stream, event))?;
            self.launch(stream, launch).map(|()| self.record(done, stream))
        }
    }
}
