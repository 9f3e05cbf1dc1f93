//! The libraries' handles, which each context keeps for each of its streams.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::api::{Blas, Handle, Library, Solver};
use super::choice::choose;
use crate::backend::Driver;
use crate::{Error, ErrorKind, Result, StreamContext, exit};

/// Each recorded cuBLAS call holds this much for as long as its graph lives.
const RECORDED_WORKSPACE: usize = 1 << 20;

/// Calls `body` with a `cublasHandle_t` that is set to the task's stream and has a workspace.
///
/// The first call on a stream blocks, so use it in a [`stream_task`](crate::Flow::stream_task) that is not
/// inline. On the CPU it fails with [`Unsupported`](ErrorKind::Unsupported).
///
/// # Safety
/// `body` does not keep or destroy the handle, leaves its settings as it found them, and passes it only to the
/// copy of cuBLAS that cutask has loaded.
pub unsafe fn with_cublas<R>(context: &StreamContext<'_>, body: impl FnOnce(*mut c_void) -> R) -> Result<R> {
    blas(context, |_, handle| Ok(body(handle)))
}

/// Like [`with_cublas`], for a `cusolverDnHandle_t`. Take workspaces from [`StreamContext::scratch`].
///
/// # Safety
/// As for `with_cublas`.
pub unsafe fn with_cusolver<R>(
    context: &StreamContext<'_>,
    body: impl FnOnce(*mut c_void) -> R,
) -> Result<R> {
    solver(context, |_, handle| Ok(body(handle)))
}

pub(super) fn blas<R>(
    context: &StreamContext<'_>,
    body: impl FnOnce(&Blas, Handle) -> Result<R>,
) -> Result<R> {
    Kept::of(context)?.blas.lend(context, |api, handle, capturing| {
        // The handle's own workspace will not do, as the nodes of a graph run side by side.
        if capturing {
            let workspace = context.scratch::<u8>(RECORDED_WORKSPACE)?;
            // SAFETY: the memory is aligned to 256 bytes and lasts as long as the graph. Setting the next stream
            // makes the handle forget it.
            api.check(unsafe {
                (api.set_workspace)(handle, workspace.as_mut_ptr().cast(), workspace.len())
            })?;
        }
        body(api, handle)
    })
}

pub(super) fn solver<R>(
    context: &StreamContext<'_>,
    body: impl FnOnce(&Solver, Handle) -> Result<R>,
) -> Result<R> {
    Kept::of(context)?.solver.lend(context, |api, handle, _| body(api, handle))
}

/// What an engine keeps.
struct Kept {
    blas: Shelf<Blas>,
    solver: Shelf<Solver>,
}

impl Kept {
    fn of<'a>(context: &'a StreamContext<'_>) -> Result<&'a Self> {
        let engine = context.0.engine();
        let new =
            || Box::new(Self { blas: Shelf::new(&engine.driver), solver: Shelf::new(&engine.driver) }) as _;
        context.cu_stream().and_then(|_| engine.extension.get_or_init(new).downcast_ref()).ok_or_else(|| {
            let message =
                "the CPU has no cuBLAS or cuSOLVER; do the work yourself where `cu_stream` is `None`";
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

/// One library's idle handles.
struct Shelf<L: Library> {
    api: OnceLock<&'static L>,
    /// By stream. Captures have streams that do not last, and share the handles under `None`.
    idle: Mutex<HashMap<Option<usize>, Vec<usize>>>,
    driver: Arc<dyn Driver>,
}

/// Puts a handle back, after a panic too.
struct Lent<'a, L: Library> {
    shelf: &'a Shelf<L>,
    api: &'static L,
    stream: Option<usize>,
    handle: Handle,
}

impl<L: Library> Shelf<L> {
    fn new(driver: &Arc<dyn Driver>) -> Self {
        Self { api: OnceLock::new(), idle: Mutex::default(), driver: Arc::clone(driver) }
    }

    /// `body` is also told whether the stream is being captured. Can block.
    fn lend<R>(
        &self,
        context: &StreamContext<'_>,
        body: impl FnOnce(&L, Handle, bool) -> Result<R>,
    ) -> Result<R> {
        let (_alive, stream) = (exit::guard(), context.0.stream);
        let api = match self.api.get() {
            Some(api) => *api,
            None => {
                let found = choose(context.0.driver_major(), self.driver.device())?;
                *self.api.get_or_init(|| found)
            }
        };
        // SAFETY: the stream is the running task's.
        let capturing = unsafe { self.driver.is_capturing(stream) }?;
        let key = (!capturing).then_some(stream.0);
        let idle = self.idle.lock().get_mut(&key).and_then(Vec::pop);
        let mut handle = idle.map_or(null_mut(), |handle| handle as Handle);
        if idle.is_none() {
            // SAFETY: the context is current, and the pointer is to a local.
            api.check(unsafe { (api.lifecycle().create)(&mut handle) })?;
            // The library's runtime registers its exit handlers at its first use.
            if self.idle.lock().is_empty() {
                exit::arm();
            }
        }
        let _lent = Lent { shelf: self, api, stream: key, handle };
        // SAFETY: the handle is ours alone, and of the stream's context.
        api.check(unsafe { (api.lifecycle().set_stream)(handle, stream.0 as *mut c_void) })?;
        body(api, handle, capturing)
    }
}

impl<L: Library> Drop for Lent<'_, L> {
    fn drop(&mut self) {
        if self.stream.is_none() {
            // SAFETY: the handle is still ours alone. It must not keep a stream that is about to be destroyed.
            unsafe { (self.api.lifecycle().set_stream)(self.handle, null_mut()) };
        }
        self.shelf.idle.lock().entry(self.stream).or_default().push(self.handle as usize);
    }
}

impl<L: Library> Drop for Shelf<L> {
    fn drop(&mut self) {
        let Some(api) = self.api.get().filter(|_| !exit::forked()) else { return };
        let (_alive, idle) = (exit::guard(), self.idle.get_mut());
        self.driver.scoped(&mut || {
            for handle in idle.drain().flat_map(|(_, handles)| handles) {
                // SAFETY: nobody has the handle, and the engine's streams and context are dropped later.
                unsafe { (api.lifecycle().destroy)(handle as Handle) };
            }
        });
    }
}
