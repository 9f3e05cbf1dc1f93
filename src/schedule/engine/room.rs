//! What one device keeps in order to make room in its memory.

use std::any::Any;
use std::sync::Weak;
use std::sync::atomic::AtomicUsize;

use crate::schedule::wait::WaitList;
use crate::threads::{Mutex, WeakList, rank};

/// A whole array, whose type is not known here.
type Tenant = dyn Any + Send + Sync;

#[derive(Default)]
pub(crate) struct Room {
    /// The tasks that wait for memory. Absent while no worker serves them.
    pub line: Mutex<Option<WaitList>>,
    /// Only the holder of this lock may hold blocks while it waits for more. Two such threads could deadlock.
    pub floor: Mutex<(), { rank::FLOOR }>,
    /// The arrays that have had memory on the device.
    pub tenants: Mutex<WeakList<Tenant>>,
    /// The next to be evicted is the last. One survey serves many evictions.
    pub victims: Mutex<Vec<Victim>>,
    /// How many stream tasks are running with scratch memory.
    pub closures: AtomicUsize,
}

pub(crate) struct Victim {
    pub array: Weak<Tenant>,
    /// The first byte of the block.
    pub start: usize,
    /// With the time of its last use.
    pub rank: (Worth, u64),
}

/// What it costs to evict a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worth {
    Stale,
    Spare,
    Only,
    /// Nothing tells when frozen data was last used.
    Frozen,
}

impl Room {
    pub fn trim(&self) {
        self.tenants.lock().trim();
        *self.victims.lock() = Vec::new();
    }
}
