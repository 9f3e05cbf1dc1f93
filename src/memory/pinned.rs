//! Pinned host memory, which is slow to get and slower to give back, so it is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Buffer, Charge, FreeList, Levels, Owner, SMALL, size_class};
use crate::backend::{Address, Driver};
use crate::error::{Error, ErrorKind, Result};
use crate::threads::Mutex;

/// Small blocks are cut from slabs of this size.
const SLAB: usize = 2 << 20;
/// The most slab memory that is pinned without the user having asked for pinned data.
const IMPLICIT: usize = 64 << 20;
/// The largest block that is pinned for the transfers of ordinary data, and the most bytes of such blocks.
const STOCK_BLOCK: usize = 64 << 20;
const STOCK: usize = 512 << 20;
/// The size of a staging buffer.
pub(crate) const CHUNK: usize = 2 << 20;

pub(crate) struct PinnedPool {
    limit: usize,
    state: Mutex<State>,
    driver: Arc<dyn Driver>,
}

#[derive(Default)]
struct State {
    /// Bytes pinned or being pinned, staging buffers aside.
    total: usize,
    peak: usize,
    free: FreeList,
    slabs: Vec<Address>,
    /// What is left of the newest slab.
    uncut: Range<Address>,
    /// Outside the limit, so that ordinary data can always move. The copier threads bound them.
    staging: Vec<Address>,
    /// The unused blocks for ordinary data, the bytes of all such, and the sizes that have been missed. They are outside
    /// the limit too, so that they never take the room of pinned data.
    stock: FreeList,
    stocked: usize,
    asked: BTreeSet<usize>,
}

impl PinnedPool {
    /// Blocks, to pin the first slab.
    pub fn new(driver: Arc<dyn Driver>, limit: usize) -> Arc<Self> {
        let pool = Arc::new(Self { limit, state: Mutex::default(), driver });
        pool.replenish();
        pool
    }

    /// A block with stale contents, if one can be had without blocking.
    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Buffer> {
        let capacity = size_class(bytes);
        let mut state = self.state.lock();
        let address = state.free.pop(capacity).or_else(|| {
            let (start, end) = (state.uncut.start, state.uncut.start + capacity as Address);
            (capacity <= SMALL && end <= state.uncut.end).then(|| {
                state.uncut.start = end;
                start
            })
        })?;
        Some(self.own(address, capacity))
    }

