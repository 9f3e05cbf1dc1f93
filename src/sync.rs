//! All that the reactor synchronises with. Its models compile it again, over loom's versions of these.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
pub(crate) use std::thread::{JoinHandle, Thread, park, park_timeout, yield_now};
use std::time::{Duration, Instant};

pub(crate) use crate::threads::{Mutex, MutexGuard, spawn};

/// How long the reactor keeps looking after the last work, so that the next need not wake it.
pub(crate) const LINGER: Duration = Duration::from_millis(3);

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}
