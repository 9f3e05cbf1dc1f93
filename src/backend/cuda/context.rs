//! A hold on a primary context, and guards that leave the calling thread as they found it.

use std::ffi::c_uint;
use std::ptr;
use std::sync::Once;

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::api::Api;
use super::failure::Failure;
use super::{Unavailable, abi};
use crate::error::{Error, ErrorKind, Result};
use crate::exit;

/// One reference to a device's primary context, which other libraries share.
pub(super) struct Context {
    api: &'static Api,
    device: CUdevice,
    handle: usize,
}

impl Context {
    pub fn retain(api: &'static Api, device: CUdevice) -> Result<Self, Failure> {
        static FIRST: Once = Once::new();
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { api.cuDevicePrimaryCtxRetain(&mut handle, device) }?;
        // Parts of the driver start only with the first context.
        FIRST.call_once(exit::arm);
        Ok(Self { api, device, handle: handle as usize })
    }

    pub fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    /// Makes the context current. In a forked child it fails without calling the driver.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        if exit::forked() {
            return Err(forked());
        }
        let mut current = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { self.api.cuCtxGetCurrent(&mut current) }?;
        let previous = (current != self.handle()).then_some(current);
        if previous.is_some() {
            // SAFETY: the context is retained for as long as the guard borrows it.
            unsafe { self.api.cuCtxSetCurrent(self.handle()) }?;
        }
        Ok(Current { api: self.api, previous, capture_mode: None, context: self })
    }

    /// Also puts the thread in relaxed capture mode. Without it, a call that queries, waits,
    /// allocates or loads would invalidate a global-mode capture on any other thread.
    #[inline]
    pub fn enter_relaxed(&self) -> Result<Current<'_>> {
        let mut current = self.enter()?;
        let mut mode = abi::STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local that holds a valid mode.
        unsafe { self.api.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        current.capture_mode = (mode != abi::STREAM_CAPTURE_MODE_RELAXED).then_some(mode);
        Ok(current)
    }

    /// Runs a call that frees something. Nobody could act on its error, so there is none.
    pub fn release(&self, call: impl FnOnce(&'static Api) -> Result<(), Failure>) {
        if let Ok(current) = self.enter_relaxed() {
            let _ = call(current.api);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !exit::forked() {
            // SAFETY: this gives up the reference that `retain` took, and no other.
            let _ = unsafe { self.api.cuDevicePrimaryCtxRelease_v2(self.device) };
        }
    }
}

#[cold]
fn forked() -> Error {
    Error::new(ErrorKind::DeviceFault, Unavailable::Forked.to_string())
}

/// Proof that a context is current on this thread.
pub(super) struct Current<'a> {
    pub api: &'static Api,
    /// The context to restore, which is null if the thread had none.
    previous: Option<CUcontext>,
    capture_mode: Option<c_uint>,
    context: &'a Context,
}

impl Current<'_> {
    /// Restores the context even if entering did not change it, because foreign code may.
    pub fn always_restoring(mut self) -> Self {
        self.previous.get_or_insert(self.context.handle());
        self
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        // User code that ran under the guard may have forked.
        if exit::forked() {
            return;
        }
        if let Some(mut mode) = self.capture_mode {
            // SAFETY: the pointer is to a local that holds the mode that the driver reported.
            let _ = unsafe { self.api.cuThreadExchangeStreamCaptureMode(&mut mode) };
        }
        if let Some(previous) = self.previous {
            // SAFETY: it was current on this thread, which the guard cannot leave.
            let _ = unsafe { self.api.cuCtxSetCurrent(previous) };
        }
    }
}
