//! Pinned host memory.
//!
//! Where it can, it is our own pages, registered with the driver. Memory from the driver's allocator would vanish
//! under its guards if somebody reset the context.

use std::collections::HashMap;
use std::ffi::c_void;
use std::{mem, ptr};

use cudarc::driver::sys::CUdevice;
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::abi;
use super::api::Api;
use super::context::{Context, Current};
use super::memory::{aligned, padded};
use super::survey::attribute;
use crate::backend::Address;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Pinning {
    /// Kernels can use registered memory at its host address.
    registers: bool,
    registered: Mutex<HashMap<Address, MmapMut>>,
}

impl Pinning {
    pub fn new(api: &'static Api, device: CUdevice) -> Self {
        let needs =
            [abi::DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, abi::DEVICE_ATTRIBUTE_REGISTERED_HOST_POINTER];
        let registers = needs.iter().all(|&need| attribute(api, device, need).is_ok_and(|has| has != 0));
        Self { registers, ..Self::default() }
    }

    /// Zeroed memory that is pinned for every context.
    pub fn pin(&self, current: &Current<'_>, bytes: usize) -> Result<Address> {
        let (api, bytes) = (current.api, padded(bytes)?);
        if let Some(mut pages) = self.registers.then(|| register(api, bytes)).flatten() {
            let address = pages.as_mut_ptr() as Address;
            self.registered.lock().insert(address, pages);
            return Ok(address);
        }
        let mut pointer: *mut c_void = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { api.cuMemHostAlloc(&mut pointer, bytes, abi::MEMHOSTALLOC_PORTABLE) }?;
        // SAFETY: nobody has seen the memory.
        let free = |_: &_| _ = unsafe { api.cuMemFreeHost(pointer) };
        let address = aligned(pointer as Address).inspect_err(free)?;
        // SAFETY: the allocation is this long, and ours alone.
        unsafe { pointer.cast::<u8>().write_bytes(0, bytes) };
        Ok(address)
    }

    /// # Safety
    /// The memory is from [`pin`](Self::pin) in this context, and nothing uses it again.
    pub unsafe fn unpin(&self, context: &Context, address: Address) {
        let Some(pages) = self.registered.lock().remove(&address) else {
            // SAFETY: by the caller's promise.
            return context.release(|api| unsafe { api.cuMemFreeHost(address as *mut c_void) });
        };
        let forgotten = match context.enter_relaxed() {
            // SAFETY: by the caller's promise.
            Ok(current) => unsafe { current.api.cuMemHostUnregister(address as *mut c_void) }.is_ok(),
            Err(_) => context.check().is_err() && !crate::exit::forked(),
        };
        // The driver would take whatever came to lie at the address for these pages.
        if !forgotten {
            mem::forget(pages);
        }
    }
}

fn register(api: &'static Api, bytes: usize) -> Option<MmapMut> {
    let mut pages = MmapMut::map_anon(bytes).ok()?;
    #[cfg(target_os = "linux")]
    {
        // After a fork, a write would move the parent to a copy that the GPU does not see.
        pages.advise(memmap2::Advice::DontFork).ok()?;
        let _ = pages.advise(memmap2::Advice::HugePage);
    }
    // Faulting them in here keeps that out of the driver's lock.
    pages.chunks_mut(4096).for_each(|page| *std::hint::black_box(&mut page[0]) = 0);
    let flags = abi::MEMHOSTREGISTER_PORTABLE | abi::MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the pages are this long, and stay until they are unregistered.
    unsafe { api.cuMemHostRegister_v2(pages.as_mut_ptr().cast(), bytes, flags) }.ok().map(|()| pages)
}
