//! Splitting a GPU's multiprocessors into green contexts.

use std::ffi::{c_uint, c_void};
use std::ptr;

use cudarc::driver::sys::CUdevice;

use super::api::Api;
use super::context::Context;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};

const RESOURCE_SM: c_uint = 1;
const DEFAULT_STREAM: c_uint = 1;

/// `CUdevResource`, for multiprocessors.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Resource {
    head: [c_uint; 24],
    processors: c_uint,
    rest: [c_uint; 11],
}

const _: () = assert!(size_of::<Resource>() == 144);

/// The contexts of the groups and then of any rest, each with its number of processors.
pub fn split(
    api: &'static Api,
    handle: CUdevice,
    device: &Device,
    groups: usize,
    size: u32,
) -> Result<Vec<(Context, u32)>> {
    let missing =
        || Error::new(ErrorKind::Unsupported, "green contexts need a driver for CUDA 12.4 or later");
    let blank = Resource { head: [0; 24], processors: 0, rest: [0; 11] };
    let (mut all, mut rest, mut parts, mut count) = (blank, blank, vec![blank; groups], 0);
    if size <= device.processors {
        count = groups as c_uint;
        // SAFETY: the pointers are to locals, and `parts` has room for `count`.
        unsafe {
            api.cuDeviceGetDevResource(handle, &mut all, RESOURCE_SM).ok_or_else(missing)??;
            api.cuDevSmResourceSplitByCount(parts.as_mut_ptr(), &mut count, &all, &mut rest, 0, size)
                .ok_or_else(missing)??;
        }
    }
    if (count as usize) < groups {
        let all = device.processors;
        return Err(Error::invalid(format!(
            "the {all} processors of {device} make only {count} groups of at least {size}, not {groups}; ask for fewer or smaller ones"
        )));
    }
    parts.extend((rest.processors > 0).then_some(rest));
    let create = |mut part: Resource| {
        let (mut description, mut green): (*mut c_void, *mut c_void) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are to locals, and the context takes the new handle over.
        unsafe {
            api.cuDevResourceGenerateDesc(&mut description, &mut part, 1).ok_or_else(missing)??;
            api.cuGreenCtxCreate(&mut green, description, handle, DEFAULT_STREAM).ok_or_else(missing)??;
            Ok((Context::green(api, handle, green)?, part.processors))
        }
    };
    parts.into_iter().map(create).collect()
}
