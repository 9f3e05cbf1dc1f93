//! Memory on the host and on devices, and the pools that it returns to.

mod device;
mod hold;
mod pinned;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::Pod;
pub(crate) use device::{DevicePool, Fit};
pub use hold::MemoryHold;
use memmap2::MmapMut;
pub(crate) use pinned::{CHUNK, PinnedPool};

use crate::backend::{ALIGN, Address, Driver};
use crate::error::{Error, ErrorKind, Result};

/// Up to this size, copying, zeroing or freeing host memory is quick enough for an executor thread.
pub(crate) const SMALL: usize = 256 << 10;

/// Up to this size, an executor thread copies data into a pinned block that is at hand. Waking other threads for it
/// would take longer.
pub(crate) const INLINE: usize = 1 << 20;

/// The bytes of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Levels {
    pub live: usize,
    pub cached: usize,
    pub peak: usize,
}

/// A block of memory. Dropping it gives it back, so no work may be using it then.
pub(crate) struct Buffer {
    address: Address,
    /// What the block can hold, which may be more than was asked for.
    capacity: usize,
    owner: Owner,
}

enum Owner {
    Heap(Box<dyn Any + Send + Sync>),
    /// Ordinary memory of the user's.
    Borrowed(Box<Lent>),
    Device {
        pool: Arc<DevicePool>,
        leaving: bool,
    },
    Pinned(Arc<PinnedPool>),
    Staging(Arc<PinnedPool>),
    Stock(Arc<PinnedPool>),
    Foreign(Box<Lent>),
    Mapped {
        driver: Arc<dyn Driver>,
        _charges: Vec<Charge>,
    },
}

/// What keeps somebody else's memory alive.
struct Lent {
    owner: Box<dyn Any + Send + Sync>,
    /// Holds with lower numbers are of the block that the memory was taken from, and `owner` may have them.
    first_hold: u64,
}

impl Lent {
    fn new(owner: impl Any + Send + Sync) -> Box<Self> {
        Box::new(Self { owner: Box::new(owner), first_hold: hold::next_number() })
    }
}

/// Bytes that count towards a pool's limit, and that lie elsewhere.
pub(crate) enum Charge {
    Device(Arc<DevicePool>, usize),
    Pinned(Arc<PinnedPool>, usize),
}

impl Drop for Charge {
    fn drop(&mut self) {
        match self {
            Self::Device(pool, bytes) => pool.refund(*bytes),
            Self::Pinned(pool, bytes) => pool.refund(*bytes),
        }
    }
}

impl Buffer {
    /// As [`Driver::map`].
    pub fn mapped(
        driver: &Arc<dyn Driver>,
        runs: &[(Option<usize>, usize)],
        users: &[usize],
        charges: Vec<Charge>,
    ) -> Result<Self> {
        let (address, capacity) = (driver.map(runs, users)?, runs.iter().map(|&(_, bytes)| bytes).sum());
        Ok(Self { address, capacity, owner: Owner::Mapped { driver: Arc::clone(driver), _charges: charges } })
    }

    /// Device memory that lives as long as `owner`.
    pub fn foreign(address: Address, capacity: usize, owner: impl Any + Send + Sync) -> Self {
        Self { address, capacity, owner: Owner::Foreign(Lent::new(owner)) }
    }

    /// Ordinary host memory that lives as long as `owner`.
    pub fn borrowed(address: Address, capacity: usize, owner: impl Any + Send + Sync) -> Self {
        Self { address, capacity, owner: Owner::Borrowed(Lent::new(owner)) }
    }

    /// What [`foreign`](Self::foreign) was given.
    pub fn into_owner(mut self) -> Option<Box<dyn Any + Send + Sync>> {
        let Owner::Foreign(lent) = &mut self.owner else { return None };
        // Nothing is left for a hold to keep.
        self.capacity = 0;
        Some(std::mem::replace(&mut lent.owner, Box::new(())))
    }

    pub fn from_vec<T: Pod + Send + Sync>(mut vec: Vec<T>) -> Self {
        let (address, capacity) = (vec.as_mut_ptr() as Address, size_of_val(vec.as_slice()));
        Self { address, capacity, owner: Owner::Heap(Box::new(vec)) }
    }

