//! What a runtime is doing now.

use std::sync::atomic::Ordering;

use crate::schedule::Scheduler;

/// A runtime's load at one moment, for metrics, from [`Runtime::counters`](super::Runtime::counters). Reading
/// it makes no driver call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    in_flight: usize,
    held: usize,
    failed: u64,
}

impl Counters {
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        Self {
            in_flight: scheduler.all_engines().map(|engine| engine.timeline.in_flight()).sum(),
            held: scheduler.all_engines().map(|engine| engine.held()).sum(),
            failed: scheduler
                .all_engines()
                .map(|engine| engine.counters.failed.load(Ordering::Relaxed))
                .sum(),
        }
    }

    /// Tasks and copies that are on a stream. One that nobody awaits is counted for up to a millisecond longer.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Tasks that wait or run on the host.
    pub fn held(&self) -> usize {
        self.held
    }

    /// As [`Report::failed_tasks`](super::Report::failed_tasks).
    pub fn failed(&self) -> u64 {
        self.failed
    }
}
