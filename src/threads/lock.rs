//! Locks with a rank. Debug builds assert that each thread takes them in the order of their ranks.

use std::cell::Cell;

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

use super::spin::RawSpin;

/// Outermost first. A thread waits only for a lock that comes after all that it holds.
pub(crate) mod rank {
    /// The right to wait for device memory while holding some.
    pub const FLOOR: u8 = 0;
    /// Held across slow driver calls: adding engines, loading modules, emptying the quarantine.
    pub const SETUP: u8 = 1;
    /// Making a quiet moment for a driver call, and that call.
    pub const QUIET: u8 = 2;
    /// A graph's inputs, a recording, or a cache of graphs.
    pub const GRAPH: u8 = 3;
    pub const TASK: u8 = 4;
    /// A native graph, or the variables of a module.
    pub const EXECUTABLE: u8 = 5;
    /// Several are taken in the order of their addresses.
    pub const ARRAY: u8 = 6;
    pub const SCOPE: u8 = 7;
    pub const LATCH: u8 = 8;
    pub const DISPATCHER: u8 = 9;
    /// Failing a device takes that of each lane in turn.
    pub const TAIL: u8 = 10;
    /// Lists, pools and names, under which no other lock is taken.
    pub const LEAF: u8 = 11;
}

pub(crate) type Mutex<T, const RANK: u8 = { rank::LEAF }> =
    lock_api::Mutex<Ranked<parking_lot::RawMutex, RANK>, T>;
pub(crate) type MutexGuard<'a, T, const RANK: u8> =
    lock_api::MutexGuard<'a, Ranked<parking_lot::RawMutex, RANK>, T>;
pub(crate) type SpinLock<T, const RANK: u8> = lock_api::Mutex<Ranked<RawSpin, RANK>, T>;
pub(crate) type SpinGuard<'a, T, const RANK: u8> = lock_api::MutexGuard<'a, Ranked<RawSpin, RANK>, T>;

thread_local! {
    /// How many locks of each rank this thread holds.
    static HELD: [Cell<u32>; rank::LEAF as usize + 1] = const { [const { Cell::new(0) }; _] };
}

pub(crate) struct Ranked<R, const RANK: u8>(R);

impl<R, const RANK: u8> Ranked<R, RANK> {
    #[inline(always)]
    fn count(change: i32) {
        if cfg!(debug_assertions) {
            HELD.with(|held| held[usize::from(RANK)].update(|count| count.wrapping_add_signed(change)));
        }
    }

    fn is_in_order() -> bool {
        let first = usize::from(RANK) + usize::from(RANK == rank::ARRAY);
        HELD.with(|held| held[first..].iter().all(|count| count.get() == 0))
    }
}

// SAFETY: `R` does the locking.
unsafe impl<R: RawMutex, const RANK: u8> RawMutex for Ranked<R, RANK> {
    const INIT: Self = Self(R::INIT);
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        #[cfg(test)]
        if crate::tests::interleave::lock(&self.0, RANK) {
            return Self::count(1);
        }
        debug_assert!(Self::is_in_order(), "a lock of rank {RANK} is taken out of order");
        self.0.lock();
        Self::count(1);
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        let locked = self.0.try_lock();
        #[cfg(test)]
        locked.then(|| crate::tests::interleave::note(&self.0, true));
        Self::count(locked.into());
        locked
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        #[cfg(test)]
        crate::tests::interleave::note(&self.0, false);
        Self::count(-1);
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() };
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }
}
