//! How much memory a place uses.

use std::sync::atomic::Ordering;

use super::Report;
use crate::memory::Levels;
use crate::order::Site;
use crate::schedule::Scheduler;

/// The memory of one place at one moment, in bytes, from [`Runtime::usage`](super::Runtime::usage).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    levels: Levels,
    budget: usize,
    pinned: usize,
    moved_in: u64,
    moved_out: u64,
}

impl Usage {
    pub(super) fn of(scheduler: &Scheduler, site: Site) -> Self {
        let Site::Device(device) = site else {
            let (report, pool) = (Report::of(scheduler), &scheduler.pinned);
            let (moved_in, moved_out) = (report.bytes_downloaded(), report.bytes_uploaded());
            return Self {
                levels: pool.usage(),
                budget: pool.limit(),
                pinned: pool.total(),
                moved_in,
                moved_out,
            };
        };
        let (memory, counters) = (&scheduler.engines[device].memory, &scheduler.engines[device].counters);
        let [up, down, received, sent] =
            [&counters.uploaded, &counters.downloaded, &counters.received, &counters.sent]
                .map(|counter| counter.load(Ordering::Relaxed));
        Self {
            levels: memory.usage(),
            budget: memory.budget(),
            pinned: scheduler.pinned.total(),
            moved_in: up + received,
            moved_out: down + sent,
        }
    }

    /// What data and work in flight hold.
    pub fn live(&self) -> usize {
        self.levels.live
    }

    /// What has been freed, and is kept for reuse.
    pub fn cached(&self) -> usize {
        self.levels.cached
    }

    /// The most that has been live.
    pub fn peak(&self) -> usize {
        self.levels.peak
    }

    /// The most that can be live and cached together.
    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The host memory that the runtime has pinned for data, which all its places share.
    pub fn pinned(&self) -> usize {
        self.pinned
    }

    /// What has been copied here from other places.
    pub fn moved_in(&self) -> u64 {
        self.moved_in
    }

    /// What has been copied from here to other places.
    pub fn moved_out(&self) -> u64 {
        self.moved_out
    }
}
