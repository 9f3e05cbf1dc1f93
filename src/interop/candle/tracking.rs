//! Pausing cudarc's event tracking, which breaks a capture.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use parking_lot::Mutex;

struct Paused {
    guards: usize,
    was_tracking: bool,
}

/// By the address of cudarc's handle, which is what holds the setting. The guards keep it alive.
static PAUSED: Mutex<BTreeMap<usize, Paused>> = Mutex::new(BTreeMap::new());

/// Keeps cudarc's event tracking off for a context. The last guard to be dropped, on whichever thread, restores what
/// the first one found.
///
/// [`Runner::capture`](super::Runner::capture) holds one. Take your own for a capture that you make with cudarc.
#[derive(Debug)]
#[must_use]
pub struct TrackingPause(Arc<CudaContext>);

impl TrackingPause {
    /// Pauses the tracking.
    ///
    /// # Safety
    /// The caller orders the uses on different streams of the context's slices: of all while the guard lives, and for
    /// good of those that are allocated meanwhile.
    pub unsafe fn new(context: &Arc<CudaContext>) -> Self {
        let mut paused = PAUSED.lock();
        let first = || Paused { guards: 0, was_tracking: context.is_event_tracking() };
        paused.entry(Arc::as_ptr(context).addr()).or_insert_with(first).guards += 1;
        // SAFETY: by the caller's promise.
        unsafe { context.disable_event_tracking() };
        Self(Arc::clone(context))
    }
}

impl Drop for TrackingPause {
    fn drop(&mut self) {
        let (mut paused, key) = (PAUSED.lock(), Arc::as_ptr(&self.0).addr());
        let Some(entry) = paused.get_mut(&key) else { return };
        entry.guards -= 1;
        if entry.guards == 0 && paused.remove(&key).is_some_and(|entry| entry.was_tracking) {
            // SAFETY: the guards' makers answer for the slices that have no events.
            unsafe { self.0.enable_event_tracking() };
        }
    }
}
