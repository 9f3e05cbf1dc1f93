//! One address range over the memory of several devices and the host.

use std::ffi::{c_int, c_uint};

use cudarc::driver::sys::CUdevice;

use super::abi;
use super::api::{self, Api};
use super::failure::Failure;
use super::survey::attribute;
use crate::backend::Address;
use crate::device::Device;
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

fn properties(location_type: c_uint, id: usize) -> Properties {
    Properties {
        allocation_type: PINNED,
        handle_types: 0,
        location_type,
        location_id: id as c_int,
        unused: [0; 2],
    }
}

/// Every device of a range is asked for this first, so this is where one that cannot map is refused.
pub fn granularity(api: &'static Api, handle: CUdevice, device: &Device) -> Result<usize> {
    if attribute(api, handle, abi::DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? == 0 {
        let message = format!(
            "{device} has no virtual memory management, which composite data needs; use ordinary data"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let mut bytes = 0;
    // SAFETY: the pointers are to locals.
    unsafe { api.cuMemGetAllocationGranularity(&mut bytes, &properties(ON_DEVICE, device.ordinal), 0) }?;
    Ok(bytes)
}

/// The handle of new memory.
fn create(api: &'static Api, properties: &Properties, bytes: usize) -> Result<u64, Failure> {
    let mut handle = 0;
    // SAFETY: the pointers are to a local and to live properties.
    unsafe { api.cuMemCreate(&mut handle, bytes, properties, 0) }.map(|()| handle)
}

/// The same on the host's node that is nearest to `gpu`, or else on its first: the driver refuses a node
/// that has no CPUs.
fn create_on_host(api: &'static Api, gpu: CUdevice, bytes: usize) -> Result<u64> {
    const WAY_OUT: &str = "leave the host out of the grid, or use pinned data";
    let unsupported = |why: &str| Error::new(ErrorKind::Unsupported, format!("{why}; {WAY_OUT}"));
    if api::load().version < Some((12, 2)) {
        return Err(unsupported("blocks on the host need a driver for CUDA 12.2 or later"));
    }
    // Without NUMA the answer is -1, which comes as the 0 that the driver then wants.
    let nearest = attribute(api, gpu, abi::DEVICE_ATTRIBUTE_HOST_NUMA_ID).unwrap_or(0);
    let on = |node| create(api, &properties(ON_HOST_NODE, node as usize), bytes);
    let failure =
        match on(nearest).or_else(|first| if nearest == 0 { Err(first) } else { on(0).or(Err(first)) }) {
            Err(failure) if failure.kind() == ErrorKind::Driver => failure,
            created => return Ok(created?),
        };
    // Only newer drivers know this attribute.
    if matches!(
        attribute(api, gpu, abi::DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
        Ok(0)
    ) {
        return Err(unsupported("the GPU cannot map blocks on the host"));
    }
    let why = format!(
        "the driver refused memory on the host's NUMA node {nearest}; check with `numactl --hardware` that the \
         node has CPUs and that this process may use it, or {WAY_OUT}"
    );
    Err(Error::from(failure).reclassify(ErrorKind::Unsupported, why))
}

/// As [`Driver::map`](crate::backend::Driver::map), with the host's runs near `gpu`.
pub fn map(
    api: &'static Api,
    gpu: CUdevice,
    runs: &[(Option<usize>, usize)],
    users: &[usize],
) -> Result<Address> {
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
            let handle = match owner {
                Some(ordinal) => create(api, &properties(ON_DEVICE, ordinal), bytes)?,
                None => create_on_host(api, gpu, bytes)?,
            };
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
