//! Borrowing another library's array.

use std::any::Any;
use std::sync::Arc;

use cutask::dynamic::{self, Stream};
use cutask::{Backend, Error, ErrorKind, Place};
use pyo3::prelude::*;

use crate::convert::Axes;
use crate::data::Data;
use crate::error::{Result, invalid};
use crate::memory::Elements;
use crate::process::Owned;
use crate::{dlpack, helper};

/// What `_arrays.interface_of` tells: the address, type, shape and writability, whether it is on a GPU and behind which
/// stream, and what keeps it alive.
type Interface<'py> = (u64, String, Axes, bool, bool, Option<usize>, Bound<'py, PyAny>);

/// The index of a device, and the stream that its memory is ready on.
type OnDevice = Option<(usize, Option<usize>)>;

pub fn adopt(runtime: &cutask::Runtime, array: &Bound<'_, PyAny>) -> Result<Data> {
    let (py, original) = (array.py(), Arc::new(Owned::from(array.clone())));
    let interface = helper!(py, "cutask._arrays", "interface_of")?.call1((array,))?;
    let data = match interface.extract::<Option<Interface<'_>>>()? {
        Some((address, dtype, Axes(shape), writable, on_gpu, stream, owner)) => {
            let elements = Elements { address, dtype: dtype.parse()?, shape, leading: None, writable };
            let index =
                || if elements.is_empty() { Some(0) } else { dynamic::device_of_address(runtime, address) };
            let device = on_gpu.then(|| gpu(runtime, index())).transpose()?;
            borrow(runtime, &elements, device.map(|device| (device, stream)), Owned::from(owner))?
        }
        None => by_dlpack(runtime, array)?,
    };
    Ok(Data::adopted(data, original))
}

fn by_dlpack(runtime: &cutask::Runtime, array: &Bound<'_, PyAny>) -> Result<dynamic::Data> {
    let claimed @ [kind, ordinal]: [i32; 2] = array.call_method0("__dlpack_device__")?.extract()?;
    let index = || runtime.devices().iter().position(|device| device.ordinal() == ordinal as usize);
    let device = match kind {
        dlpack::CPU | dlpack::PINNED => None,
        dlpack::CUDA => Some(gpu(runtime, index())?),
        _ => {
            return Err(invalid(format!(
                "the array is on DLPack's device type {kind}; use ordinary host or CUDA memory"
            )));
        }
    };
    // The producer makes this stream wait for its work, and the data's tasks then wait for the stream.
    let pooled = device.map(|device| runtime.stream(&Place::device(device))).transpose()?;
    let stream = pooled.as_ref().and_then(Stream::of_pooled).map(|stream| stream.cu_stream().addr());
    let (elements, found, owner) =
        dlpack::import(&helper!(array.py(), "cutask._arrays", "capsule_of")?.call1((array, stream))?)?;
    if (device.is_some() || found[0] == dlpack::CUDA) && found != claimed {
        return Err(invalid("its `__dlpack__` and `__dlpack_device__` name different devices"));
    }
    borrow(runtime, &elements, device.map(|device| (device, stream)), owner)
}

fn gpu(runtime: &cutask::Runtime, index: Option<usize>) -> Result<usize> {
    if runtime.backend() != Backend::Cuda {
        let why = "the array is on a GPU, but the runtime is on the CPU; move one of them";
        return Err(Error::of_kind(ErrorKind::Unsupported, why).into());
    }
    index.ok_or_else(|| {
        invalid("the array is not in the ordinary memory of one of the runtime's GPUs; copy it there")
    })
}

fn borrow(
    runtime: &cutask::Runtime,
    elements: &Elements,
    on_device: OnDevice,
    owner: impl Any + Send + Sync,
) -> Result<dynamic::Data> {
    let Elements { address, dtype, ref shape, writable, .. } = *elements;
    // SAFETY: the array's library vouches for its memory and its stream, and `owner` keeps that alive. Read-only memory is
    // frozen before its first task. Leaving the array alone meanwhile is the user's part.
    let data = unsafe {
        match on_device {
            Some((device, stream)) => dynamic::adopt_device(
                runtime,
                device,
                address,
                dtype,
                &shape[..],
                owner,
                stream.map(|it| it as _),
            ),
            None => dynamic::adopt_host(runtime, address, dtype, &shape[..], owner),
        }
    }?;
    if !writable {
        data.freeze();
    }
    Ok(data)
}
