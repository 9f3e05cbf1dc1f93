//! Copies of tensors in host memory. They go by bytes, since candle's own copies leave out some dtypes.

use std::borrow::Cow;

use candle_core::{CpuStorage, Device, Storage, Tensor};

use super::form::Slot;
use crate::error::{Error, Result};

/// Calls `read` with the elements of a CPU tensor, in row-major order.
pub(super) fn with_bytes<T>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else {
        return Err(Error::invalid("the tensor is not on the CPU"));
    };
    let (all, size) = (bytes(storage), tensor.dtype().size_in_bytes());
    let elements = match layout.contiguous_offsets() {
        _ if tensor.elem_count() == 0 => Some(Cow::default()),
        Some((start, end)) => all.get(start * size..end * size).map(Cow::Borrowed),
        None => tensor.strided_index().try_fold(Cow::default(), |mut gathered: Cow<[u8]>, index| {
            gathered.to_mut().extend_from_slice(all.get(index * size..(index + 1) * size)?);
            Some(gathered)
        }),
    };
    read(&elements.ok_or_else(|| Error::invalid("a tensor's shape is larger than its storage"))?)
}

fn bytes(storage: &CpuStorage) -> &[u8] {
    use CpuStorage::*;
    use bytemuck::cast_slice;
    match storage {
        U8(elements) | F6E2M3(elements) | F6E3M2(elements) | F4(elements) | F8E8M0(elements) => elements,
        U32(elements) => cast_slice(elements),
        I16(elements) => cast_slice(elements),
        I32(elements) => cast_slice(elements),
        I64(elements) => cast_slice(elements),
        BF16(elements) => cast_slice(elements),
        F16(elements) => cast_slice(elements),
        F32(elements) => cast_slice(elements),
        F64(elements) => cast_slice(elements),
        // SAFETY: each element is one initialised byte.
        F8E4M3(elements) => unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), elements.len()) },
    }
}

pub(super) fn from_bytes(slot: &Slot, bytes: &[u8]) -> Result<Tensor> {
    Tensor::from_raw_buffer(bytes, slot.dtype, slot.shape.dims(), &Device::Cpu).map_err(Error::other)
}

/// Contiguous tensors that share no storage with the given ones.
pub(super) fn copies(slots: &[Slot], tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    slots
        .iter()
        .zip(tensors)
        .map(|(slot, tensor)| with_bytes(tensor, |bytes| from_bytes(slot, bytes)))
        .collect()
}
