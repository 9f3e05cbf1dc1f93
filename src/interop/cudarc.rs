//! cudarc's slices, streams and events.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureStatus;
use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream, DevicePtrMut, DeviceRepr, DriverError};

use super::adopt::{Refused, no_streams};
use crate::backend::Event;
use crate::data::{Data, Element, Span, SpanMut};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::flow::StreamContext;
use crate::reactor::{Outside, OutsideWait};
use crate::runtime::Runtime;
use crate::schedule::being_captured;
use crate::threads::Cleaner;

// SAFETY: a span starts with its address, so a kernel that is passed one gets a pointer.
unsafe impl<T> DeviceRepr for Span<T> {}
// SAFETY: the same.
unsafe impl<T> DeviceRepr for SpanMut<T> {}

pub(crate) fn from_cudarc(error: DriverError) -> Error {
    Error::driver(ErrorKind::Driver, error.0 as u32, format!("cudarc failed: {error}"))
}

/// cudarc's drop would change the context of whichever thread it is on.
struct Released(Option<Arc<CudaEvent>>, Cleaner);

impl Drop for Released {
    fn drop(&mut self) {
        let event = self.0.take();
        self.1.run(move || drop(event));
    }
}

/// An event behind the work that is now on the stream.
fn tail(stream: &CudaStream) -> Result<CudaEvent> {
    if stream.capture_status().map_err(from_cudarc)? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
        return Err(being_captured());
    }
    stream.record_event(None).map_err(from_cudarc)
}

impl Runtime {
    /// The index of the device that a context is on.
    pub(crate) fn device_for(&self, context: &CudaContext) -> Result<usize> {
        if self.backend() != Backend::Cuda {
            return Err(no_streams());
        }
        let ordinal = context.ordinal();
        self.devices().iter().position(|device| device.ordinal() == ordinal).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                format!("the runtime does not have cuda:{ordinal}; add it to `Builder::gpus`"),
            )
        })
    }

    fn outside(&self, event: Arc<CudaEvent>) -> Outside {
        let handle = Event(event.cu_event() as usize);
        // SAFETY: the handle lives as long as its wrapper.
        unsafe { Outside::new(handle, Released(Some(event), self.scheduler().cleaner.clone())) }
    }

    /// Runs cudarc's calls, which leave their context current, and then restores this thread's.
    fn with_cudarc<T>(&self, device: usize, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut calls, mut result) = (Some(calls), self.scheduler().check_process().and(Err(no_streams())));
        if self.scheduler().check_process().is_ok() {
            self.scheduler().engines[device]
                .driver
                .scoped(&mut || calls.take().into_iter().for_each(|calls| result = calls()));
        }
        result
    }

    /// Makes data of a slice, with no copy. Its tasks come after the work that is now on the slice's stream, and
    /// after any that cudarc has tracked. [`Data::give_back`] returns the slice.
    ///
    /// The slice is in the primary context of one of the runtime's GPUs, as from `CudaContext::new`.
    #[track_caller]
    pub fn adopt<T: Element>(&self, mut slice: CudaSlice<T>) -> Result<Data<T>, Refused<CudaSlice<T>>> {
        let stream = Arc::clone(slice.stream());
        let found = self.device_for(stream.context()).and_then(|device| {
            if stream.context().cu_ctx() as usize != self.scheduler().engines[device].driver.context() {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "the slice is not in its GPU's primary context; copy it there",
                ));
            }
            // Asking for the pointer makes the stream wait for the tracked work.
            self.with_cudarc(device, || Ok((device, slice.device_ptr_mut(&stream).0, tail(&stream)?)))
        });
        match found {
            // SAFETY: the slice owns its elements, and all that cudarc knows of is before the event.
            Ok((device, address, after)) => unsafe {
                self.adopt_after(
                    device,
                    address,
                    slice.len().into(),
                    slice,
                    Some(self.outside(Arc::new(after))),
                )
            },
            Err(error) => Err(Refused::new(error, slice)),
        }
    }

    /// Completes when the work that is now on `stream` has, with no thread blocked meanwhile.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), cutask::BoxError> {
    /// let runtime = cutask::Runtime::new().await?;
    /// let stream = cutask::cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let zeros = stream.alloc_zeros::<u8>(1 << 30)?;
    /// runtime.wait_stream(&stream).await?;
    /// # Ok(()) }
    /// ```
    pub fn wait_stream(&self, stream: &CudaStream) -> impl Future<Output = Result<()>> + Send + use<> {
        let event =
            self.device_for(stream.context()).and_then(|device| self.with_cudarc(device, || tail(stream)));
        let waiting = event.map(|event| self.wait_outside(event.into(), stream.cu_stream().addr()));
        async move { waiting?.await }
    }

    /// Completes when the work that `event` last recorded has. Pass it by value, or in an `Arc`.
    #[track_caller]
    pub fn wait_event<E: Into<Arc<CudaEvent>>>(
        &self,
        event: E,
    ) -> impl Future<Output = Result<()>> + Send + use<E> {
        self.wait_outside(event.into(), std::ptr::from_ref(Location::caller()).addr())
    }

    fn wait_outside(
        &self,
        event: Arc<CudaEvent>,
        likeness: usize,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (device, event) = (self.device_for(event.context()), self.outside(event));
        let wait = device.map(|device| {
            OutsideWait::new(Arc::clone(&self.scheduler().engines[device].timeline), event, likeness)
        });
        let runtime = self.clone();
        async move {
            // The reactor has to last as long as the wait.
            let (_runtime, mut wait) = (runtime, wait?);
            poll_fn(|cx| wait.poll(cx)).await
        }
    }
}

impl StreamContext<'_> {
    /// The task's stream, for cudarc's launch builder and libraries. A span can be passed as an argument by
    /// reference, and arrives as a pointer. The CPU backend has no stream.
    ///
    /// cudarc tracks no events on it, and it may be used only until the closure returns.
    pub fn cudarc_stream(&self) -> Result<Arc<CudaStream>> {
        let stream = self.cu_stream().ok_or_else(no_streams)?;
        let engine = self.0.engine();
        let mut known = engine.cudarc.lock();
        let context = match &*known {
            Some(context) => context,
            None => known.insert(
                wrap(engine.driver.device().ordinal(), engine.driver.context(), engine.is_foreign)
                    .map_err(from_cudarc)?,
            ),
        };
        // SAFETY: the stream is in this context, and the task's promise covers how long it is used.
        Ok(unsafe { context.wrap_borrowed_stream(stream.cast()) })
    }
}

/// cudarc's handle for an engine's context. A green context's streams work with the primary one current.
fn wrap(ordinal: usize, handle: usize, is_foreign: bool) -> Result<Arc<CudaContext>, DriverError> {
    let mut context = CudaContext::new(ordinal)?;
    if is_foreign {
        // SAFETY: the context is live while a task runs in it.
        context = unsafe { CudaContext::from_raw_context(ordinal, context.cu_device(), handle as _) }?;
        // Dropping the handle would destroy the caller's context.
        std::mem::forget(Arc::clone(&context));
    }
    // SAFETY: the runtime orders the streams of this handle.
    unsafe { context.disable_event_tracking() };
    Ok(context)
}
