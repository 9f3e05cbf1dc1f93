//! One address range over the memory of several devices and the host.

use std::ffi::{c_int, c_uint};

use super::abi::code;
use super::api::Api;
use crate::backend::Address;
use crate::error::{Error, ErrorKind, Result};

const ON_DEVICE: c_uint = 1;
const ON_HOST_NODE: c_uint = 3;
const PINNED: c_uint = 1;
const READ_WRITE: c_uint = 3;

/// `CUmemAllocationProp`.
#[repr(C)]
pub(super) struct Properties {
    allocation_type: c_uint,
    handle_types: c_uint,
    location_type: c_uint,
    location_id: c_int,
    unused: [usize; 2],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(super) struct Access {
    location_type: c_uint,
    location_id: c_int,
    flags: c_uint,
}

impl Access {
    pub fn for_device(ordinal: usize) -> Self {
        Self { location_type: ON_DEVICE, location_id: ordinal as c_int, flags: READ_WRITE }
    }
}

fn properties(ordinal: Option<usize>) -> Properties {
    let (location_type, location_id) =
        ordinal.map_or((ON_HOST_NODE, 0), |ordinal| (ON_DEVICE, ordinal as c_int));
    Properties { allocation_type: PINNED, handle_types: 0, location_type, location_id, unused: [0; 2] }
}

pub fn granularity(api: &'static Api, ordinal: usize) -> Result<usize> {
    let mut bytes = 0;
    // SAFETY: the pointers are to locals.
    unsafe { api.cuMemGetAllocationGranularity(&mut bytes, &properties(Some(ordinal)), 0) }?;
    Ok(bytes)
}

/// As [`Driver::map`](crate::backend::Driver::map).
pub fn map(api: &'static Api, runs: &[(Option<usize>, usize)], users: &[usize]) -> Result<Address> {
    let (total, mut start, mut mapped) = (runs.iter().map(|&(_, bytes)| bytes).sum(), 0, 0);
    let mut users = users.to_vec();
    users.sort_unstable();
    users.dedup();
    let access: Vec<_> = users.into_iter().map(Access::for_device).collect();
    // SAFETY: the pointers are to locals, and nobody else knows the new range. A mapping keeps its memory, so
    // each handle is released at once.
    unsafe {
        api.cuMemAddressReserve(&mut start, total, 0, 0, 0)?;
        let filled = runs.iter().try_for_each(|&(owner, bytes)| {
            let mut handle = 0;
            api.cuMemCreate(&mut handle, bytes, &properties(owner), 0).map_err(|failure| match owner {
                None if failure.code != code::OUT_OF_MEMORY => Error::from(failure).reclassify(
                    ErrorKind::Unsupported,
                    "blocks on the host need a driver for CUDA 12.2 or later",
                ),
                _ => failure.into(),
            })?;
            let result =
                api.cuMemMap(start + mapped as Address, bytes, 0, handle, 0).map(|()| mapped += bytes);
            let _ = api.cuMemRelease(handle);
            Ok(result?)
        });
        let opened =
            filled.and_then(|()| Ok(api.cuMemSetAccess(start, total, access.as_ptr(), access.len())?));
        opened.map(|()| start).inspect_err(|_| unmap(api, start, mapped, total))
    }
}

/// # Safety
/// The range came from [`map`], and no work that uses it is left.
pub unsafe fn unmap(api: &'static Api, start: Address, mapped: usize, reserved: usize) {
    // SAFETY: by the caller's promise.
    unsafe {
        if mapped > 0 {
            let _ = api.cuMemUnmap(start, mapped);
        }
        let _ = api.cuMemAddressFree(start, reserved);
    }
}
