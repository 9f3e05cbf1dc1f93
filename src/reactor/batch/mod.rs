//! Batches: bursts of short launches, which go to the driver as one graph.
//!
//! A batch is the end of a lane: its members have their tickets, and share an event that is still owed. So whoever
//! needs one of them sends it, by flushing the lane. The reactor sends what nobody asks for.

mod burst;
mod graphs;
mod members;
mod seen;
mod send;
mod spread;

use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) use burst::Burst;
use graphs::Graphs;
#[cfg(test)]
pub(crate) use graphs::{KEPT as MOST_BRANCHES, LIGHTEST as FEWEST_BRANCHES};
pub(super) use members::Batch;
pub(crate) use members::Touch;
use seen::Seen;
use spread::Sides;

use super::Timeline;
use super::lengths::Micros;
use super::pace::LIGHT;
use crate::backend::Stream;
use crate::threads::Mutex;

/// Which launches are batched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    /// So many launches at the start of a burst go by themselves, so that the device has work at once.
    lead: u32,
    /// A burst ends at a pause of this length, and a batch is filled within it.
    window: Micros,
    /// A member is forecast to take less.
    short: Micros,
    /// Forecasts keep nothing out of a batch, so that results are tested where streams are delayed at random.
    #[cfg(test)]
    blind: bool,
}

impl Batching {
    pub const DEFAULT: Self = Self {
        lead: 3,
        window: 50,
        short: LIGHT,
        #[cfg(test)]
        blind: false,
    };
    /// It also fills batches in a debug build on a busy machine.
    #[cfg(test)]
    pub const EAGER: Self = Self { lead: 0, window: 2000, short: super::pace::HORIZON, blind: false };
    #[cfg(test)]
    pub const BLIND: Self = Self { blind: true, ..Self::EAGER };

    #[cfg(test)]
    pub fn with_window(self, window: Micros) -> Self {
        Self { window, ..self }
    }

    #[inline(always)]
    fn is_blind(&self) -> bool {
        #[cfg(test)]
        return self.blind;
        #[cfg(not(test))]
        false
    }
}

pub(crate) type TimelineChore = Box<dyn FnOnce(&Timeline) + Send>;
/// Runs a chore on a worker thread, unless the runtime is being released.
pub(crate) type OnWorker = Box<dyn Fn(TimelineChore) + Send + Sync>;

/// What one timeline keeps for its batches.
pub(super) struct Batches {
    rules: Batching,
    /// The kernels and grids that the driver has taken. It could refuse another, when that is too late.
    accepted: Seen,
    graphs: Graphs,
    on_worker: OnWorker,
    /// By priority.
    sides: [Mutex<Sides>; 3],
    /// The reactor wakes often enough to send every batch on time.
    alert: AtomicBool,
    last_opened: AtomicU64,
    paused_until: AtomicU64,
}

impl Batches {
    fn new(rules: Batching, graphs: Graphs, on_worker: OnWorker) -> Self {
        let (accepted, sides, alert, last_opened, paused_until) = Default::default();
        Self { rules, accepted, graphs, on_worker, sides, alert, last_opened, paused_until }
    }

    pub fn streams(&self) -> Vec<Stream> {
        self.sides.iter().flat_map(|sides| sides.lock().streams.clone()).collect()
    }
}

/// Adds a number to a hash.
#[inline(always)]
fn mix(hash: u64, number: u64) -> u64 {
    (hash ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}
