//! Memory that work on a failed device may still be using.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::threads::{self, Mutex, rank};

#[derive(Default)]
pub(crate) struct Quarantine {
    /// Some engine has failed.
    pub(super) any_fault: AtomicBool,
    /// Absent while no worker is emptying it.
    confined: Mutex<Option<Vec<Box<dyn Send>>>>,
    /// Held by whoever has taken some of it out to drop.
    emptying: Mutex<(), { rank::SETUP }>,
    /// Has a worker empty it.
    pub(super) serve: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Quarantine {
    #[inline(always)]
    pub fn any_fault(&self) -> bool {
        self.any_fault.load(Ordering::Acquire)
    }

    pub(super) fn confine(&self, payload: Box<dyn Send>) {
        let mut confined = self.confined.lock();
        let served = confined.is_some();
        confined.get_or_insert_default().push(payload);
        drop(confined);
        self.serve.get().filter(|_| !served).into_iter().for_each(|serve| serve());
    }

    /// Blocks until all that has been confined so far is dropped. `settle` waits until no work uses it.
    pub(super) fn empty(&self, settle: impl Fn()) {
        let _emptying = crate::exit::unguarded(|| self.emptying.lock());
        let next = || {
            let mut confined = self.confined.lock();
            confined.take().filter(|all| !all.is_empty()).inspect(|_| *confined = Some(Vec::new()))
        };
        while let Some(confined) = next() {
            settle();
            threads::contain(|| drop(confined));
        }
    }
}
