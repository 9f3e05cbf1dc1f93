//! One opened GPU.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::{CUcontext, CUdevice, CUevent, CUmodule, CUstream};
use parking_lot::Mutex;

use super::abi::{self, Copy2d, CopyPeer, code};
use super::api::Api;
use super::context::{Context, Current};
use super::decision::CONTROL_PTX;
use super::failure::Failure;
use super::graph::Graph;
use super::memory::Allocator;
use super::pinning::Pinning;
use super::{green, lasting, launch, mapping, module};
use crate::backend::graph::{Action, Executable, Vertex};
use crate::backend::{
    Address, Capture, Driver, Event, Function, Launch, Library, Priority, Route, Rows, Stream,
};
use crate::device::{Device, Feature};
use crate::error::{Error, ErrorKind, Result};

/// How many stamps are kept for use again, as making one costs more than a launch.
const SPARE_STAMPS: usize = 1 << 16;

pub(super) struct Cuda {
    device: Device,
    /// Stream priorities, of which the lower number is the more urgent.
    least_priority: c_int,
    greatest_priority: c_int,
    allocator: Allocator,
    pinning: Pinning,
    /// The module and kernel that decide conditional nodes, once a graph has needed them.
    control: Mutex<Option<(Library, usize)>>,
    stamps: Mutex<Vec<Event>>,
    context: Context,
}

impl Cuda {
    pub fn open(api: &'static Api, handle: CUdevice, device: Device) -> Result<Self> {
        let context = Context::retain(api, handle)?;
        let current = context.enter_relaxed()?;
        let (mut least_priority, mut greatest_priority) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { api.cuCtxGetStreamPriorityRange(&mut least_priority, &mut greatest_priority) }?;
        let allocator = if device.supports(Feature::MemoryPools) {
            Allocator::pooled(&current, handle)?
        } else {
            Allocator::Plain
        };
        drop(current);
        let (pinning, control) = (Pinning::new(api, handle), Mutex::default());
        let cuda = Self {
            device,
            least_priority,
            greatest_priority,
            allocator,
            pinning,
            control,
            stamps: Mutex::default(),
            context,
        };
        // A pool's first allocation takes milliseconds, which no task should wait for.
        let first = cuda.allocate(1)?;
        // SAFETY: nobody has seen the memory.
        unsafe { cuda.free(first, 1) };
        Ok(cuda)
    }

    /// Another context of this device, which allocates nothing itself.
    fn beside(&self, context: Context, processors: u32) -> Box<dyn Driver> {
        let (device, control) = (Device { processors, ..self.device.clone() }, Mutex::default());
        Box::new(Self {
            device,
            allocator: Allocator::Plain,
            pinning: Pinning::default(),
            control,
            stamps: Mutex::default(),
            context,
            ..*self
        })
    }

    /// CUDA's default is its least priority, which would leave no room for `Low`.
    fn number_of(&self, priority: Priority) -> c_int {
        match priority {
            Priority::Low => self.least_priority,
            Priority::Normal => self.least_priority.saturating_sub(1).max(self.greatest_priority),
            Priority::High => self.greatest_priority,
        }
    }

    /// The kernel of `control.cu`. Blocks.
    fn decide(&self) -> Result<usize> {
        let mut control = self.control.lock();
        if let Some((_, function)) = *control {
            return Ok(function);
        }
        // SAFETY: the text is PTX that ends in a NUL, and the module stays until `self` is dropped.
        unsafe {
            let library = self.load(CONTROL_PTX.as_bytes())?;
            let found = self
                .function(library, "decide")
                .and_then(|it| it.ok_or_else(|| Error::invalid("no `decide`")));
            Ok(control.insert((library, found.inspect_err(|_| self.unload(library))?.handle)).1)
        }
    }

    /// Enters to ask whether work has run. A device on which that cannot be learned is lost.
    #[inline]
    fn enter_to_wait(&self) -> Result<Current<'_>> {
        self.context
            .enter_relaxed()
            .map_err(|error| error.reclassify(ErrorKind::DeviceFault, "the GPU is lost"))
    }
}