    /// A block with stale contents. Blocks.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.try_take(bytes) {
                return Ok(buffer);
            }
            if bytes > SMALL {
                let capacity = size_class(bytes);
                return Ok(self.own(self.pin(capacity)?, capacity));
            }
            self.add_slab()?;
        }
    }

    /// Adds a slab if small transfers are about to run out. Blocks.
    pub fn replenish(&self) {
        let state = self.state.lock();
        let low = state.uncut.end - state.uncut.start < SMALL as Address;
        let allowed = (state.slabs.len() + 1) * SLAB <= IMPLICIT.min(self.limit / 4);
        drop(state);
        if low && allowed {
            // Without it, small transfers are staged like large ones.
            let _ = self.add_slab();
        }
    }

    /// A block with stale contents for ordinary data, if one is at hand.
    pub fn try_borrow(self: &Arc<Self>, bytes: usize) -> Option<Buffer> {
        if bytes <= SMALL {
            return self.try_take(bytes);
        }
        let capacity = size_class(bytes);
        let address = self.state.lock().stock.pop(capacity)?;
        Some(Buffer { address, capacity, owner: Owner::Stock(Arc::clone(self)) })
    }

    pub(super) fn give_back_stock(&self, address: Address, capacity: usize) {
        self.state.lock().stock.push(address, capacity);
    }

    /// Adds a block for transfers of this size, from the second time that one was missed. Blocks.
    pub fn stock(&self, bytes: usize) {
        if bytes <= SMALL {
            return self.replenish();
        }
        let (capacity, mut state) = (size_class(bytes), self.state.lock());
        let allowed = capacity <= STOCK_BLOCK && state.stocked + capacity <= STOCK.min(self.limit / 4);
        if !allowed || state.asked.insert(capacity) {
            return;
        }
        state.stocked += capacity;
        drop(state);
        let (pinned, mut state) = (self.driver.pin(capacity), self.state.lock());
        match pinned {
            Ok(address) => state.stock.push(address, capacity),
            Err(_) => state.stocked -= capacity,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn usage(&self) -> Levels {
        let state = self.state.lock();
        let cached = state.free.bytes + (state.uncut.end - state.uncut.start) as usize;
        Levels { live: state.total - cached, cached, peak: state.peak }
    }

    pub fn total(&self) -> usize {
        self.state.lock().total
    }

    /// A buffer of [`CHUNK`] bytes. Blocks.
    pub fn take_staging(self: &Arc<Self>) -> Result<Buffer> {
        let spare = self.state.lock().staging.pop();
        let address = spare.map_or_else(|| self.driver.pin(CHUNK), Ok)?;
        Ok(Buffer { address, capacity: CHUNK, owner: Owner::Staging(Arc::clone(self)) })
    }

    fn own(self: &Arc<Self>, address: Address, capacity: usize) -> Buffer {
        Buffer { address, capacity, owner: Owner::Pinned(Arc::clone(self)) }
    }

    fn add_slab(&self) -> Result<()> {
        let slab = self.pin(SLAB)?;
        let mut state = self.state.lock();
        state.slabs.push(slab);
        // What is left of the last slab becomes blocks, so that it is known when all of that slab is unused.
        let Range { mut start, end } = std::mem::replace(&mut state.uncut, slab..slab + SLAB as Address);
        while start < end {
            let size = (1 << (end - start).ilog2()).min(SMALL);
            state.free.push(start, size);
            start += size as Address;
        }
        Ok(())
    }

    fn pin(&self, bytes: usize) -> Result<Address> {
        self.count(bytes)?;
        self.driver.pin(bytes).inspect_err(|_| self.refund(bytes))
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        self.count(bytes).map(|()| Charge::Pinned(Arc::clone(self), bytes))
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.state.lock().total -= bytes;
    }

    fn count(&self, bytes: usize) -> Result<()> {
        let mut state = self.state.lock();
        if bytes > self.limit - state.total {
            let (total, limit) = (state.total, self.limit);
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!(
                    "pinning {bytes} bytes beside the {total} already pinned would pass the limit of \
                     {limit}; drop pinned data or raise `Builder::pinned_limit`"
                ),
            ));
        }
        state.total += bytes;
        state.peak = state.peak.max(state.total);
        Ok(())
    }

    pub(super) fn give_back(&self, address: Address, capacity: usize) {
        self.state.lock().free.push(address, capacity);
    }

    pub(super) fn give_back_staging(&self, address: Address) {
        self.state.lock().staging.push(address);
    }

    /// Unpins every unused block, and every slab but the first of which no block is used. The driver's calls
    /// are made inside `around`. Blocks.
    pub fn trim(&self, around: impl FnOnce(&dyn Fn())) {
        self.unpin_unused(1, around);
    }

    fn unpin_unused(&self, slabs_to_keep: usize, around: impl FnOnce(&dyn Fn())) {
        let mut state = self.state.lock();
        let (mut blocks, small): (Vec<_>, Vec<_>) =
            state.free.shrink_to(0).into_iter().partition(|&(_, size)| size > SMALL);
        let mut unused: BTreeMap<_, _> = state.slabs.iter().map(|&slab| (slab, 0)).collect();
        let uncut = (state.uncut.start, (state.uncut.end - state.uncut.start) as usize);
        for &(address, size) in small.iter().chain([&uncut]) {
            unused.range_mut(..=address).next_back().into_iter().for_each(|(_, bytes)| *bytes += size);
        }
        state.slabs.iter().take(slabs_to_keep).for_each(|slab| _ = unused.remove(slab));
        unused.retain(|_, bytes| *bytes == SLAB);
        let goes = |address| {
            unused.range(..=address).next_back().is_some_and(|(slab, _)| address - slab < SLAB as Address)
        };
        small
            .into_iter()
            .filter(|&(address, _)| !goes(address))
            .for_each(|(address, size)| state.free.push(address, size));
        if goes(uncut.0) {
            state.uncut = 0..0;
        }
        state.slabs.retain(|slab| !unused.contains_key(slab));
        blocks.extend(unused);
        state.total -= blocks.iter().map(|&(_, size)| size).sum::<usize>();
        blocks.extend(state.staging.drain(..).map(|address| (address, CHUNK)));
        state.stocked -= state.stock.bytes;
        blocks.extend(state.stock.shrink_to(0));
        drop(state);
        // SAFETY: a block is given back only when no work uses it, and has just left the pool.
        let unpin = |&(address, bytes): &_| unsafe { self.driver.unpin(address, bytes) };
        if !blocks.is_empty() {
            around(&|| blocks.iter().for_each(unpin));
        }
    }
}

impl Drop for PinnedPool {
    /// Every block held the pool, so all are back.
    fn drop(&mut self) {
        self.unpin_unused(0, |unpin| unpin());
    }
}
