//! A device's memory within its budget, with a cache in front of the driver's pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{Buffer, Charge, FreeList, Levels, Owner, size_class};
use crate::backend::{ALIGN, Address, Driver, Priority, Rows, Stream};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::threads::{Cleaner, Mutex};

/// Up to this size the driver is asked on the calling thread.
const QUICK: usize = 1 << 20;
/// The cache holds at most this share of the device's memory.
const CACHE_SHARE: u64 = 8;

/// How much larger than its request a block may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    /// Of its size class, if the budget allows, so that it fits later requests.
    Loose,
    Exact,
}

/// Blocks come back only when no work uses them, so reuse never makes one stream wait for another.
pub(crate) struct DevicePool {
    /// Live and cached bytes together stay within it.
    budget: usize,
    account: Mutex<Account>,
    /// Live bytes that come back when work in flight ends.
    leaving: AtomicUsize,
    /// How many threads are making room, which others must not take.
    pressing: AtomicUsize,
    /// The stream that zeroes blocks, if they are zeroed between uses.
    scrubber: Option<Stream>,
    cleaner: Cleaner,
    driver: Arc<dyn Driver>,
}

#[derive(Default)]
struct Account {
    cache: FreeList,
    live: usize,
    peak: usize,
    returns: u64,
}

pub(crate) struct Pressing<'a>(&'a AtomicUsize);

impl Drop for Pressing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl DevicePool {
    pub fn new(
        driver: Arc<dyn Driver>,
        budget: Option<usize>,
        zeroes: bool,
        cleaner: Cleaner,
    ) -> Result<Arc<Self>> {
        let scrubber = zeroes.then(|| driver.create_stream(Priority::High)).transpose()?;
        let all = Some(driver.device().memory as usize).filter(|&all| all > 0).unwrap_or(isize::MAX as usize);
        let (budget, [leaving, pressing]) = (budget.unwrap_or(all).min(all), Default::default());
        Ok(Arc::new(Self { budget, account: Mutex::default(), leaving, pressing, scrubber, cleaner, driver }))
    }

    #[inline]
    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn usage(&self) -> Levels {
        let account = self.account.lock();
        Levels { live: account.live, cached: account.cache.bytes, peak: account.peak }
    }

    pub fn leaving(&self) -> usize {
        self.leaving.load(SeqCst)
    }

    /// How many blocks have come back.
    pub fn returns(&self) -> u64 {
        self.account.lock().returns
    }

    /// Whether `bytes` are few enough to take when only some of them are needed.
    pub fn is_ample(&self, bytes: usize) -> bool {
        bytes <= self.budget / 2 && self.capacity(bytes, Fit::Loose, self.account.lock().live).is_some()
    }

    /// Whether the budget has room once all that is leaving has gone.
    pub fn will_fit(&self, bytes: usize, fit: Fit) -> bool {
        let account = self.account.lock();
        self.capacity(bytes, fit, account.live.saturating_sub(self.leaving())).is_some()
    }

    fn capacity(&self, bytes: usize, fit: Fit, live: usize) -> Option<usize> {
        let sizes =
            [(fit == Fit::Loose).then(|| size_class(bytes)), bytes.max(1).checked_next_multiple_of(ALIGN)];
        sizes.into_iter().flatten().find(|&size| size <= self.budget - live)
    }

