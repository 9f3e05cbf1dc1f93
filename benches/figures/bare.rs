//! Bare driver calls, for the baselines.
//!
//! These wrappers add nothing to a call, so they check nothing: a workload keeps its buffers until it
//! has synchronised.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result, sys};
use cudarc::nvrtc::{Ptx, compile_ptx};

use crate::Result;
use crate::kernels::SOURCE;

pub struct Bare {
    pub context: Arc<CudaContext>,
    pub ptx: Ptx,
    /// By the number of inputs.
    pub mixers: [Function; 4],
    pub increment: Function,
}

#[derive(Clone, Copy)]
pub struct Function(pub usize);

impl Bare {
    pub fn open() -> Result<Self> {
        let (context, ptx) = (CudaContext::new(0)?, compile_ptx(SOURCE)?);
        let found = functions(&ptx, ["bump", "mix2", "mix3", "increment"])?;
        Ok(Self { context, ptx, mixers: [found[0], found[0], found[1], found[2]], increment: found[3] })
    }

    /// The kernels with these names, from other source.
    pub fn load(&self, source: &str, names: impl IntoIterator<Item: Into<Vec<u8>>>) -> Result<Vec<Function>> {
        self.bind()?;
        functions(&compile_ptx(source)?, names)
    }

    /// Has to be called after each `await`, which may have changed threads.
    pub fn bind(&self) -> Result {
        Ok(self.context.bind_to_thread()?)
    }
}

fn functions(ptx: &Ptx, names: impl IntoIterator<Item: Into<Vec<u8>>>) -> Result<Vec<Function>> {
    let image = CString::new(ptx.to_src())?;
    // SAFETY: the image is PTX that ends in a NUL.
    let module = unsafe { result::module::load_data(image.as_ptr().cast()) }?;
    // SAFETY: the module is never unloaded.
    let find =
        |name| Ok(Function(unsafe { result::module::get_function(module, CString::new(name)?) }? as usize));
    names.into_iter().map(find).collect()
}

pub struct Stream(pub usize);

impl Stream {
    pub fn new() -> Result<Self> {
        Ok(Self(result::stream::create(result::stream::StreamKind::NonBlocking)? as usize))
    }

    pub fn raw(&self) -> sys::CUstream {
        self.0 as sys::CUstream
    }

    /// Launches one of the kernels of `kernels.cu`, with as many buffers as it takes.
    #[inline]
    pub fn launch<'a>(
        &self,
        function: Function,
        grid: [u32; 2],
        nanos: u64,
        buffers: impl IntoIterator<Item = &'a Memory>,
    ) -> Result {
        self.launch_with(function, grid, &mut parameters(&nanos, buffers))
    }

    #[inline]
    pub fn launch_with(
        &self,
        function: Function,
        [blocks, threads]: [u32; 2],
        parameters: &mut [*mut c_void],
    ) -> Result {
        let (function, parameters) = (function.0 as sys::CUfunction, parameters.as_mut_ptr());
        // SAFETY: the parameters are the kernel's, and it stays within its buffers.
        let launched = unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, self.raw(), parameters, null_mut())
        };
        Ok(launched.result()?)
    }

    #[inline]
    pub fn record(&self, event: &Event) -> Result {
        // SAFETY: both handles are live.
        Ok(unsafe { sys::cuEventRecord(event.0 as sys::CUevent, self.raw()) }.result()?)
    }

    #[inline]
    pub fn wait(&self, event: &Event) -> Result {
        // SAFETY: both handles are live.
        Ok(unsafe { sys::cuStreamWaitEvent(self.raw(), event.0 as sys::CUevent, 0) }.result()?)
    }

    #[inline]
    pub fn sync(&self) -> Result {
        // SAFETY: the handle is live.
        Ok(unsafe { sys::cuStreamSynchronize(self.raw()) }.result()?)
    }

    pub fn upload(&self, to: &Memory, from: &[u32]) -> Result {
        // SAFETY: the length fits both sides.
        Ok(unsafe { result::memcpy_htod_async(to.address, &from[..from.len().min(to.len)], self.raw()) }?)
    }

    pub fn download(&self, to: &mut [u32], from: &Memory) -> Result {
        let len = to.len().min(from.len);
        // SAFETY: the length fits both sides.
        Ok(unsafe { result::memcpy_dtoh_async(&mut to[..len], from.address, self.raw()) }?)
    }

    pub fn copy(&self, to: &Memory, from: &Memory) -> Result {
        let bytes = to.len.min(from.len) * size_of::<u32>();
        // SAFETY: the length fits both sides.
        Ok(unsafe { result::memcpy_dtod_async(to.address, from.address, bytes, self.raw()) }?)
    }

    /// The first element of `memory`, after the stream's work.
    pub fn first(&self, memory: &Memory) -> Result<u32> {
        let mut first = [0];
        self.download(&mut first, memory)?;
        self.sync()?;
        Ok(first[0])
    }
}

/// Pointers to the arguments of a kernel of `kernels.cu`.
#[inline]
pub fn parameters<'a>(nanos: &u64, buffers: impl IntoIterator<Item = &'a Memory>) -> [*mut c_void; 9] {
    let mut parameters = [std::ptr::from_ref(nanos).cast_mut().cast(); 9];
    for (pair, buffer) in parameters[1..].chunks_exact_mut(2).zip(buffers) {
        pair[0] = (&raw const buffer.address).cast_mut().cast();
        pair[1] = (&raw const buffer.len).cast_mut().cast();
    }
    parameters
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::cuStreamDestroy_v2(self.raw()) };
    }
}

pub struct Event(usize);

impl Event {
    pub fn new() -> Result<Self> {
        Ok(Self(result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)? as usize))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::cuEventDestroy_v2(self.0 as sys::CUevent) };
    }
}

/// Device memory for `len` words.
pub struct Memory {
    pub address: u64,
    pub len: usize,
}

impl Memory {
    pub fn new(contents: &[u32]) -> Result<Self> {
        // SAFETY: the memory is filled before anything reads it.
        let address = unsafe { result::malloc_sync(size_of_val(contents)) }?;
        let (memory, stream) = (Self { address, len: contents.len() }, Stream::new()?);
        stream.upload(&memory, contents)?;
        stream.sync()?;
        Ok(memory)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and the call waits for running kernels.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}

/// Zeroed, pinned host memory.
pub struct Pinned(&'static mut [u32]);

impl Pinned {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: the allocation holds `len` words, is zeroed here, and is freed only on drop.
        unsafe {
            let words = result::malloc_host(len * size_of::<u32>(), 0)?.cast::<u32>();
            words.write_bytes(0, len);
            Ok(Self(std::slice::from_raw_parts_mut(words, len)))
        }
    }

    pub fn words(&mut self) -> &mut [u32] {
        self.0
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { sys::cuMemFreeHost(std::mem::take(&mut self.0).as_mut_ptr().cast()) };
    }
}
