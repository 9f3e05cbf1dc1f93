//! Awaiting [candle](candle_core) computations, and replaying a forward pass as a CUDA graph.
//!
//! A [`Runner`] owns a candle device and the thread that drives it. [`Runner::run`] awaits ordinary candle code,
//! and [`Runner::capture`] makes a [`Forward`] to replay. On the CPU the same calls run the closure.
//!
//! The feature `candle` gives the CPU device, and `candle-cuda` the GPUs too. See also `docs/candle.md`.

mod cache;
#[cfg(feature = "candle-cuda")]
mod cuda;
mod form;
mod forward;
mod host;
mod runner;
mod tensors;
mod thread;
mod tracking;

pub use cache::{KvCache, Positions};
pub use candle_core;
use candle_core::Device;
pub use forward::Forward;
pub use runner::Runner;
pub use tensors::{Tensors, Visitor};
pub use tracking::TrackingPause;

use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// Completes when the work that is now on `device` has. It replaces `device.synchronize()`.
///
/// `Device::new_cuda` has a stream per thread, so call this with no `await` between it and the work.
pub fn wait(runtime: &Runtime, device: &Device) -> impl Future<Output = Result<()>> + Send + use<> {
    let waiting = match device {
        Device::Cpu => Ok(None),
        #[cfg(feature = "candle-cuda")]
        Device::Cuda(device) => Ok(Some(runtime.wait_stream(&device.cuda_stream()))),
        _ => Err(Error::new(
            crate::ErrorKind::Unsupported,
            format!(
                "a runtime on {} cannot wait for {:?}; CUDA devices need cutask's feature `candle-cuda`",
                runtime.devices()[0],
                device.location()
            ),
        )),
    };
    #[cfg(not(feature = "candle-cuda"))]
    let waiting: Result<Option<std::future::Ready<Result<()>>>> = waiting;
    async move { futures::future::OptionFuture::from(waiting?).await.unwrap_or(Ok(())) }
}