    /// Whether it is all of a `Vec<T>`, which no hold keeps.
    pub fn is_vec<T: 'static>(&self) -> bool {
        let is_whole = |vec: &Vec<T>| size_of_val(&vec[..]) == self.capacity;
        matches!(&self.owner, Owner::Heap(storage) if storage.downcast_ref().is_some_and(is_whole))
            && !hold::any()
    }

    /// What [`from_vec`](Self::from_vec) was given.
    pub fn into_vec<T: 'static>(mut self) -> Option<Vec<T>> {
        let Owner::Heap(storage) = &mut self.owner else { return None };
        storage.downcast_mut().map(std::mem::take)
    }

    /// Zeroed ordinary memory. A large block's pages are not touched, so this is always quick.
    pub fn zeroed(bytes: usize) -> Result<Self> {
        if bytes <= SMALL {
            let mut buffer = Self::from_vec(vec![0u8; bytes + ALIGN]);
            buffer.address = buffer.address.next_multiple_of(ALIGN as Address);
            buffer.capacity = bytes;
            return Ok(buffer);
        }
        let mut pages = MmapMut::map_anon(bytes).map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes on the host ({error})"))
        })?;
        // Only a hint: a download into small pages spends most of its time in page faults.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        let address = pages.as_mut_ptr() as Address;
        Ok(Self { address, capacity: bytes, owner: Owner::Heap(Box::new(pages)) })
    }

    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Tells the pool that the block comes back when work in flight ends, so that nothing is evicted for it.
    pub fn give_notice(&mut self) {
        if let Owner::Device { pool, leaving: leaving @ false } = &mut self.owner {
            *leaving = true;
            pool.expect_back(self.capacity);
        }
    }

    /// Whether it is ordinary host memory, which a device cannot copy by itself.
    pub fn is_pageable(&self) -> bool {
        matches!(self.owner, Owner::Heap(_) | Owner::Borrowed(_))
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.owner, Owner::Borrowed(_))
    }

    pub fn is_slow_to_drop(&self) -> bool {
        (self.is_pageable() && self.capacity > SMALL)
            || matches!(self.owner, Owner::Mapped { .. } | Owner::Foreign(_) | Owner::Borrowed(_))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        hold::hand_over(self);
        match &self.owner {
            Owner::Heap(_) | Owner::Borrowed(_) | Owner::Foreign(_) => {}
            Owner::Device { pool, leaving } => pool.give_back(self.address, self.capacity, *leaving),
            Owner::Pinned(pool) => pool.give_back(self.address, self.capacity),
            // SAFETY: no work is using a buffer that is dropped.
            Owner::Mapped { driver, .. } => unsafe { driver.unmap(self.address, self.capacity) },
            Owner::Stock(pool) => pool.give_back_stock(self.address, self.capacity),
            Owner::Staging(pool) => pool.give_back_staging(self.address),
        }
    }
}

/// Rounds a size up so that freed blocks fit later requests: to a power of two if it is small, and
/// else by at most an eighth.
fn size_class(bytes: usize) -> usize {
    if bytes <= SMALL {
        return bytes.next_power_of_two().max(ALIGN);
    }
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 3)).unwrap_or(bytes)
}

/// Free blocks by size class.
#[derive(Default)]
struct FreeList {
    blocks: BTreeMap<usize, Vec<Address>>,
    bytes: usize,
}

impl FreeList {
    fn push(&mut self, address: Address, capacity: usize) {
        self.blocks.entry(capacity).or_default().push(address);
        self.bytes += capacity;
    }

    fn pop(&mut self, capacity: usize) -> Option<Address> {
        let address = self.blocks.get_mut(&capacity)?.pop()?;
        self.bytes -= capacity;
        Some(address)
    }

    /// Takes out blocks, the largest first, until at most `bytes` are left.
    fn shrink_to(&mut self, bytes: usize) -> Vec<(Address, usize)> {
        let mut taken = Vec::new();
        while self.bytes > bytes
            && let Some(mut largest) = self.blocks.last_entry()
        {
            match largest.get_mut().pop() {
                Some(address) => {
                    self.bytes -= largest.key();
                    taken.push((address, *largest.key()));
                }
                None => drop(largest.remove()),
            }
        }
        self.blocks.retain(|_, blocks| !blocks.is_empty());
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_cover_the_request_and_waste_little() {
        assert_eq!([1, 256, 257, SMALL].map(size_class), [256, 256, 512, SMALL]);
        for bytes in [SMALL + 1, 1 << 20, (1 << 20) + 1, 3_000_000_001, isize::MAX as usize] {
            let class = size_class(bytes);
            assert!(class >= bytes && class - bytes <= bytes / 8 && class.is_multiple_of(ALIGN), "{bytes}");
        }
    }
}
