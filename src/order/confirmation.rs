//! The word on whether a collective went well. Until it has come, what the collective wrote is *unconfirmed*, and so is all that
//! is computed from that.

use std::any::Any;
use std::sync::{OnceLock, Weak};

use crate::error::Result;
use crate::threads::{Mutex, WeakList};

/// A held task, which this module does not know.
type Waiter = dyn Any + Send + Sync;

pub(crate) struct Confirmation {
    /// Tells its communicator from others. Those of one are given in order, and after a failure all fail.
    pub source: u64,
    pub number: u64,
    /// An error names the collective, and holds nothing of the user's.
    outcome: OnceLock<Result<()>>,
    waiters: Mutex<WeakList<Waiter>>,
}

impl Confirmation {
    #[cfg(feature = "nccl")]
    pub fn new(source: u64, number: u64) -> Self {
        Self { source, number, outcome: OnceLock::new(), waiters: Mutex::default() }
    }

    pub fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    /// Returns false, and does not list the waiter, if it has been given.
    pub fn watch(&self, waiter: Weak<Waiter>) -> bool {
        let mut waiters = self.waiters.lock();
        self.outcome().is_none().then(|| waiters.push(waiter)).is_some()
    }

    /// Returns those who waited.
    pub fn give(&self, outcome: Result<()>) -> Vec<Weak<Waiter>> {
        let _ = self.outcome.set(outcome);
        self.waiters.lock().take().collect()
    }
}

/// Which unconfirmed contents a task can be queued behind.
#[derive(Clone, Copy, Default)]
pub(crate) enum Follows {
    #[default]
    Nothing,
    /// Those of any one communicator.
    Any,
    Source(u64),
}
