//! How long the latest operation has been able to run.
//!
//! Its stream clears one word of pinned memory before it, and one after. Events would need the driver, which
//! can be locked by a module load that waits for the very kernel that is stuck.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::{Address, Driver, Rows, Stream};
use crate::error::Result;
use crate::memory::Buffer;
use crate::schedule::Scheduler;

#[derive(Clone, Copy)]
pub(super) enum Point {
    Start,
    End,
}

pub(super) struct Progress {
    words: Buffer,
    /// When the start was first seen.
    started: Mutex<Option<Instant>>,
    driver: Arc<dyn Driver>,
}

impl Progress {
    /// With no operation under way. Blocks.
    pub fn new(scheduler: &Scheduler, driver: &Arc<dyn Driver>) -> Result<Self> {
        let words = scheduler.pinned.take(size_of::<[u32; 2]>())?;
        let progress = Self { words, started: Mutex::default(), driver: Arc::clone(driver) };
        progress.reset();
        Ok(progress)
    }

    /// The last operation has left its stream.
    pub fn reset(&self) {
        let mut started = self.started.lock();
        *started = None;
        for point in [Point::Start, Point::End] {
            self.word(point).store(1, Ordering::SeqCst);
        }
    }

    /// # Safety
    /// The stream is one of the driver's, and `self` stays until it has come this far.
    pub unsafe fn mark(&self, point: Point, stream: *mut c_void) -> Result<()> {
        let (address, rows) = (self.word(point).as_ptr() as Address, Rows::flat(size_of::<u32>()));
        // SAFETY: by the caller's promise. A device can write pinned memory, and the host reads it atomically.
        unsafe { self.driver.zero(Stream(stream as usize), address, rows) }
    }

    /// The time since a call of this first found the operation started. Zero if none is running.
    pub fn running_for(&self) -> Duration {
        let mut started = self.started.lock();
        let passed = |point| self.word(point).load(Ordering::SeqCst) == 0;
        match passed(Point::Start) && !passed(Point::End) {
            true => started.get_or_insert_with(Instant::now).elapsed(),
            false => Duration::ZERO,
        }
    }

    fn word(&self, point: Point) -> &AtomicU32 {
        // SAFETY: the block is aligned, has a word for each point, and is reached only through here.
        unsafe { AtomicU32::from_ptr((self.words.address() as *mut u32).add(point as usize)) }
    }
}