    /// Keeps [`try_take`](Self::try_take) from taking the room that the caller is making.
    pub fn press(&self) -> Pressing<'_> {
        self.pressing.fetch_add(1, SeqCst);
        Pressing(&self.pressing)
    }

    /// A block, if one can be had without blocking.
    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Buffer> {
        let (device, capacity) = (self.driver.device(), size_class(bytes));
        let pooled = device.backend == Backend::Host || device.supports(crate::Feature::MemoryPools);
        (self.pressing.load(SeqCst) == 0).then_some(())?;
        let mut account = self.account.lock();
        let cached = account.cache.pop(capacity);
        let fits = capacity <= self.budget - account.live - account.cache.bytes;
        (cached.is_some() || (fits && pooled && bytes <= QUICK && self.scrubber.is_none()))
            .then(|| account.charge(capacity))?;
        drop(account);
        self.own(cached.map_or_else(|| self.driver.allocate(capacity), Ok), capacity).ok()
    }

    /// A block, for which cached ones are given up if need be. Blocks.
    pub fn take(self: &Arc<Self>, bytes: usize, fit: Fit) -> Result<Buffer> {
        let mut account = self.account.lock();
        let Some(capacity) = self.capacity(bytes, fit, account.live) else {
            let (budget, device) = (self.budget, self.driver.device());
            let message = format!("{bytes} more bytes would pass the budget of {budget} on {device}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        account.charge(capacity);
        if let Some(address) = account.cache.pop(capacity) {
            drop(account);
            return self.own(Ok(address), capacity);
        }
        let room = self.budget - account.live;
        let surplus = account.cache.shrink_to(room);
        drop(account);
        self.free(surplus);
        let allocated = self.driver.allocate(capacity).or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory => {
                self.trim();
                self.driver.allocate(capacity)
            }
            _ => Err(error),
        });
        let scrubbed = |address| {
            self.scrub(address, capacity)
                .map(|()| address)
                .inspect_err(|_| self.free(vec![(address, capacity)]))
        };
        self.own(allocated.and_then(scrubbed), capacity)
    }

    /// Zeroes memory that nothing is using, if this pool does that. Blocks.
    pub fn scrub(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the stream lives as long as the pool, and this waits for it.
        self.scrubber.map_or(Ok(()), |stream| unsafe {
            self.driver.zero(stream, address, Rows::flat(bytes)).and(self.driver.synchronize(stream))
        })
    }

    /// Frees an unused block of this pool, and goes on counting its bytes. Blocks.
    pub fn hollow(self: &Arc<Self>, mut block: Buffer) -> Charge {
        block.owner = Owner::Heap(Box::new(()));
        self.free(vec![(block.address, block.capacity)]);
        self.driver.trim();
        Charge::Device(Arc::clone(self), block.capacity)
    }

    pub(super) fn refund(&self, bytes: usize) {
        let mut account = self.account.lock();
        (account.live, account.returns) = (account.live - bytes, account.returns + 1);
    }

    /// The account has been charged.
    fn own(self: &Arc<Self>, address: Result<Address>, capacity: usize) -> Result<Buffer> {
        let address = address.inspect_err(|_| self.account.lock().live -= capacity)?;
        Ok(Buffer { address, capacity, owner: Owner::Device { pool: Arc::clone(self), leaving: false } })
    }

    pub(super) fn expect_back(&self, capacity: usize) {
        self.leaving.fetch_add(capacity, SeqCst);
    }

    /// It counts as a return, so that whoever waits for the block looks again.
    pub(super) fn stop_expecting(&self, capacity: usize) {
        let mut account = self.account.lock();
        account.returns += 1;
        self.leaving.fetch_sub(capacity, SeqCst);
    }

    pub(super) fn give_back(self: &Arc<Self>, address: Address, capacity: usize, expected: bool) {
        if self.scrubber.is_none() {
            return self.cache(address, capacity, expected);
        }
        if !expected {
            self.expect_back(capacity);
        }
        let pool = Arc::clone(self);
        self.cleaner.run(move || match pool.scrub(address, capacity) {
            Ok(()) => pool.cache(address, capacity, true),
            Err(_) => {
                pool.free(vec![(address, capacity)]);
                pool.refund(capacity);
                pool.leaving.fetch_sub(capacity, SeqCst);
            }
        });
    }

    fn cache(self: &Arc<Self>, address: Address, capacity: usize, expected: bool) {
        let mut account = self.account.lock();
        (account.live, account.returns) = (account.live - capacity, account.returns + 1);
        account.cache.push(address, capacity);
        if expected {
            self.leaving.fetch_sub(capacity, SeqCst);
        }
        if account.cache.bytes as u64 > self.driver.device().memory / CACHE_SHARE {
            // All of it goes, so that sizes no longer in use cannot keep the cache full.
            let blocks = account.cache.shrink_to(0);
            drop(account);
            let pool = Arc::clone(self);
            self.cleaner.run(move || pool.free(blocks));
        }
    }

    /// Gives all unused memory back to the system. Blocks.
    pub fn trim(&self) {
        let blocks = self.account.lock().cache.shrink_to(0);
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

impl Account {
    fn charge(&mut self, bytes: usize) {
        self.live += bytes;
        self.peak = self.peak.max(self.live);
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        self.trim();
        // SAFETY: it is idle, as each use waits for it.
        self.scrubber.into_iter().for_each(|stream| unsafe { self.driver.destroy_stream(stream) });
    }
}
