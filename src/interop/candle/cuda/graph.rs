//! A forward pass as a CUDA graph, with the buffers that it reads and writes.
//!
//! The closure's temporaries are allocated and freed inside the graph. Its last nodes copy the outputs to buffers
//! that outlive it.

use std::sync::Arc;

use candle_core::{CudaDevice, Device, Tensor};
use cudarc::driver::CudaStream;

use super::buffer::{Buffer, mark_write};
use super::capture::Executable;
use super::download::{Blocks, Download};
use crate::error::{Error, Result};
use crate::interop::candle::form::{Form, Slot};
use crate::interop::candle::forward::Body;
use crate::interop::candle::{Runner, Tensors, TrackingPause, cache};
use crate::interop::cudarc::from_cudarc;

pub(in crate::interop::candle) struct Graph {
    executable: Executable,
    gpu: CudaDevice,
    stream: Arc<CudaStream>,
    inputs: Buffers,
    outputs: Buffers,
    /// The tensors of the caches that it writes.
    caches: Vec<Tensor>,
    blocks: Blocks,
}

struct Buffers {
    slots: Arc<[Slot]>,
    all: Vec<Buffer>,
}

impl Buffers {
    fn zeros(slots: &Arc<[Slot]>, gpu: &CudaDevice) -> Result<Self> {
        let all = slots.iter().map(|slot| Buffer::zeros(slot, gpu)).collect::<Result<_>>()?;
        Ok(Self { slots: Arc::clone(slots), all })
    }

    fn store(&self, tensors: &[Tensor]) -> Result<()> {
        let mut places = self.slots.iter().zip(&self.all).zip(tensors);
        places.try_for_each(|((slot, buffer), tensor)| buffer.store(slot, tensor))
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor> {
        self.all.iter().map(|buffer| buffer.tensor.clone())
    }
}

impl Graph {
    /// # Safety
    /// As for [`Runner::capture`], and `body` and this thread live as long as the graph.
    pub unsafe fn capture<I: Tensors, O: Tensors>(
        gpu: &CudaDevice,
        form: &Form<I>,
        example: &[Tensor],
        body: &Body<I, O>,
    ) -> Result<(Self, Form<O>)> {
        let (stream, device) = (gpu.cuda_stream(), Device::Cuda(gpu.clone()));
        // SAFETY: candle and the graph use the device's slices on this stream only.
        let _paused = unsafe { TrackingPause::new(stream.context()) };
        let inputs = Buffers::zeros(&form.slots, gpu)?;
        inputs.store(example)?;
        let call = || body(form.fill(inputs.tensors())).map_err(Error::other);

        // The warm-up loads the kernels, and leaves in this cache what candle uploads: shapes, strides and constants.
        let _uploads = gpu.enable_cuda_graph_htod_cache();
        let (warm, caches) = cache::rehearse(call);
        let warm = warm?;
        let results = Form::of("output", &warm)?;
        let outputs = Buffers::zeros(&results.slots, gpu)?;
        let store = |value: O| {
            let tensors = results.flatten(value, &device)?;
            match results.slots.iter().zip(&tensors).find(|(_, tensor)| !tensor.device().same_device(&device))
            {
                Some((Slot { name, .. }, _)) => Err(Error::invalid(format!(
                    "`{name}` is not on the runner's device; leave it there, and download it with `replay_to_host`"
                ))),
                None => outputs.store(&tensors),
            }
        };
        store(warm)?;

        let executable = Executable::capture(&stream, || store(call()?))
            .map_err(|error| error.context("the closure ran, but cannot be captured"))?;
        let blocks = Blocks::default();
        Ok((Self { executable, gpu: gpu.clone(), stream, inputs, outputs, caches, blocks }, results))
    }

    /// `inputs` match the capture's slots.
    pub fn launch(&self, inputs: &[Tensor]) -> Result<()> {
        let mark_writes = || self.caches.iter().try_for_each(mark_write).map_err(Error::other);
        self.stream.context().bind_to_thread().map_err(from_cudarc)?;
        self.inputs.store(inputs)?;
        mark_writes()?;
        // SAFETY: all that it points to is alive, and is freed in the order of this stream.
        unsafe { self.executable.launch(&self.stream) }?;
        mark_writes()
    }

    /// New tensors with the outputs of the last launch.
    pub fn copy_outputs(&self) -> Result<Vec<Tensor>> {
        let copies = Buffers::zeros(&self.outputs.slots, &self.gpu)?;
        copies.all.iter().zip(&self.outputs.all).try_for_each(|(copy, output)| copy.copy_from(output))?;
        Ok(copies.tensors().collect())
    }

    pub fn reserve_download(&self, runner: Runner) -> Result<Download> {
        self.blocks.take(runner, &self.stream, &self.outputs.all)
    }

    /// Starts to download the outputs of the last launch, into a block that this graph reserved.
    pub fn download_outputs(&self, download: &Download) -> Result<()> {
        download.start(&self.outputs.all)
    }
}
