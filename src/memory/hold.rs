//! Memory that outlives its data, for arrays that another language has made over it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{Buffer, Owner};
use crate::backend::Address;

/// A hold's address and number.
type Key = (Address, u64);

/// Each has its block once the data has let go of that.
static HOLDS: Mutex<BTreeMap<Key, Option<Arc<Buffer>>>> = Mutex::new(BTreeMap::new());
/// The length of that, so that freeing takes no lock in programs with no holds.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static NEXT: AtomicU64 = AtomicU64::new(0);

/// Keeps the block of memory around an address from being freed or reused, on the host or on a device.
///
/// It holds no task up and says nothing of the contents: the data can be evicted or written meanwhile, and a use after
/// its guard or task has ended races with that. The block counts towards the budget until the last hold is dropped.
#[derive(Debug)]
#[must_use = "dropping it lets the memory go"]
pub struct MemoryHold(Key);

impl MemoryHold {
    /// `address` is that of a guard or a span, while it is valid. Any other holds nothing.
    pub fn new(address: u64) -> Self {
        let key = (address, NEXT.fetch_add(1, Ordering::Relaxed));
        if !crate::exit::forked() {
            HOLDS.lock().insert(key, None);
            COUNT.fetch_add(1, Ordering::Release);
        }
        Self(key)
    }
}

impl Drop for MemoryHold {
    fn drop(&mut self) {
        if !crate::exit::forked() {
            COUNT.fetch_sub(1, Ordering::Release);
            let block = HOLDS.lock().remove(&self.0);
            drop(block);
        }
    }
}

pub(super) fn any() -> bool {
    COUNT.load(Ordering::Acquire) > 0
}

pub(super) fn next_number() -> u64 {
    NEXT.load(Ordering::Relaxed)
}

/// Leaves a block that is being dropped to its holds, if it has any.
#[inline]
pub(super) fn hand_over(buffer: &mut Buffer) {
    if any() && !crate::exit::forked() {
        hand_over_now(buffer);
    }
}

#[cold]
fn hand_over_now(buffer: &mut Buffer) {
    let (address, capacity, mut holds) = (buffer.address, buffer.capacity, HOLDS.lock());
    let inside = holds.range_mut((address, 0)..(address.saturating_add(capacity as Address), 0));
    let first =
        if let Owner::Borrowed(lent) | Owner::Foreign(lent) = &buffer.owner { lent.first_hold } else { 0 };
    let ours = inside.filter(|&(&(_, number), _)| number >= first);
    let mut empty = ours.map(|(_, block)| block).filter(|block| block.is_none()).peekable();
    if empty.peek().is_none() {
        return;
    }
    let mut owner = std::mem::replace(&mut buffer.owner, Owner::Heap(Box::new(())));
    if let Owner::Device { pool, leaving: leaving @ true } = &mut owner {
        *leaving = false;
        pool.stop_expecting(capacity);
    }
    let mut block = Some(Arc::new(Buffer { address, capacity, owner }));
    // The last hold gets this handle, as the block must not be dropped under the lock.
    while let Some(slot) = empty.next() {
        *slot = if empty.peek().is_some() { block.clone() } else { block.take() };
    }
}
