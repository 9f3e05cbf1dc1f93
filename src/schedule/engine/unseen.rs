//! The failures that nobody has been handed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::threads::Mutex;

/// How many are remembered for fences and the shutdown.
const REMEMBERED: usize = 64;
/// A failure that nobody has been handed by then is logged.
pub(super) const GRACE: Duration = Duration::from_millis(100);

/// Errors are dropped outside the locks, as they can hold a user's error.
#[derive(Default)]
pub(crate) struct Unseen {
    /// First causes, each with its device.
    remembered: Mutex<Vec<(usize, Error)>>,
    to_log: Mutex<VecDeque<(Instant, Error)>>,
}

impl Unseen {
    /// Says whether it is the only one to log.
    pub(super) fn add(&self, device: usize, error: &Error) -> bool {
        let mut remembered = self.remembered.lock();
        let seen: Vec<_> = remembered.extract_if(.., |(_, error)| error.was_seen()).collect();
        if remembered.len() < REMEMBERED {
            remembered.push((device, error.clone()));
        }
        drop((remembered, seen));
        let mut to_log = self.to_log.lock();
        to_log.push_back((Instant::now(), error.clone()));
        to_log.len() == 1
    }

    /// Those on one device, or on all.
    pub fn on(&self, device: Option<usize>) -> Vec<Error> {
        let remembered = self.remembered.lock();
        let wanted =
            remembered.iter().filter(|(at, error)| device.is_none_or(|it| it == *at) && !error.was_seen());
        wanted.map(|(_, error)| error.clone()).collect()
    }

    /// Warns of those that are at least this old. Returns how long it is until the next is.
    pub fn log(&self, age: Duration) -> Option<Duration> {
        let next = || self.to_log.lock().pop_front_if(|(since, _)| since.elapsed() >= age);
        for (_, error) in std::iter::from_fn(next).filter(|(_, error)| !error.was_seen()) {
            tracing::warn!(task = error.task(), %error, "a task failed, and nobody has awaited it or a fence");
        }
        self.to_log.lock().front().map(|(since, _)| age.saturating_sub(since.elapsed()))
    }
}
