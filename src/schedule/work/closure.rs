//! What a stream task's closure is called with.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::backend::{Address, Stream};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::schedule::engine::{Engine, Scheduler, Target};
use crate::threads::Mutex;

pub(crate) type StreamBody = Arc<dyn Fn(&StreamRun<'_>) -> Result<()> + Send + Sync>;

pub(crate) struct StreamRun<'a> {
    scheduler: &'a Scheduler,
    target: Target,
    pub stream: Stream,
    pub addresses: &'a [Address],
    scratch: Mutex<Vec<Buffer>>,
}

impl<'a> StreamRun<'a> {
    pub(in crate::schedule) fn new(
        scheduler: &'a Scheduler,
        target: Target,
        stream: Stream,
        addresses: &'a [Address],
    ) -> Self {
        Self { scheduler, target, stream, addresses, scratch: Mutex::default() }
    }

    pub fn device(&self) -> &Device {
        self.scheduler.device_at(self.target)
    }

    pub fn engine(&self) -> &Engine {
        &self.scheduler.engines[self.target.engine]
    }

    #[cfg(feature = "linalg")]
    pub fn driver_major(&self) -> Option<u32> {
        self.scheduler.settings.driver_major
    }

    pub fn context(&self) -> usize {
        self.scheduler.engines[self.target.engine].driver.context()
    }

    /// Calls the closure with the context current. A panic is an error.
    pub(in crate::schedule) fn call(&self, body: &StreamBody) -> Result<()> {
        let mut result = Ok(());
        let mut call = || {
            result = catch_unwind(AssertUnwindSafe(|| body(self)))
                .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
        };
        if self.target.on_host {
            call()
        } else {
            self.scheduler.engines[self.target.engine].driver.scoped(&mut call)
        }
        result
    }

    /// Memory that lasts until the task is complete. Can block.
    pub fn scratch(&self, bytes: usize) -> Result<Address> {
        let buffer = if self.target.on_host {
            Buffer::zeroed(bytes)
        } else {
            self.scheduler.allocate(self.target.site(), bytes)
        }?;
        let address = buffer.address();
        self.add(buffer);
        Ok(address)
    }

    /// Keeps `owner` for as long as scratch memory lasts.
    pub fn keep(&self, owner: impl std::any::Any + Send + Sync) {
        self.add(Buffer::foreign(0, 0, owner));
    }

    fn add(&self, buffer: Buffer) {
        let mut scratch = self.scratch.lock();
        self.holders().fetch_add(usize::from(scratch.is_empty()), Ordering::SeqCst);
        scratch.push(buffer);
    }

    fn holders(&self) -> &AtomicUsize {
        &self.scheduler.engines[self.target.device].room.closures
    }

    /// Takes the scratch memory over. With `notice`, it is about to be freed.
    pub(in crate::schedule) fn take_scratch(&mut self, notice: bool) -> Vec<Buffer> {
        let mut scratch = std::mem::take(self.scratch.get_mut());
        scratch.iter_mut().filter(|_| notice).for_each(Buffer::give_notice);
        self.holders().fetch_sub(usize::from(!scratch.is_empty()), Ordering::SeqCst);
        scratch
    }
}

impl Drop for StreamRun<'_> {
    fn drop(&mut self) {
        self.take_scratch(false);
    }
}
