//! A device's memory, with a cache in front of the driver's pool.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Buffer, FreeList, Owner, size_class};
use crate::backend::{Address, Driver};
use crate::device::Backend;
use crate::error::Result;
use crate::threads::Cleaner;

/// Up to this size the driver is asked on the calling thread.
const QUICK: usize = 1 << 20;
/// The cache holds at most this share of the device's memory.
const CACHE_SHARE: u64 = 8;

/// Blocks come back only when no work uses them, so reuse never makes one stream wait for another.
pub(crate) struct DevicePool {
    cache: Mutex<FreeList>,
    cleaner: Cleaner,
    driver: Arc<dyn Driver>,
}

impl DevicePool {
    /// Blocks, because a pool's first allocation takes milliseconds.
    pub fn new(driver: Arc<dyn Driver>, cleaner: Cleaner) -> Result<Arc<Self>> {
        let pool = Arc::new(Self { cache: Mutex::default(), cleaner, driver });
        pool.take(1)?;
        Ok(pool)
    }

    /// A block, if one can be had without blocking.
    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Buffer> {
        let device = self.driver.device();
        let pooled = device.backend == Backend::Host || device.supports(crate::Feature::MemoryPools);
        if pooled && bytes <= QUICK { self.take(bytes).ok() } else { self.cached(size_class(bytes)) }
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        let capacity = size_class(bytes);
        if let Some(buffer) = self.cached(capacity) {
            return Ok(buffer);
        }
        Ok(self.own(self.driver.allocate(capacity)?, capacity))
    }

    /// A block that is not rounded up, for when memory is short.
    pub fn take_exact(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        Ok(self.own(self.driver.allocate(bytes)?, bytes))
    }

    fn cached(self: &Arc<Self>, capacity: usize) -> Option<Buffer> {
        let address = self.cache.lock().pop(capacity)?;
        Some(self.own(address, capacity))
    }

    fn own(self: &Arc<Self>, address: Address, capacity: usize) -> Buffer {
        Buffer { address, capacity, owner: Owner::Device(Arc::clone(self)) }
    }

    pub(super) fn give_back(self: &Arc<Self>, address: Address, capacity: usize) {
        let mut cache = self.cache.lock();
        cache.push(address, capacity);
        if cache.bytes as u64 > self.driver.device().memory / CACHE_SHARE {
            // All of it goes, so that sizes no longer in use cannot keep the cache full.
            let blocks = cache.drain_from(0);
            drop(cache);
            let pool = Arc::clone(self);
            self.cleaner.run(move || pool.free(blocks));
        }
    }

    /// Gives all unused memory back to the system. Blocks.
    pub fn trim(&self) {
        let blocks = self.cache.lock().drain_from(0);
        self.free(blocks);
        self.driver.trim();
    }

    fn free(&self, blocks: Vec<(Address, usize)>) {
        for (address, capacity) in blocks {
            // SAFETY: a block enters the cache only when no work uses it, and has just left it.
            unsafe { self.driver.free(address, capacity) };
        }
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        self.trim();
    }
}
