//! The owner of the devices.

mod borrowed;
mod builder;
mod composite;
mod contexts;
mod counters;
mod direct;
mod ending;
#[cfg(feature = "metrics")]
mod metrics;
mod report;
mod usage;

use std::fmt;
use std::sync::Arc;

pub(crate) use borrowed::{flow_at_home, write_back};
pub use builder::Builder;
pub(crate) use composite::evaluate;
pub use contexts::Split;
pub use counters::Counters;
pub use direct::{Allocation, Entered, PooledStream};
use futures::{Stream, TryFuture};
pub use report::Report;
pub use usage::Usage;

use crate::code::{Kernel, KernelRef};
use crate::data::{Data, Element};
use crate::device::{Backend, Device};
use crate::error::{Error, Result};
use crate::flow::{Fence, Flow, Pipeline};
use crate::place::Place;
use crate::schedule::{ArrayView, Scheduler, Start};
use crate::shape::Shape;
use crate::trace::Tracer;

/// Owns the devices, each with its reactor thread, its streams and its memory pool.
///
/// A clone is another handle to the same runtime. Two runtimes share nothing but the driver.
///
/// Dropping is safe on any thread and never blocks. Flows, futures and data that tasks have used keep
/// the runtime alive. When the last is gone, a background thread waits for the work in flight and
/// releases everything.
#[derive(Clone)]
pub struct Runtime {
    scheduler: Arc<Scheduler>,
}

impl Runtime {
    /// Starts on all GPUs, or on the CPU if there is none. [`report`](Self::report) tells which.
    pub async fn new() -> Result<Self> {
        Self::builder().build().await
    }

    /// Options to start with.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.scheduler
    }

    /// Opens a flow on the first device.
    pub fn flow(&self) -> Flow {
        Flow::new(&self.scheduler)
    }

    /// What runs the tasks.
    pub fn backend(&self) -> Backend {
        self.scheduler.devices[0].backend()
    }

    /// The devices, of which there is at least one. [`Place::device`] takes an index into them.
    pub fn devices(&self) -> &[Device] {
        &self.scheduler.devices
    }

    /// Compiles, checks and loads a kernel on every device and context, so that its first launch does not wait.
    /// The work starts at once, and goes on if the future is dropped.
    #[track_caller]
    pub fn prepare(&self, kernel: Kernel) -> impl Future<Output = Result<()>> + Send + use<> {
        self.prepare_any(&kernel.into())
    }

    #[track_caller]
    pub(crate) fn prepare_any(&self, kernel: &KernelRef) -> impl Future<Output = Result<()>> + Send + use<> {
        let flow = self.flow();
        let mut accepted = Ok(());
        for index in 0..self.scheduler.engines.count() {
            // A context that is lost fails the tasks that are submitted for it.
            if index >= self.devices().len() && self.scheduler.engines[index].timeline.health().is_err() {
                continue;
            }
            accepted =
                accepted.and(flow.on(Place::of_engine(&self.scheduler, index)).prepare(kernel).map(drop));
        }
        let fence = flow.fence();
        async move { accepted.and(fence.await) }
    }

    /// Zeroed data whose host copy is pinned, so that devices copy it at full speed with no staging.
    ///
    /// The memory comes from a pool, when the host first uses the data. That use fails if it would pass
    /// [`Builder::pinned_limit`].
    pub fn pinned<T: Element>(&self, shape: impl Into<Shape>) -> Result<Data<T>> {
        let shape = shape.into();
        let len = shape.elements(size_of::<T>())?;
        Ok(Data::new(self.pinned_array(len * size_of::<T>())?, shape, len))
    }

    pub(crate) fn pinned_array(&self, bytes: usize) -> Result<Arc<ArrayView>> {
        self.scheduler.check_open().map(|()| ArrayView::owned(&self.scheduler, bytes, Start::Zeros, true))
    }

    /// Maps a stream, with at most `in_flight` items under way, so that a slow consumer slows the source.
    ///
    /// Each item gets a flow of its own. It is under way until its future and all that flow's tasks are
    /// over, and a failure of those tasks becomes its result.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Runtime};
    /// use futures::{TryStreamExt, stream};
    ///
    /// let runtime = Runtime::new().await?;
    /// let sums = runtime.pipeline(stream::iter(1..=3), 2, |flow, n| async move {
    ///     let x = Data::from(vec![n; 10]);
    ///     flow.host_blocking(x.read(), |x| x.iter().sum::<i32>())?.await
    /// })?;
    /// assert_eq!(sums.try_collect::<Vec<_>>().await?, [10, 20, 30]);
    /// # Ok(()) }
    /// ```
    pub fn pipeline<S, F, Fut>(&self, items: S, in_flight: usize, start: F) -> Result<Pipeline<S, F, Fut>>
    where
        S: Stream,
        F: FnMut(Flow, S::Item) -> Fut,
        Fut: TryFuture<Error: From<Error>>,
    {
        Pipeline::new(Arc::clone(&self.scheduler), items, in_flight, start)
    }

    /// Completes when every task submitted so far has. It also returns an earlier failure that nobody
    /// has been handed yet.
    pub fn fence(&self) -> Fence {
        Fence::new(Arc::clone(&self.scheduler), self.scheduler.barrier(None))
    }

    /// Like [`fence`](Self::fence), for the tasks submitted for one of the [devices](Self::devices).
    pub fn device_fence(&self, index: usize) -> Result<Fence> {
        self.scheduler.device(index)?;
        Ok(Fence::new(Arc::clone(&self.scheduler), self.scheduler.barrier(Some(index))))
    }

    /// Whether a `CUstream` of one of the runtime's GPUs is being captured. On the CPU backend none is.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn is_capturing(&self, stream: *mut std::ffi::c_void) -> Result<bool> {
        // SAFETY: by the caller's promise. The driver answers for a stream of any context.
        unsafe { self.scheduler.engines[0].driver.is_capturing(crate::backend::Stream(stream as usize)) }
    }

    /// What has run so far, and where.
    pub fn report(&self) -> Report {
        Report::of(&self.scheduler)
    }

    /// What it is doing now.
    pub fn counters(&self) -> Counters {
        Counters::of(&self.scheduler)
    }

    /// The tasks so far and their dependencies, in Graphviz's DOT language. It needs [`Builder::task_graph`].
    pub fn task_graph(&self) -> Result<String> {
        Tracer::task_graph(self.scheduler.tracer.as_deref())
    }

    /// How much memory a place uses now. A context shares its device's, and for the host it is pinned memory.
    pub fn usage(&self, place: &Place) -> Result<Usage> {
        place.definite(&self.scheduler).map(|target| Usage::of(&self.scheduler, target.site()))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("devices", &self.devices()).finish_non_exhaustive()
    }
}
