//! A captured forward pass.

use std::fmt;
use std::sync::Arc;

use candle_core::Device;
use parking_lot::Mutex;

use super::form::Form;
use super::thread::Homed;
use super::{Runner, Tensors, cache, host};
use crate::error::{Error, Result};

pub(super) type Body<I, O> = Box<dyn Fn(I) -> candle_core::Result<O> + Send>;

/// A forward pass to replay, from [`Runner::capture`]. A clone is another handle to the same pass.
///
/// Replays run in the order of the calls, and go on if their futures are dropped. Each returns new tensors, which
/// no later replay changes.
pub struct Forward<I: Tensors, O: Tensors> {
    /// Only the runner's thread takes the lock. It is dropped first, so that the runner is what closes the device.
    pass: Arc<Homed<Mutex<Pass<I, O>>>>,
    runner: Runner,
}

struct Pass<I, O> {
    #[cfg(feature = "candle-cuda")]
    graph: Option<super::cuda::Graph>,
    inputs: Form<I>,
    outputs: Form<O>,
    /// It owns the weights that a graph reads.
    body: Body<I, O>,
}

/// The outputs of a replay, on their way to the host.
enum Arriving<O> {
    Here(O),
    #[cfg(feature = "candle-cuda")]
    Staged(Form<O>, Box<super::cuda::Download>),
}

impl Runner {
    /// Captures `body` as a CUDA graph, for inputs with the names, shapes and dtypes of `example`.
    ///
    /// The closure is called on `example` to warm up, which leaves each [`KvCache`](super::KvCache) as it was, and
    /// once more to be captured. Whatever it computes on the host is then fixed, random numbers included. It cannot
    /// read a tensor back, or upload more than 4 KiB at a time. On the CPU, each replay calls it.
    ///
    /// # Safety
    /// - Each tensor that `body` uses but does not make or take as input lives as long as `body`, and `body` keeps
    ///   none that it makes. Owning a model that never replaces its tensors is enough.
    /// - Until the capture is over, which it is when the future resolves, no other thread uses the runner's device or
    ///   drops the last handle to a tensor on it. The runner's and its passes' methods can be called at any time.
    pub unsafe fn capture<I, O, F>(
        &self,
        example: I,
        body: F,
    ) -> impl Future<Output = Result<Forward<I, O>>> + Send + use<I, O, F>
    where
        I: Tensors,
        O: Tensors,
        F: Fn(I) -> candle_core::Result<O> + Send + 'static,
    {
        let runner = self.clone();
        self.submit(move |device| {
            // SAFETY: by the caller's promise.
            let pass = unsafe { Pass::capture(device, example, Box::new(body)) }?;
            Ok(Forward { pass: Arc::new(runner.keep(Mutex::new(pass))), runner })
        })
    }
}

impl<I: Tensors, O: Tensors> Forward<I, O> {
    /// Runs the pass on `inputs`, and resolves to its outputs on the runner's device.
    ///
    /// Each input is on the CPU or on the runner's GPU, where the replay waits for the stream of its device. It is
    /// read when the replay's turn comes, so do not change it in place before the future resolves.
    pub fn replay(&self, inputs: I) -> impl Future<Output = Result<O>> + Send + use<I, O> {
        let pass = Arc::clone(&self.pass);
        self.runner.submit(move |device| pass.get().lock().replay(device, inputs))
    }

    /// Like [`replay`](Self::replay), with the outputs on the CPU. No thread waits for the download.
    pub fn replay_to_host(&self, inputs: I) -> impl Future<Output = Result<O>> + Send + use<I, O> {
        let (pass, runner) = (Arc::clone(&self.pass), self.runner.clone());
        let arriving =
            self.runner.submit(move |device| pass.get().lock().replay_to_host(device, runner, inputs));
        async move {
            match arriving.await? {
                Arriving::Here(outputs) => Ok(outputs),
                #[cfg(feature = "candle-cuda")]
                Arriving::Staged(form, download) => {
                    // SAFETY: the stream has passed the download.
                    let tensors = unsafe { download.into_tensors(Arc::clone(&form.slots)) }.await?;
                    Ok(form.fill(tensors))
                }
            }
        }
    }
}

impl<I: Tensors, O: Tensors> Pass<I, O> {
    /// # Safety
    /// As for [`Runner::capture`].
    unsafe fn capture(device: &Device, example: I, body: Body<I, O>) -> Result<Self> {
        let inputs = Form::of("input", &example)?;
        let example = inputs.flatten(example, device)?;
        #[cfg(feature = "candle-cuda")]
        if let Device::Cuda(gpu) = device {
            // SAFETY: by the caller's promise, and the closure is kept with the graph.
            let (graph, outputs) = unsafe { super::cuda::Graph::capture(gpu, &inputs, &example, &body) }?;
            return Ok(Self { graph: Some(graph), inputs, outputs, body });
        }
        let example = inputs.fill(host::copies(&inputs.slots, &example)?);
        let outputs = Form::of("output", &cache::rehearse(|| body(example)).0.map_err(Error::other)?)?;
        Ok(Self {
            #[cfg(feature = "candle-cuda")]
            graph: None,
            inputs,
            outputs,
            body,
        })
    }

    fn replay(&self, device: &Device, inputs: I) -> Result<O> {
        let inputs = self.inputs.flatten(inputs, device)?;
        #[cfg(feature = "candle-cuda")]
        if let Some(graph) = &self.graph {
            graph.launch(&inputs)?;
            return Ok(self.outputs.fill(graph.copy_outputs()?));
        }
        // The copies keep what a graph's buffers keep apart: the closure may write its inputs, or return its state.
        let inputs = self.inputs.fill(host::copies(&self.inputs.slots, &inputs)?);
        let outputs = self.outputs.flatten((self.body)(inputs).map_err(Error::other)?, device)?;
        Ok(self.outputs.fill(host::copies(&self.outputs.slots, &outputs)?))
    }

    fn replay_to_host(&self, device: &Device, _runner: Runner, inputs: I) -> Result<Arriving<O>> {
        #[cfg(feature = "candle-cuda")]
        if let Some(graph) = &self.graph {
            let inputs = self.inputs.flatten(inputs, device)?;
            let download = graph.reserve_download(_runner)?;
            graph.launch(&inputs)?;
            graph.download_outputs(&download)?;
            return Ok(Arriving::Staged(self.outputs.clone(), Box::new(download)));
        }
        self.replay(device, inputs).map(Arriving::Here)
    }
}

impl<I: Tensors, O: Tensors> Clone for Forward<I, O> {
    fn clone(&self) -> Self {
        Self { runner: self.runner.clone(), pass: Arc::clone(&self.pass) }
    }
}

impl<I: Tensors, O: Tensors> fmt::Debug for Forward<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").field("runner", &self.runner).finish_non_exhaustive()
    }
}
