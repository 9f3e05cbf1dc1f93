//! The user code that has its turn on the host.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::ready::Waiter;
use crate::label::Label;

pub(crate) struct Activity {
    pub label: Label,
    pub since: Instant,
    /// A guard is in nobody's way until a task waits for it.
    pub is_guard: bool,
    pub logged: AtomicBool,
}

impl Activity {
    pub fn new(label: Label, is_guard: bool) -> Self {
        Self { label, since: Instant::now(), is_guard, logged: AtomicBool::new(false) }
    }
}

/// A closure or a guard, as the watchdog and a shutdown with a deadline see it.
pub(crate) trait Running: Send + Sync {
    fn activity(&self) -> &Activity;

    /// A task or a request that waits behind it.
    fn behind(&self) -> Option<Label> {
        None
    }

    /// All that wait for a turn on its arrays, unless `is_new` says no to an array's id.
    fn waiters(&self, _is_new: &mut dyn FnMut(usize) -> bool) -> Vec<Arc<dyn Waiter>> {
        Vec::new()
    }
}

impl Running for Activity {
    fn activity(&self) -> &Activity {
        self
    }
}
