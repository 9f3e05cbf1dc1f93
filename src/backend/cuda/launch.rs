//! Kernel launches.

use std::ffi::{c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{CUfunction, CUstream};
use smallvec::SmallVec;

use super::abi::{LaunchAttribute, LaunchConfig};
use super::context::Current;
use crate::backend::{Code, Geometry, Launch};
use crate::error::{Error, ErrorKind, Result};

/// Only a kernel with more parameters than this allocates to launch.
const INLINE_PARAMETERS: usize = 128;

/// # Safety
/// That of [`Driver::launch`](crate::backend::Driver::launch).
#[inline]
pub unsafe fn launch(current: &Current<'_>, stream: CUstream, launch: &Launch<'_>) -> Result<()> {
    let Code::Device(function) = *launch.code else {
        return Err(Error::new(ErrorKind::Unsupported, "a GPU cannot run a kernel's Rust twin"));
    };
    let (api, function) = (current.api, function as CUfunction);
    let Geometry { blocks, threads, cluster, shared_memory, cooperative, dependent } = launch.geometry;

    let words = launch.words.as_ptr();
    let (mut inline, mut spilled) = ([MaybeUninit::<*const u64>::uninit(); INLINE_PARAMETERS], Vec::new());
    let pointers = inline.get_mut(..launch.offsets.len()).unwrap_or_else(|| {
        spilled.resize(launch.offsets.len(), MaybeUninit::uninit());
        &mut spilled
    });
    for (pointer, &word) in pointers.iter_mut().zip(launch.offsets) {
        pointer.write(words.wrapping_add(word.into()));
    }
    let (parameters, extra) = (pointers.as_mut_ptr().cast::<*mut c_void>(), ptr::null_mut());

    if cluster.is_none() && !cooperative && !dependent {
        let ([x, y, z], [tx, ty, tz]) = (blocks, threads);
        // SAFETY: the caller vouches for the handles and the words, which the driver only copies.
        unsafe {
            api.cuLaunchKernel(function, x, y, z, tx, ty, tz, shared_memory, stream, parameters, extra)
        }?;
        return Ok(());
    }

    let attributes: SmallVec<[_; 2]> = LaunchAttribute::of(&launch.geometry).collect();
    let config = LaunchConfig {
        blocks,
        threads,
        shared_memory,
        stream,
        attributes: attributes.as_ptr(),
        attribute_count: attributes.len() as c_uint,
    };
    // SAFETY: as above, and the attributes outlive the call.
    Ok(unsafe { api.cuLaunchKernelEx(&config, function, parameters, extra) }?)
}
