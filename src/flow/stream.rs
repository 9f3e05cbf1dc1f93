//! Tasks that put work on a stream themselves.

use std::ffi::c_void;
use std::fmt;

use super::{Flow, Task};
use crate::backend::ALIGN;
use crate::data::{Access, Addresses, Element, SpanMut};
use crate::device::{Backend, Device};
use crate::error::{BoxError, Error, Result};
use crate::schedule::{Op, StreamBody, StreamOp, StreamRun, Uses, Work};
use crate::shape::Shape;

/// What a [stream task](Flow::stream_task) works with.
pub struct StreamContext<'a>(pub(crate) &'a StreamRun<'a>);

impl StreamContext<'_> {
    /// The device that the task runs on.
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// The `CUstream` to put work on. The CPU backend has none.
    pub fn cu_stream(&self) -> Option<*mut c_void> {
        self.on_gpu(self.0.stream.0)
    }

    /// The stream's `CUcontext`, which is current. The CPU backend has none.
    pub fn cu_context(&self) -> Option<*mut c_void> {
        self.on_gpu(self.0.context())
    }

    /// Device memory with unspecified contents, which lasts until the task is complete.
    ///
    /// When memory is short this blocks, to evict data. It fails if the room is held by other stream tasks
    /// that are running, so under a tight budget declare unwritten [`Data`](crate::Data) instead.
    pub fn scratch<T: Element>(&self, len: usize) -> Result<SpanMut<T>> {
        const { assert!(align_of::<T>() <= ALIGN, "elements can be aligned to at most 256 bytes") };
        let bytes = Shape::from(len).elements(size_of::<T>())? * size_of::<T>();
        Ok(SpanMut::new(self.0.scratch(bytes)?, len))
    }

    /// Drops `owner` on another thread once the task is complete or, in a recording, once this capture of it is gone.
    pub fn keep(&self, owner: impl std::any::Any + Send + Sync) {
        self.0.keep(owner);
    }

    fn on_gpu(&self, handle: usize) -> Option<*mut c_void> {
        (self.device().backend() == Backend::Cuda).then_some(handle as *mut c_void)
    }
}

impl fmt::Debug for StreamContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamContext")
            .field("device", self.device())
            .field("stream", &self.cu_stream())
            .finish()
    }
}

impl Flow {
    /// Submits a closure that puts work on a stream: calls of any CUDA library, or several launches.
    ///
    /// The closure runs on a worker thread, with a stream to itself that already waits for the task's
    /// predecessors. The task is complete when that work is, and the closure is dropped only then. An
    /// `Err` or a panic fails the task.
    ///
    /// On the CPU backend there is no stream. The closure runs after its predecessors, and does the
    /// work itself.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// # use cutask::{Data, Runtime};
    /// use cudarc::driver::sys::cuMemsetD8Async;
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let x = Data::<u8>::unwritten(3)?;
    /// // SAFETY: both arms write only `x`, and the first uses only the task's stream.
    /// unsafe {
    ///     flow.stream_task(x.overwrite(), |context, x| {
    ///         match context.cu_stream() {
    ///             Some(stream) => cuMemsetD8Async(x.address(), 7, x.len(), stream.cast()).result()?,
    ///             None => x.as_mut_ptr().write_bytes(7, x.len()),
    ///         }
    ///         Ok(())
    ///     })?;
    /// }
    /// assert_eq!(*x.read().await?, [7; 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// The work uses the spans only as declared and within their bounds. All of it is on the task's
    /// stream, or joined to it, when the closure returns. The closure does not keep or destroy the
    /// stream, and does not leave it capturing.
    #[track_caller]
    pub unsafe fn stream_task<A: Access>(
        &self,
        access: A,
        body: impl Fn(&StreamContext<'_>, A::Spans) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Task> {
        self.submit_stream(access, body, false)
    }

    /// Like [`stream_task`](Self::stream_task), but on a GPU the closure runs on whichever thread issues
    /// the task, usually the caller's. That saves a hand-over, for a closure that never blocks.
    ///
    /// # Safety
    /// As for `stream_task`.
    #[track_caller]
    pub unsafe fn stream_task_inline<A: Access>(
        &self,
        access: A,
        body: impl Fn(&StreamContext<'_>, A::Spans) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Task> {
        self.submit_stream(access, body, true)
    }

    #[track_caller]
    fn submit_stream<A: Access>(
        &self,
        mut access: A,
        body: impl Fn(&StreamContext<'_>, A::Spans) -> Result<(), BoxError> + Send + Sync + 'static,
        inline: bool,
    ) -> Result<Task> {
        let origin = self.origin("stream task", || Ok(()))?;
        let mut uses = Uses::default();
        access.declare(&mut uses);
        if self.recorder.is_some() {
            access.forget_data();
        }
        let body: StreamBody = std::sync::Arc::new(move |run| {
            let spans = access.spans(&mut Addresses(run.addresses.iter()));
            body(&StreamContext(run), spans).map_err(Error::from_user)
        });
        self.submit(origin, &uses, Work::Op(Op::Stream(StreamOp { body, inline, peers: None, due: None })))
    }
}
