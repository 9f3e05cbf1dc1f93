//! Copies to and from tensors on the GPU. They go by bytes, since candle's own copies leave out some dtypes.

use std::sync::Arc;

use candle_core::cuda::CudaStorageSlice;
use candle_core::{CpuStorage, CudaDevice, CudaStorage, DType, Device, InplaceOp1, Layout, Storage, Tensor};
use cudarc::driver::sys::CUstreamCaptureStatus;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, result};

use crate::error::{Error, ErrorKind, Result};
use crate::interop::candle::form::Slot;
use crate::interop::candle::host;
use crate::interop::cudarc::from_cudarc;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

macro_rules! with_slice {
    ($storage:expr, $slice:ident => $body:expr) => {
        with_slice!($storage, $slice => $body, U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($storage:expr, $slice:ident => $body:expr, $($dtype:ident)+) => {
        match $storage {
            $(CudaStorageSlice::$dtype($slice) => $body,)+
        }
    };
}

/// A contiguous tensor on the GPU, with the place of its elements.
pub(super) struct Buffer {
    pub tensor: Tensor,
    pub address: u64,
    pub bytes: usize,
    stream: Arc<CudaStream>,
}

impl Buffer {
    pub fn zeros(slot: &Slot, gpu: &CudaDevice) -> Result<Self> {
        let device = Device::Cuda(gpu.clone());
        let tensor = match slot.dtype {
            // candle makes this dtype only from bytes.
            DType::F8E8M0 => Tensor::from_raw_buffer(
                &vec![0; slot.shape.elem_count()],
                slot.dtype,
                slot.shape.dims(),
                &device,
            ),
            dtype => Tensor::zeros(&slot.shape, dtype, &device),
        };
        let failed = |error| Error::other(error).context(format!("cannot allocate `{}`", slot.name));
        Self::of(slot, &tensor.map_err(failed)?)
    }

    /// The tensor itself if it is contiguous, or else a copy on its device.
    fn of(slot: &Slot, tensor: &Tensor) -> Result<Self> {
        let Slot { name, dtype, .. } = slot;
        let tensor = tensor.contiguous().map_err(|error| {
            let what = format!("candle cannot pack `{name}`, a strided {dtype:?} tensor on the GPU");
            Error::other(error).reclassify(ErrorKind::Unsupported, format!("{what}; pass a contiguous one"))
        })?;
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(on_gpu) = &*storage else {
            return Err(Error::invalid(format!("`{name}` is not on the GPU")));
        };
        let (stream, size) = (on_gpu.device.cuda_stream(), dtype.size_in_bytes());
        let (base, len) = with_slice!(&on_gpu.slice, slice => (slice.device_ptr(&stream).0, slice.len()));
        let (start, count) = (layout.start_offset(), tensor.elem_count());
        if count > 0 && start + count > len {
            return Err(Error::invalid(format!("the shape of `{name}` is larger than its storage")));
        }
        drop(storage);
        Ok(Self { tensor, address: base + (start * size) as u64, bytes: count * size, stream })
    }

    /// Copies `source` in, on this buffer's stream. Both have the shape and dtype of `slot`.
    pub fn store(&self, slot: &Slot, source: &Tensor) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let Device::Cuda(gpu) = source.device() else {
            return host::with_bytes(source, |bytes| {
                // SAFETY: the sizes are equal, and the driver has read pageable memory when the call returns.
                unsafe { result::memcpy_htod_async(self.address, bytes, self.stream.cu_stream()) }
                    .map_err(from_cudarc)
            });
        };
        let theirs = gpu.cuda_stream();
        if theirs.cu_stream() == self.stream.cu_stream() {
            return self.copy_from(&Self::of(slot, source)?);
        }
        check_joinable(&slot.name, &theirs)?;
        // cudarc's events would not do: most of candle's kernels declare what they write as read.
        let source = Self::of(slot, source)?;
        self.stream.join(&theirs).map_err(from_cudarc)?;
        self.copy_from(&source)?;
        // The source is freed or overwritten on its own stream.
        theirs.join(&self.stream).map_err(from_cudarc)
    }

    pub fn copy_from(&self, source: &Self) -> Result<()> {
        let bytes = self.bytes.min(source.bytes);
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: both hold that many bytes, and neither is freed before this stream has made the copy.
        unsafe { result::memcpy_dtod_async(self.address, source.address, bytes, self.stream.cu_stream()) }
            .map_err(from_cudarc)
    }
}

fn check_joinable(name: &str, stream: &CudaStream) -> Result<()> {
    if stream.cu_stream().addr() == PER_THREAD {
        return Err(Error::invalid(format!(
            "`{name}` is on a device from `Device::new_cuda`, whose stream differs from thread to thread; \
             use a runner's device or `Device::new_cuda_with_stream`"
        )));
    }
    if stream.capture_status().map_err(from_cudarc)? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
        let message = format!("the device of `{name}` is being captured; await that capture first");
        return Err(Error::new(ErrorKind::NotReady, message));
    }
    Ok(())
}

/// Tells cudarc of a write at this point of the tensor's stream, which neither a graph nor candle's scatter does.
/// The stream waits for earlier readers, and later ones wait for it.
pub(in crate::interop::candle) fn mark_write(tensor: &Tensor) -> candle_core::Result<()> {
    struct Mark;
    impl InplaceOp1 for Mark {
        fn name(&self) -> &'static str {
            "mark-write"
        }

        fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
            Ok(())
        }

        fn cuda_fwd(&self, storage: &mut CudaStorage, _: &Layout) -> candle_core::Result<()> {
            let stream = storage.device.cuda_stream();
            with_slice!(&mut storage.slice, slice => drop(slice.device_ptr_mut(&stream)));
            Ok(())
        }
    }
    tensor.inplace_op1(&Mark)
}
