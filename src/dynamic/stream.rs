//! Streams for libraries that keep their handles.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use crate::backend::{self, Driver};
use crate::device::{Backend, Device};
use crate::error::Result;
use crate::flow::StreamContext;
use crate::runtime::PooledStream;

/// One of a runtime's CUDA streams, which is now never destroyed, and nor is its context. PyTorch needs that, as it keeps
/// the handles that it has seen.
///
/// It is the caller's only while its task, block or [`PooledStream`] lasts. Later it serves other tasks, and after the
/// runtime's end other runtimes, so such streams do not pile up.
#[derive(Clone)]
pub struct Stream {
    handle: backend::Stream,
    driver: Arc<dyn Driver>,
}

impl Stream {
    /// That of a stream task. The CPU has none.
    pub fn of_task(context: &StreamContext<'_>) -> Option<Self> {
        context.cu_stream().and_then(|_| Self::new(&context.0.engine().driver, context.0.stream))
    }

    /// The same for a stream from a place's pool.
    pub fn of_pooled(pooled: &PooledStream) -> Option<Self> {
        Self::new(&pooled.scheduler.engines[pooled.engine].driver, pooled.stream?)
    }

    pub(super) fn new(driver: &Arc<dyn Driver>, handle: backend::Stream) -> Option<Self> {
        (driver.device().backend() == Backend::Cuda).then(|| {
            driver.keep_stream(handle);
            Self { handle, driver: Arc::clone(driver) }
        })
    }

    /// The `CUstream`.
    pub fn cu_stream(&self) -> *mut c_void {
        self.handle.0 as *mut c_void
    }

    /// The GPU that it runs on.
    pub fn device(&self) -> &Device {
        self.driver.device()
    }

    /// Whether its work is being captured for a graph, and does not run now.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is never destroyed.
        unsafe { self.driver.is_capturing(self.handle) }
    }

    /// Makes the later work on `other` wait for all that is on this stream now.
    ///
    /// # Safety
    /// `other` is a live `CUstream` of the same GPU, and this stream is still the caller's.
    pub unsafe fn fork(&self, other: *mut c_void) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.order(self.handle, backend::Stream(other as usize)) }
    }

    /// Makes the later work on this stream wait for all that is on `other` now.
    ///
    /// # Safety
    /// As for [`fork`](Self::fork).
    pub unsafe fn join(&self, other: *mut c_void) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.order(backend::Stream(other as usize), self.handle) }
    }

    unsafe fn order(&self, first: backend::Stream, second: backend::Stream) -> Result<()> {
        let event = self.driver.create_event()?;
        // SAFETY: the callers vouch for both streams. A wait that is still queued does not need its event.
        unsafe {
            let ordered = self.driver.record(event, first).and_then(|()| self.driver.wait(second, event));
            self.driver.destroy_event(event);
            ordered
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.cu_stream()).finish()
    }
}
