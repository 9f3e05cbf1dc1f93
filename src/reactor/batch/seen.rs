//! A set of hashes that has a fixed size, and so forgets.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 4096;

/// A hash lies in one of two slots, and can be pushed out.
pub(super) struct Seen(Box<[AtomicU64; SLOTS]>);

impl Default for Seen {
    fn default() -> Self {
        Self(Box::new([const { AtomicU64::new(0) }; SLOTS]))
    }
}

impl Seen {
    #[inline(always)]
    fn slots(&self, hash: u64) -> [&AtomicU64; 2] {
        let first = (hash >> 16) as usize % SLOTS;
        [&self.0[first], &self.0[first ^ 1]]
    }

    #[inline(always)]
    pub fn has(&self, hash: u64) -> bool {
        self.slots(hash).into_iter().any(|slot| slot.load(Relaxed) == hash | 1)
    }

    /// Says whether it was there.
    pub fn add(&self, hash: u64) -> bool {
        let ([newer, older], had) = (self.slots(hash), self.has(hash));
        if !had {
            older.store(newer.swap(hash | 1, Relaxed), Relaxed);
        }
        had
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|slot| slot.store(0, Relaxed));
    }
}