/// Whether one of the driver's two-dimensional calls takes the rows.
fn is_pitched(rows: Rows) -> bool {
    rows.count > 1 && rows.to_pitch.max(rows.from_pitch) <= i32::MAX as usize
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Some((library, _)) = self.control.get_mut().take() {
            // SAFETY: every graph has been destroyed.
            unsafe { self.unload(library) };
        }
        for stamp in mem::take(self.stamps.get_mut()) {
            // SAFETY: a spare stamp is an event that nobody has.
            unsafe { self.destroy_event(stamp) };
        }
        if let Ok(current) = self.context.enter_relaxed() {
            mem::replace(&mut self.allocator, Allocator::Plain).destroy(&current);
        }
    }
}

impl Driver for Cuda {
    fn device(&self) -> &Device {
        &self.device
    }

    fn context(&self) -> usize {
        self.context.handle() as usize
    }

    fn scoped(&self, work: &mut dyn FnMut()) {
        // If entering fails, each call inside fails in the same way and reports it.
        let _current = self.context.enter().map(Current::always_restoring);
        work();
    }

    fn push(&self) -> Result<()> {
        self.context.check()?;
        // SAFETY: the context is live.
        Ok(unsafe { self.context.api.cuCtxPushCurrent_v2(self.context.handle()) }?)
    }

