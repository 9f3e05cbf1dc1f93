//! The future of many tasks.

use std::ffi::c_void;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::backend::Stream;
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::reactor::Wait;
use crate::schedule::{Barrier, Scheduler, being_captured, poll_barrier};

/// Completes when all tasks that a flow, a device or a runtime had when the fence was made are over.
/// If any failed, it returns the first failure.
///
/// It can be cloned, polled by any executor and dropped at any time, which affects no task.
#[must_use = "a fence does nothing unless it is awaited"]
pub struct Fence {
    barrier: Barrier,
    /// Once no task is left on the host: the wait for the device, and the first failure.
    issued: Option<(Wait, Option<Error>)>,
    scheduler: Arc<Scheduler>,
}

impl Fence {
    pub(crate) fn new(scheduler: Arc<Scheduler>, barrier: Barrier) -> Self {
        Self { barrier, issued: None, scheduler }
    }

    pub(super) fn barrier(&self) -> Barrier {
        self.barrier.clone()
    }

    pub(super) fn check_runtime(&self, scheduler: &Arc<Scheduler>) -> Result<()> {
        if Arc::ptr_eq(scheduler, &self.scheduler) {
            return Ok(());
        }
        Err(Error::invalid("the fence belongs to another runtime; await it instead"))
    }

    /// Makes `stream`, a `CUstream`, wait for the fence's tasks on the device. The future completes when that is in
    /// place, which is at once unless one of them is held on the host. Put no work on the stream until then.
    ///
    /// If one of them has failed on the host, the stream waits for the others, and the future returns that failure.
    ///
    /// # Safety
    /// The stream is live until the future has completed or is dropped.
    pub unsafe fn before(&self, stream: *mut c_void) -> impl Future<Output = Result<()>> + Send + use<> {
        let (scheduler, mut barrier) = (Arc::clone(&self.scheduler), self.barrier());
        let stream = Stream(stream as usize);
        async move {
            scheduler.check_process()?;
            if scheduler.devices[0].backend() != Backend::Cuda {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "the CPU backend has no CUDA streams; await the fence",
                ));
            }
            let (tickets, failure) = poll_fn(|cx| poll_barrier(&mut barrier, cx)).await?;
            // SAFETY: by the caller's promise. The driver takes a stream of any context.
            unsafe {
                if scheduler.engines[0].driver.is_capturing(stream)? {
                    return Err(being_captured());
                }
                scheduler.timelines.follow(0, stream, &tickets)?;
            }
            failure.map_or(Ok(()), |error| Err(error.seen()))
        }
    }

    /// Like `poll`, but a failure does not count as handed to the user.
    pub(crate) fn poll_unseen(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { barrier, issued, scheduler } = self;
        scheduler.check_process()?;
        let (wait, failure) = match issued {
            Some(issued) => issued,
            None => {
                let (tickets, failure) = ready!(poll_barrier(barrier, cx))?;
                issued.insert((Wait::new(tickets), failure))
            }
        };
        let fault = ready!(wait.poll(&scheduler.timelines, cx)).err();
        Poll::Ready(failure.clone().or(fault).map_or(Ok(()), Err))
    }
}

impl Future for Fence {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_unseen(cx).map_err(Error::seen)
    }
}

impl Clone for Fence {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.scheduler), self.barrier())
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}
