//! Pinned memory for the outputs of a replay, so that no thread waits for their download.

use std::sync::Arc;

use candle_core::Tensor;
use cudarc::driver::{CudaStream, result, sys};
use parking_lot::Mutex;

use super::buffer::Buffer;
use crate::error::Result;
use crate::interop::candle::form::Slot;
use crate::interop::candle::{Runner, host};
use crate::interop::cudarc::from_cudarc;

/// More than this many bytes are unpacked on a worker thread.
const INLINE_BYTES: usize = 256 << 10;

/// Each output starts at a multiple of this, which suits every dtype.
const ALIGN: usize = 8;

struct Block {
    start: *mut u8,
    stream: Arc<CudaStream>,
}

// SAFETY: it owns its memory.
unsafe impl Send for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // If the stream's end cannot be proved, a copy may still be writing, and the memory is leaked.
        if self.stream.synchronize().is_ok() {
            // SAFETY: the memory is ours, and nothing writes it any more.
            let _ = unsafe { result::free_host(self.start.cast()) };
        }
    }
}

/// The idle blocks of one graph. A cancelled replay may still be writing one, but before the next on the stream.
#[derive(Clone, Default)]
pub(super) struct Blocks(Arc<Mutex<Vec<Block>>>);

/// A block that one replay has to itself.
pub(in crate::interop::candle) struct Download {
    block: Option<Block>,
    bytes: usize,
    idle: Blocks,
    runner: Runner,
}

impl Blocks {
    /// A block for `outputs`, which are the same at each call.
    pub fn take(&self, runner: Runner, stream: &Arc<CudaStream>, outputs: &[Buffer]) -> Result<Download> {
        let bytes =
            outputs.iter().map(|output| output.bytes.next_multiple_of(ALIGN)).sum::<usize>().max(ALIGN);
        let idle = self.0.lock().pop();
        let block = match idle {
            Some(block) => block,
            None => {
                stream.context().bind_to_thread().map_err(from_cudarc)?;
                // SAFETY: the context is current, and only bytes that a copy has written are read.
                let start = unsafe { result::malloc_host(bytes, 0) }.map_err(from_cudarc)?;
                Block { start: start.cast(), stream: Arc::clone(stream) }
            }
        };
        Ok(Download { block: Some(block), bytes, idle: self.clone(), runner })
    }
}

impl Download {
    /// Starts the copies of the outputs that the block was taken for.
    pub(super) fn start(&self, outputs: &[Buffer]) -> Result<()> {
        let (block, mut offset) = (self.block(), 0);
        for output in outputs.iter().filter(|output| output.bytes > 0) {
            // SAFETY: the block has room for every output, and is freed only once the stream is idle.
            unsafe {
                let target = block.start.add(offset).cast();
                sys::cuMemcpyDtoHAsync_v2(target, output.address, output.bytes, block.stream.cu_stream())
            }
            .result()
            .map_err(from_cudarc)?;
            offset += output.bytes.next_multiple_of(ALIGN);
        }
        Ok(())
    }

    /// # Safety
    /// The copies are complete, and `slots` are those of their outputs.
    pub async unsafe fn into_tensors(self, slots: Arc<[Slot]>) -> Result<Vec<Tensor>> {
        let (scheduler, bytes) = (Arc::clone(self.runner.runtime.scheduler()), self.bytes);
        let unpack = move || {
            let mut offset = 0;
            let next = |slot: &Slot| {
                let len = slot.shape.elem_count() * slot.dtype.size_in_bytes();
                // SAFETY: a copy has written these bytes, and no other has the block.
                let bytes = unsafe { std::slice::from_raw_parts(self.block().start.add(offset), len) };
                offset += len.next_multiple_of(ALIGN);
                host::from_bytes(slot, bytes)
            };
            slots.iter().map(next).collect()
        };
        if bytes <= INLINE_BYTES { unpack() } else { scheduler.on_worker(move |_| unpack()).await }
    }

    fn block(&self) -> &Block {
        self.block.as_ref().expect("the block stays until the drop")
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.idle.0.lock().extend(self.block.take());
        // If the graph is gone this frees the blocks, which waits for the device.
        let idle = std::mem::take(&mut self.idle);
        drop(self.runner.keep(idle));
    }
}
