//! A lock for sections of a few instructions.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::Backoff;
use parking_lot::lock_api::{GuardNoSend, RawMutex};

/// Waiters spin and yield instead of sleeping, so unlocking is a plain store. That halves the atomic
/// instructions of a launch, which are much of its cost.
pub(crate) struct RawSpin(AtomicBool);

// SAFETY: only the thread that swaps `false` out holds the lock, and its acquire pairs with the release
// of the last holder.
unsafe impl RawMutex for RawSpin {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        while !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Ordering::Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
    }
}

impl RawSpin {
    #[cold]
    fn wait(&self) {
        let backoff = Backoff::new();
        while self.0.load(Ordering::Relaxed) {
            backoff.snooze();
        }
    }
}
