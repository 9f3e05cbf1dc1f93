//! Device memory, from a private pool where there is one.

use std::ptr;

use cudarc::driver::sys::{CUdevice, CUmemoryPool, CUstream};

use super::abi::{self, PoolProperties, code};
use super::context::Current;
use super::failure::Failure;
use super::mapping::Access;
use crate::backend::{ALIGN, Address};
use crate::error::{Error, ErrorKind, Result};

/// Where a device's memory comes from. Every method wants that device current, in relaxed mode.
pub(super) enum Allocator {
    /// The stream runs nothing but allocations and frees, so waiting for it waits for no kernel.
    Pool {
        pool: usize,
        stream: usize,
    },
    Plain,
}

impl Allocator {
    /// Makes a pool that keeps freed memory until it is trimmed.
    pub fn pooled(current: &Current<'_>, device: CUdevice) -> Result<Self> {
        let api = current.api;
        let (mut pool, mut stream, mut threshold) = (ptr::null_mut(), ptr::null_mut(), u64::MAX);
        // SAFETY: the pointers are to locals.
        match unsafe { api.cuMemPoolCreate(&mut pool, &PoolProperties::on_device(device)) } {
            Err(failure) if failure.code == code::NOT_SUPPORTED => return Ok(Self::Plain),
            created => created?,
        }
        // SAFETY: nobody else knows the new pool, and this attribute's value is a 64-bit integer.
        unsafe {
            api.cuMemPoolSetAttribute(pool, abi::MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut threshold).cast())
                .and_then(|()| api.cuStreamCreateWithPriority(&mut stream, abi::STREAM_NON_BLOCKING, 0))
                .inspect_err(|_| _ = api.cuMemPoolDestroy(pool))?;
        }
        Ok(Self::Pool { pool: pool as usize, stream: stream as usize })
    }

    fn handles(&self) -> Option<(CUmemoryPool, CUstream)> {
        match *self {
            Self::Pool { pool, stream } => Some((pool as CUmemoryPool, stream as CUstream)),
            Self::Plain => None,
        }
    }

    pub fn allocate(&self, current: &Current<'_>, bytes: usize) -> Result<Address> {
        let (api, bytes) = (current.api, padded(bytes)?);
        let mut address = 0;
        let ready = match self.handles() {
            // SAFETY: the pointer is to a local, and the pool and stream live as long as `self`.
            Some((pool, stream)) => unsafe {
                api.cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream)?;
                // Other streams may use the memory only after the allocation has run.
                api.cuStreamSynchronize(stream).map_err(Failure::into_fault)
            },
            // SAFETY: the pointer is to a local.
            None => Ok(unsafe { api.cuMemAlloc_v2(&mut address, bytes) }?),
        };
        // SAFETY: nobody has seen the memory.
        ready.and_then(|()| aligned(address)).inspect_err(|_| unsafe { self.free(current, address) })
    }

    /// # Safety
    /// The memory came from this allocator, and no work that uses it is left.
    pub unsafe fn free(&self, current: &Current<'_>, address: Address) {
        // SAFETY: the caller vouches for the memory, and the stream lives as long as `self`.
        let _ = unsafe {
            match self.handles() {
                Some((_, stream)) => current.api.cuMemFreeAsync(address, stream),
                None => current.api.cuMemFree_v2(address),
            }
        };
    }

    /// Lets the GPU `peer` use the pool's memory directly, which copies then do too. False if it cannot.
    pub fn share(&self, current: &Current<'_>, device: CUdevice, peer: usize) -> bool {
        let (api, mut can, mut user) = (current.api, 0, 0);
        // SAFETY: the pointers are to locals, and the pool lives as long as `self`.
        self.handles().is_some_and(|(pool, _)| unsafe {
            let asked = api
                .cuDeviceGet(&mut user, peer as _)
                .and_then(|()| api.cuDeviceCanAccessPeer(&mut can, user, device));
            asked.is_ok() && can != 0 && api.cuMemPoolSetAccess(pool, &Access::for_device(peer), 1).is_ok()
        })
    }

    pub fn trim(&self, current: &Current<'_>) {
        if let Some((pool, stream)) = self.handles() {
            // SAFETY: the pool and stream live as long as `self`.
            unsafe {
                // The pool gives back only memory whose free the host has seen complete.
                let _ = current.api.cuStreamSynchronize(stream);
                let _ = current.api.cuMemPoolTrimTo(pool, 0);
            }
        }
    }

    pub fn destroy(self, current: &Current<'_>) {
        if let Some((pool, stream)) = self.handles() {
            // SAFETY: this is their last use. The driver keeps the pool until its memory is freed.
            unsafe {
                let _ = current.api.cuStreamSynchronize(stream);
                let _ = current.api.cuMemPoolDestroy(pool);
                let _ = current.api.cuStreamDestroy_v2(stream);
            }
        }
    }
}

/// Never zero, which the driver refuses, and whole units, so that packed allocations stay aligned.
pub(super) fn padded(bytes: usize) -> Result<usize> {
    match bytes.max(1).checked_next_multiple_of(ALIGN) {
        Some(padded) if isize::try_from(padded).is_ok() => Ok(padded),
        _ => Err(Error::new(ErrorKind::OutOfMemory, format!("{bytes} bytes exceed the address space"))),
    }
}

/// CUDA promises this alignment only for device memory, and slices of pinned memory rely on it.
pub(super) fn aligned(address: Address) -> Result<Address> {
    if address != 0 && address.is_multiple_of(ALIGN as Address) {
        return Ok(address);
    }
    let message =
        format!("the driver allocated at {address:#x}, which is null or not aligned to {ALIGN} bytes");
    Err(Error::new(ErrorKind::Driver, message))
}
