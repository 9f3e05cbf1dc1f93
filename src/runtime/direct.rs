//! Using a place without tasks.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Runtime;
use crate::backend::Stream;
use crate::backend::cuda::Survey;
use crate::device::{Backend, Device};
use crate::error::Result;
use crate::memory::Buffer;
use crate::order::Tickets;
use crate::place::Place;
use crate::schedule::{Scheduler, Target};
use crate::shape::Shape;

thread_local! {
    /// What is on the driver's stack of contexts, kept alive whatever order the guards are dropped in.
    static ENTERED: RefCell<Vec<(Arc<Scheduler>, Target, Place)>> = const { RefCell::new(Vec::new()) };
}

impl Place {
    /// The place that this thread has [entered](Runtime::enter) last. Else it is the device whose index is the ordinal of
    /// the thread's current GPU, which suits a runtime on all GPUs, and else the first device.
    pub fn current() -> Self {
        let entered = ENTERED.try_with(|entered| Some(entered.borrow().last()?.2.clone())).ok().flatten();
        entered.unwrap_or_else(|| Self::device(Survey::current_ordinal().unwrap_or(0)))
    }
}

/// Keeps a place's context current on this thread, from [`Runtime::enter`]. Dropping it restores the
/// previous one.
#[must_use = "dropping it leaves the place"]
pub struct Entered {
    context: Option<*mut c_void>,
    thread: PhantomData<*const ()>,
}

/// A stream of a place, for the caller alone, from [`Runtime::stream`]. Dropping it gives it back to the
/// pool, and its work goes on.
pub struct PooledStream {
    pub(crate) stream: Option<Stream>,
    pub(crate) engine: usize,
    pub(crate) scheduler: Arc<Scheduler>,
}

/// Memory of a place, from [`Runtime::allocate`]. It counts towards the budget and is never evicted. No work
/// may be using it when it is dropped.
pub struct Allocation {
    buffer: Option<Buffer>,
    bytes: usize,
    scheduler: Arc<Scheduler>,
}

impl Runtime {
    /// What runs a place's tasks. For a green context, its processors are the context's.
    pub fn device_of(&self, place: &Place) -> Result<&Device> {
        place.definite(self.scheduler()).map(|target| self.scheduler().device_at(target))
    }

    /// Makes the place's CUDA context current on this thread, for calls of your own. On the CPU it does nothing.
    pub fn enter(&self, place: &Place) -> Result<Entered> {
        let (scheduler, target) = (self.scheduler(), place.definite(self.scheduler())?);
        let mut context = None;
        if scheduler.device_at(target).backend() == Backend::Cuda {
            let driver = &scheduler.engines[target.engine].driver;
            driver.push()?;
            context = Some(driver.context() as *mut c_void);
        }
        // A thread that is ending has no list, and then the runtime is never released.
        if ENTERED
            .try_with(|it| it.borrow_mut().push((Arc::clone(scheduler), target, place.clone())))
            .is_err()
        {
            std::mem::forget(Arc::clone(scheduler));
        }
        Ok(Entered { context, thread: PhantomData })
    }

    /// Takes a stream from the place's pool. Tasks do not use it.
    pub fn stream(&self, place: &Place) -> Result<PooledStream> {
        let (scheduler, target) = (self.scheduler(), place.definite(self.scheduler())?);
        scheduler.check_open()?;
        let on_gpu = scheduler.device_at(target).backend() == Backend::Cuda;
        let stream = on_gpu.then(|| scheduler.engines[target.engine].timeline.take_spare()).transpose()?;
        Ok(PooledStream { stream, engine: target.engine, scheduler: Arc::clone(scheduler) })
    }

    /// Memory with unspecified contents at the place's [data place](Place::data_place). The host's is pinned.
    pub async fn allocate(&self, place: &Place, bytes: usize) -> Result<Allocation> {
        let (scheduler, target) = (self.scheduler(), place.definite(self.scheduler())?);
        scheduler.check_open()?;
        Shape::from(bytes).elements(1)?;
        let site = target.data.map_or(target.site(), Into::into);
        let buffer = scheduler
            .on_worker(move |scheduler| {
                scheduler.allocate(site, bytes).map(|buffer| (buffer, Arc::clone(scheduler)))
            })
            .await?;
        Ok(Allocation { buffer: Some(buffer.0), bytes, scheduler: buffer.1 })
    }
}

impl Entered {
    /// The `CUcontext`. The CPU has none.
    pub fn cu_context(&self) -> Option<*mut c_void> {
        self.context
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let top = ENTERED.try_with(|entered| entered.borrow_mut().pop());
        if let Ok(Some((scheduler, target, _))) = top
            && !target.on_host
        {
            scheduler.engines[target.engine].driver.pop();
        }
    }
}

impl PooledStream {
    /// The `CUstream`, which does not synchronise with the default stream. The CPU has none.
    pub fn cu_stream(&self) -> Option<*mut c_void> {
        self.stream.map(|stream| stream.0 as *mut c_void)
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.filter(|_| !crate::exit::forked()) {
            self.scheduler.engines[self.engine].timeline.give_spare(stream);
        }
    }
}

impl Allocation {
    /// The address, as a `CUdeviceptr`. It is a multiple of 256.
    pub fn address(&self) -> u64 {
        self.buffer.as_ref().map_or(0, Buffer::address)
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.buffer.take() {
            buffer if crate::exit::forked() => std::mem::forget(buffer),
            buffer => self.scheduler.retire(Tickets::default(), buffer, true),
        }
    }
}

impl fmt::Debug for Entered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Entered").field(&self.context).finish()
    }
}

impl fmt::Debug for PooledStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PooledStream").field(&self.cu_stream()).finish()
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Allocation({} bytes at {:#x})", self.bytes, self.address())
    }
}