    fn pop(&self) {
        if !crate::exit::forked() {
            // SAFETY: the pointer is to a local.
            let _ = unsafe { self.context.api.cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }

    fn split(&self, groups: usize, size: u32) -> Result<Vec<Box<dyn Driver>>> {
        let current = self.context.enter_relaxed()?;
        let contexts = green::split(current.api, self.context.device, &self.device, groups, size)?;
        Ok(contexts.into_iter().map(|(context, processors)| self.beside(context, processors)).collect())
    }

    unsafe fn adopt(&self, handle: usize) -> Result<(u64, Option<Box<dyn Driver>>)> {
        self.context.check()?;
        if handle == 0 {
            return Err(Error::invalid("the context is null; pass a live one"));
        }
        // SAFETY: by the caller's promise.
        let (context, id, found) =
            unsafe { Context::foreign(self.context.api, self.context.device, handle) }?;
        if found != self.context.device {
            return Err(Error::invalid(format!(
                "the context is on cuda:{found}, not on {}; name its own device",
                self.device
            )));
        }
        if matches!(self.allocator, Allocator::Plain) && handle != self.context() {
            let message =
                format!("{} has no memory pools, which other contexts need to share its data", self.device);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok((id, (handle != self.context()).then(|| self.beside(context, self.device.processors))))
    }

    fn share_with(&self, peer: &Device) -> bool {
        let shared = |current| self.allocator.share(&current, self.context.device, peer.ordinal);
        peer.ordinal == self.device.ordinal || self.context.enter_relaxed().is_ok_and(shared)
    }

    fn ordinal_of(&self, address: Address) -> Option<usize> {
        let api = self.context.enter_relaxed().ok()?;
        let get = |attribute| {
            let mut value = 0u32;
            // SAFETY: each of these attributes takes at most four bytes, and any address can be asked about.
            unsafe { api.api.cuPointerGetAttribute((&raw mut value).cast(), attribute, address) }?.ok()?;
            Some(value)
        };
        // Pinned and managed memory have an ordinal too.
        let own = get(abi::POINTER_ATTRIBUTE_MEMORY_TYPE)? == abi::MEMORY_TYPE_DEVICE
            && get(abi::POINTER_ATTRIBUTE_IS_MANAGED)? == 0;
        Some(get(abi::POINTER_ATTRIBUTE_DEVICE_ORDINAL).filter(|_| own)? as usize)
    }

    unsafe fn foreign_function(&self, handle: usize) -> Result<Function> {
        // SAFETY: the contract is the same.
        unsafe { module::load_function(&self.context.enter_relaxed()?, &self.device, handle as _) }
    }

    fn granularity(&self) -> Result<usize> {
        mapping::granularity(self.context.enter_relaxed()?.api, self.context.device, &self.device)
    }

    fn map(&self, runs: &[(Option<usize>, usize)], users: &[usize]) -> Result<Address> {
        mapping::map(self.context.enter_relaxed()?.api, self.context.device, runs, users)
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) {
        if let Ok(current) = self.context.enter_relaxed() {
            // SAFETY: the caller gives up an idle range from `map`.
            unsafe { mapping::unmap(current.api, address, bytes, bytes) };
        }
    }

    fn create_stream(&self, priority: Priority) -> Result<Stream> {
        Ok(lasting::take(&self.context.enter_relaxed()?, self.number_of(priority))?)
    }

    fn stock_streams(&self, count: usize) -> Result<()> {
        let (mut streams, current) = (Vec::new(), self.context.enter_relaxed()?);
        let create = || lasting::create(&current, self.number_of(Priority::Normal));
        let made = (0..count).try_for_each(|_| create().map(|it| streams.push(it))).map_err(Error::from);
        // SAFETY: nothing has been put on them.
        streams.into_iter().for_each(|stream| unsafe { self.destroy_stream(stream) });
        made
    }

    fn keep_stream(&self, stream: Stream) {
        lasting::keep(&self.context, stream);
        self.context.keep();
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        crate::exit::stop_if_exiting();
        if let Ok(current) = self.context.enter_relaxed() {
            // SAFETY: the caller gives up a live stream.
            unsafe { lasting::give_up(&current, stream) };
        }
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        let current = self.enter_to_wait()?;
        // SAFETY: the caller vouches for the stream.
        unsafe { current.api.cuStreamSynchronize(stream.0 as CUstream) }.map_err(Failure::into_fault)
    }

    fn create_event(&self) -> Result<Event> {
        let current = self.context.enter_relaxed()?;
        let mut event = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { current.api.cuEventCreate(&mut event, abi::EVENT_DISABLE_TIMING) }?;
        Ok(Event(event as usize))
    }

    unsafe fn destroy_event(&self, event: Event) {
        // SAFETY: the caller gives up a live event.
        self.context.release(|api| unsafe { api.cuEventDestroy_v2(event.0 as CUevent) });
    }

    unsafe fn record(&self, event: Event, stream: Stream) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the caller vouches for both handles.
        Ok(unsafe { current.api.cuEventRecord(event.0 as CUevent, stream.0 as CUstream) }?)
    }

    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the caller vouches for both handles, and the event may be of any context.
        Ok(unsafe { current.api.cuStreamWaitEvent(stream.0 as CUstream, event.0 as CUevent, 0) }?)
    }

    unsafe fn query(&self, event: Event) -> Result<bool> {
        let current = self.enter_to_wait()?;
        // SAFETY: the caller vouches for the event.
        match unsafe { current.api.cuEventQuery(event.0 as CUevent) } {
            Ok(()) => Ok(true),
            Err(failure) if failure.code == code::NOT_READY => Ok(false),
            Err(failure) => Err(failure.into_fault()),
        }
    }

    unsafe fn stamp(&self, stream: Stream) -> Result<Event> {
        let (current, spare) = (self.context.enter()?, self.stamps.lock().pop());
        let mut event = spare.map_or(ptr::null_mut(), |spare| spare.0 as CUevent);
        // SAFETY: the pointer is to a local, and the caller vouches for the stream.
        unsafe {
            if spare.is_none() {
                self.context.enter_relaxed()?.api.cuEventCreate(&mut event, 0)?;
            }
            current
                .api
                .cuEventRecord(event, stream.0 as CUstream)
                .inspect_err(|_| _ = current.api.cuEventDestroy_v2(event))?;
        }
        Ok(Event(event as usize))
    }

    unsafe fn between(&self, from: Event, to: Event) -> Result<Option<f64>> {
        let (current, mut milliseconds) = (self.context.enter_relaxed()?, 0.0);
        // SAFETY: the pointer is to a local, and the caller vouches for the events.
        match unsafe { current.api.cuEventElapsedTime(&mut milliseconds, from.0 as CUevent, to.0 as CUevent) }
        {
            Err(failure) if failure.code == code::NOT_READY => Ok(None),
            timed => Ok(timed.map(|()| Some(f64::from(milliseconds) * 1e3))?),
        }
    }

    unsafe fn destroy_stamp(&self, stamp: Event) {
        let mut spares = self.stamps.lock();
        if spares.len() < SPARE_STAMPS {
            return spares.push(stamp);
        }
        drop(spares);
        // SAFETY: a stamp is an event.
        unsafe { self.destroy_event(stamp) }
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.allocator.allocate(&self.context.enter_relaxed()?, bytes)
    }

    unsafe fn free(&self, address: Address, _bytes: usize) {
        if let Ok(current) = self.context.enter_relaxed() {
            // SAFETY: the caller gives up idle memory from `allocate`.
            unsafe { self.allocator.free(&current, address) };
        }
    }

    fn trim(&self) {
        if let Ok(current) = self.context.enter_relaxed() {
            self.allocator.trim(&current);
        }
    }

    fn pin(&self, bytes: usize) -> Result<Address> {
        self.pinning.pin(&self.context.enter_relaxed()?, bytes)
    }

    unsafe fn unpin(&self, address: Address, _bytes: usize) {
        // SAFETY: the caller gives up idle memory from `pin`.
        unsafe { self.pinning.unpin(&self.context, address) };
    }

    unsafe fn copy(
        &self,
        stream: Stream,
        route: Route,
        to: Address,
        from: Address,
        rows: Rows,
    ) -> Result<()> {
        let current = self.context.enter()?;
        let (api, stream, bytes) = (current.api, stream.0 as CUstream, rows.width);
        if is_pitched(rows) {
            // SAFETY: the caller vouches for the stream, and for both sides until the copy has run.
            return Ok(unsafe {
                match route {
                    // Without peer access, only a copy that names the other context reaches its pool.
                    Route::From(source) => {
                        let copy =
                            CopyPeer::new((to, self.context.handle()), (from, source as CUcontext), rows);
                        api.cuMemcpy3DPeerAsync(&copy, stream)
                    }
                    _ => api.cuMemcpy2DAsync_v2(&Copy2d::new(to, from, rows), stream),
                }
            }?);
        }
        // SAFETY: the same.
        Ok(rows.starts(to, from).try_for_each(|(to, from)| unsafe {
            match route {
                Route::Up => api.cuMemcpyHtoDAsync_v2(to, from as *const c_void, bytes, stream),
                Route::Down => api.cuMemcpyDtoHAsync_v2(to as *mut c_void, from, bytes, stream),
                Route::Local => api.cuMemcpyDtoDAsync_v2(to, from, bytes, stream),
                Route::From(source) => {
                    api.cuMemcpyPeerAsync(to, self.context.handle(), from, source as CUcontext, bytes, stream)
                }
            }
        })?)
    }

    unsafe fn zero(&self, stream: Stream, address: Address, rows: Rows) -> Result<()> {
        let current = self.context.enter()?;
        let (api, stream) = (current.api, stream.0 as CUstream);
        // SAFETY: the caller vouches for the stream, and for the rows until they are zeroed.
        Ok(unsafe {
            match is_pitched(rows) {
                true => api.cuMemsetD2D8Async(address, rows.to_pitch, 0, rows.width, rows.count, stream),
                false => rows
                    .starts(address, 0)
                    .try_for_each(|(row, _)| api.cuMemsetD8Async(row, 0, rows.width, stream)),
            }
        }?)
    }

    unsafe fn compile(&self, image: &[u8]) {
        if let Ok(current) = self.context.enter_relaxed() {
            // SAFETY: the caller vouches for the image.
            unsafe { module::compile(&current, image) };
        }
    }

    fn load_control(&self) -> Result<()> {
        self.decide().map(drop)
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Library> {
        // SAFETY: the caller vouches for the image.
        unsafe { module::load(&self.context.enter_relaxed()?, &self.device, image) }
    }

    unsafe fn unload(&self, library: Library) {
        // SAFETY: the caller gives up a module none of whose kernels is in flight.
        self.context.release(|api| unsafe { api.cuModuleUnload(library.0 as CUmodule) });
    }

    unsafe fn function(&self, library: Library, name: &str) -> Result<Option<Function>> {
        // SAFETY: the caller vouches that this driver loaded the library.
        unsafe { module::function(&self.context.enter_relaxed()?, &self.device, library, name) }
    }

    unsafe fn symbol(&self, library: Library, name: &str) -> Result<Option<(Address, usize)>> {
        // SAFETY: the caller vouches that this driver loaded the library.
        unsafe { module::symbol(&self.context.enter_relaxed()?, library, name) }
    }

    unsafe fn launch(&self, stream: Stream, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { launch::launch(&self.context.enter()?, stream.0 as CUstream, launch) }
    }

    unsafe fn instantiate(&self, vertices: &[Vertex], capture: &mut Capture<'_>) -> Result<Executable> {
        let controlled = vertices.iter().any(|vertex| matches!(vertex.action, Action::Control { .. }));
        let decide = if controlled { self.decide()? } else { 0 };
        // SAFETY: the contract is the same.
        let graph = unsafe { Graph::build(&self.context.enter_relaxed()?, vertices, decide, capture) }?;
        Ok(Executable(Box::into_raw(Box::new(graph)) as usize))
    }

    unsafe fn update(&self, executable: Executable, position: usize, action: &Action) -> Result<()> {
        if matches!(action, Action::Capture) {
            return Err(Error::new(ErrorKind::Unsupported, "captured work cannot be updated"));
        }
        // SAFETY: the handle is a live box, and the caller vouches for the action.
        unsafe {
            (*(executable.0 as *const Graph)).update(self.context.enter_relaxed()?.api, position, action)
        }
    }

    unsafe fn replay(&self, stream: Stream, executable: Executable) -> Result<()> {
        let current = self.context.enter_relaxed()?;
        // SAFETY: the handle is a live box, and the caller vouches for what its nodes use.
        Ok(unsafe {
            current.api.cuGraphLaunch((*(executable.0 as *const Graph)).executable, stream.0 as CUstream)
        }?)
    }

    unsafe fn destroy_graph(&self, executable: Executable) {
        // SAFETY: the handle is a live box that nobody uses again.
        let graph = unsafe { Box::from_raw(executable.0 as *mut Graph) };
        if let Ok(current) = self.context.enter_relaxed() {
            // SAFETY: the same.
            unsafe { graph.destroy(&current) };
        }
    }

    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the caller vouches for the stream, and the pointer is to a local.
        unsafe { self.context.enter()?.api.cuStreamIsCapturing(stream.0 as CUstream, &mut status) }?;
        Ok(status != 0)
    }

    unsafe fn capture_tips(&self, stream: Stream) -> Result<Vec<usize>> {
        // SAFETY: the caller vouches for the stream.
        unsafe { super::graph::capture_of(&self.context.enter()?, stream) }.map(|(_, tips)| tips)
    }

    unsafe fn join_capture_tips(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream, and the node is of its capture.
        unsafe {
            self.set_capture_tips(stream, &[super::graph::join_capture(&self.context.enter()?, stream)?])
        }
    }

    unsafe fn set_capture_tips(&self, stream: Stream, tips: &[usize]) -> Result<()> {
        let (current, stream) = (self.context.enter()?, stream.0 as CUstream);
        let (list, flags) =
            (tips.first().map_or(ptr::null(), |_| tips.as_ptr()), abi::STREAM_SET_CAPTURE_DEPENDENCIES);
        // SAFETY: the caller vouches for the stream and the nodes.
        Ok(unsafe { current.api.cuStreamUpdateCaptureDependencies(stream, list, tips.len(), flags) }?)
    }

    unsafe fn launch_between(
        &self,
        stream: Stream,
        waits: &[Event],
        launch: &Launch<'_>,
        done: Event,
    ) -> Result<Result<()>> {
        let (current, stream) = (self.context.enter()?, stream.0 as CUstream);
        // SAFETY: the caller vouches for the handles and the launch.
        unsafe {
            for event in waits {
                current.api.cuStreamWaitEvent(stream, event.0 as CUevent, 0)?;
            }
            launch::launch(&current, stream, launch)?;
            Ok(current.api.cuEventRecord(done.0 as CUevent, stream).map_err(Into::into))
        }
    }
}
