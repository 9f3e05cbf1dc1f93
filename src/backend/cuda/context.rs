//! Contexts, and guards that leave the calling thread as they found it.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::api::Api;
use super::failure::Failure;
use super::{Unavailable, abi};
use crate::error::{Error, ErrorKind, Result};
use crate::exit;

/// A context, with a reference to its device's primary one, which other libraries share.
pub(super) struct Context {
    pub api: &'static Api,
    pub device: CUdevice,
    handle: usize,
    kind: Kind,
    /// The handle and id of the context that it lives and dies with. The driver keeps the handle of a primary
    /// context that is reset, and may give that of a destroyed one to another.
    life: (usize, u64),
    /// It has a stream that is never destroyed.
    kept: AtomicBool,
}

#[derive(Clone, Copy)]
enum Kind {
    Primary,
    /// With the `CUgreenCtx`.
    Green(usize),
    Foreign,
}

impl Context {
    pub fn retain(api: &'static Api, device: CUdevice) -> Result<Self, Failure> {
        static FIRST: Once = Once::new();
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { api.cuDevicePrimaryCtxRetain(&mut handle, device) }?;
        // Parts of the driver start only with the first context.
        FIRST.call_once(exit::arm);
        let (life, kept) = ((handle as usize, 0), AtomicBool::new(false));
        let mut context = Self { api, device, handle: handle as usize, kind: Kind::Primary, life, kept };
        // SAFETY: the context is retained, and the pointer is to a field.
        unsafe { api.cuCtxGetId(handle, &mut context.life.1) }.map(|()| context)
    }

    /// # Safety
    /// `green` is a live `CUgreenCtx` of the device, which this takes over.
    pub unsafe fn green(api: &'static Api, device: CUdevice, green: *mut c_void) -> Result<Self, Failure> {
        // SAFETY: by the caller's promise, and the pointer is to a local.
        unsafe {
            let mut context = Self::retain(api, device).inspect_err(|_| _ = api.cuGreenCtxDestroy(green))?;
            let mut handle = ptr::null_mut();
            context.kind = Kind::Green(green as usize);
            api.cuCtxFromGreenCtx(&mut handle, green).transpose()?;
            context.handle = handle as usize;
            Ok(context)
        }
    }

    /// The caller's context, with its id and the device that it is really on.
    ///
    /// # Safety
    /// `handle` came from the driver.
    pub unsafe fn foreign(
        api: &'static Api,
        device: CUdevice,
        handle: usize,
    ) -> Result<(Self, u64, CUdevice)> {
        let (mut context, mut id, mut found) = (Self::retain(api, device)?, 0, 0);
        // SAFETY: by the caller's promise, and the pointer is to a local.
        unsafe { api.cuCtxGetId(handle as CUcontext, &mut id) }.map_err(|failure| {
            Error::from(failure)
                .reclassify(ErrorKind::InvalidInput, "the context has been destroyed; pass a live one")
        })?;
        (context.handle, context.kind, context.life) = (handle, Kind::Foreign, (handle, id));
        // SAFETY: the pointer is to a local.
        unsafe { context.enter()?.api.cuCtxGetDevice(&mut found) }?;
        Ok((context, id, found))
    }

    /// Fails if the context cannot be made current. In a forked child it does not call the driver.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if exit::forked() {
            return Err(forked());
        }
        let ((handle, id), mut now) = (self.life, 0);
        // SAFETY: the driver answers this for a destroyed context too, which it does not for making it current.
        match unsafe { self.api.cuCtxGetId(handle as CUcontext, &mut now) } {
            Ok(()) if now == id => Ok(()),
            answer => self.lost(answer),
        }
    }

    #[cold]
    fn lost(&self, answer: Result<(), Failure>) -> Result<()> {
        let why = match (answer, self.kind) {
            // A context that has faulted is still there, and its own calls say why.
            (Err(failure), _)
                if failure.kind() == ErrorKind::DeviceFault
                    && failure.code != abi::code::CONTEXT_IS_DESTROYED =>
            {
                return Ok(());
            }
            (_, Kind::Foreign) => "the place's context has been destroyed; use another place",
            _ => "somebody has reset the GPU's primary context; start a new runtime",
        };
        Err(Error::new(ErrorKind::DeviceFault, why))
    }

    pub fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    /// What tells it from every other context, also from those that had its handle.
    pub fn identity(&self) -> (usize, u64) {
        (self.handle, self.life.1)
    }

    /// Leaves it alive when this is dropped.
    pub fn keep(&self) {
        self.kept.store(true, Ordering::Relaxed);
    }

    /// Makes the context current.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        self.check()?;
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
        exit::stop_if_exiting();
        if let Ok(current) = self.enter_relaxed() {
            let _ = call(current.api);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !exit::forked() && !*self.kept.get_mut() {
            if let (Kind::Green(green), Ok(())) = (self.kind, self.check()) {
                // SAFETY: it is ours, and its streams have been destroyed.
                let _ = unsafe { self.api.cuGreenCtxDestroy(green as *mut c_void) };
            }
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
    pub context: &'a Context,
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
