//! A candle device whose work is awaited.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use candle_core::Device;
use futures::{FutureExt, TryFutureExt};

use super::thread::{Homed, Thread};
use crate::error::{Error, Result};
use crate::flow::{Flow, Times};
use crate::runtime::Runtime;
use crate::schedule::OnDevice;
use crate::trace::Stamp;

/// A candle device with a stream and a thread of its own. A clone is another handle to the same runner.
///
/// Work is queued by the call that asks for it, runs in that order, and goes on if its future is dropped. The
/// runtime's report counts it, but fences and [`Runtime::shutdown`] do not wait for it: await its futures.
#[derive(Clone)]
pub struct Runner {
    pub(super) runtime: Runtime,
    index: usize,
    /// It has no tasks, and keeps the times.
    flow: Flow,
    thread: Thread,
    opened: Arc<Homed<Opened>>,
}

struct Opened(Device);

impl Runner {
    /// Opens the runtime's first device. On the CPU backend, and without the feature `candle-cuda`, that gives
    /// candle's CPU device.
    pub async fn new(runtime: &Runtime) -> Result<Self> {
        Self::on_device(runtime, 0).await
    }

    /// Like [`new`](Self::new), for one of the runtime's [devices](Runtime::devices).
    pub async fn on_device(runtime: &Runtime, index: usize) -> Result<Self> {
        runtime.scheduler().check_open()?;
        runtime.scheduler().device(index)?;
        let (thread, device) = (Thread::start()?, runtime.devices()[index].clone());
        let opened = Arc::new(thread.ask(move || Opened::new(&device)).await?);
        Ok(Self { runtime: runtime.clone(), index, flow: runtime.flow(), thread, opened })
    }

    /// A handle whose work is timed, as by [`Flow::timed`], and so are the replays of the passes that it captures. In metrics
    /// its tasks have the name `candle`.
    #[must_use]
    pub fn timed(&self) -> Self {
        Self { flow: self.flow.timed(), ..self.clone() }
    }

    /// The times of the work of this [timed](Self::timed) handle that has been awaited.
    pub fn times(&self) -> impl Future<Output = Result<Times>> + Send + use<> {
        self.flow.times()
    }

    /// The device to make tensors on.
    pub fn device(&self) -> &Device {
        &self.opened.get().0
    }

    /// Calls `work` on the runner's thread, and completes when the device has done all that it launched.
    ///
    /// The closure may block, for example to load weights. Its error or panic has the kind
    /// [`Task`](crate::ErrorKind::Task), and [`Error::downcast_ref`] gives candle's error back.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Device) -> candle_core::Result<T> + Send + 'static,
    {
        self.submit(move |device| work(device).map_err(Error::other))
    }

    /// Queues `work`, and waits for it on the host and then on the device.
    pub(super) fn submit<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Device) -> Result<T> + Send + 'static,
    {
        let (runner, submitted) = (self.clone(), Instant::now());
        let queued = self.runtime.scheduler().check_open().map(|()| {
            self.thread.ask(move || {
                let (began, start) = (Instant::now(), runner.stamp());
                let value = work(runner.device())?;
                let on_device = match start.zip(runner.stamp()) {
                    Some((start, end)) => OnDevice::Between(start, end),
                    None => OnDevice::Known(runner.device().is_cpu().then(|| began.elapsed())),
                };
                runner.count();
                let flow = runner.flow.clone();
                let time = move |()| {
                    if let Some(timing) = flow.timing() {
                        timing.add((flow.scheduler(), "candle"), began - submitted, on_device, None);
                    }
                };
                Ok((value, super::wait(&runner.runtime, runner.device()).map_ok(time).boxed()))
            })
        });
        async move {
            let mut launched = queued?.await?;
            launched.get_mut().1.as_mut().await?;
            Ok(launched.into_inner().0)
        }
    }

    /// Makes `value` be dropped on the runner's thread.
    pub(super) fn keep<T: Send>(&self, value: T) -> Homed<T> {
        self.thread.keep(value)
    }

    /// The present end of the GPU's stream, if the handle is timed.
    fn stamp(&self) -> Option<Stamp> {
        #[cfg(feature = "candle-cuda")]
        if let (Device::Cuda(gpu), Some(_)) = (self.device(), self.flow.timing()) {
            let stream = crate::backend::Stream(gpu.cuda_stream().cu_stream().addr());
            // SAFETY: the stream is in the primary context of the engine's device, and the runner keeps it.
            return unsafe { Stamp::new(&self.runtime.scheduler().engines[self.index].driver, stream) }.ok();
        }
        None
    }

    fn count(&self) {
        let counters = &self.runtime.scheduler().engines[self.index].counters;
        let counter = if self.device().is_cpu() { &counters.on_host } else { &counters.on_outside_streams };
        counter.fetch_add(1, Ordering::Relaxed);
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("device", self.device()).finish_non_exhaustive()
    }
}

impl Opened {
    fn new(device: &crate::Device) -> Result<Self> {
        match device.backend() {
            #[cfg(feature = "candle-cuda")]
            crate::Backend::Cuda => {
                super::cuda::between_captures(|| Device::new_cuda_with_stream(device.ordinal()))
                    .map(Self)
                    .map_err(|error| {
                        Error::new(
                            crate::ErrorKind::Unavailable,
                            format!("candle cannot open {device}: {error}"),
                        )
                    })
            }
            _ => Ok(Self(Device::Cpu)),
        }
    }
}

#[cfg(feature = "candle-cuda")]
impl Drop for Opened {
    fn drop(&mut self) {
        super::cuda::between_captures(|| self.0 = Device::Cpu);
    }
}
