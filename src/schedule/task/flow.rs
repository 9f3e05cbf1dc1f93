//! What all handles of one flow share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crate::error::{Error, ErrorKind};
use crate::schedule::array::ArrayView;
use crate::schedule::engine::Scheduler;
use crate::schedule::wait::{Barrier, Scope, stop_all};
use crate::schedule::work::HostAccess;

pub(crate) struct FlowState {
    pub scheduler: Arc<Scheduler>,
    pub number: usize,
    pub(super) scope: Scope,
    cancelled: AtomicBool,
    /// A token that every task reads, once the flow has been told to wait for a fence.
    pub gate: OnceLock<Arc<ArrayView>>,
    /// For the parts of a replay: its turns, which each part keeps until it has left the host.
    pub(super) outer: Option<Weak<HostAccess>>,
    on_cancel: tokio::sync::Notify,
}

impl FlowState {
    pub fn new(scheduler: Arc<Scheduler>, replay: Option<&Arc<HostAccess>>) -> Arc<Self> {
        let (number, outer) = (scheduler.flows.fetch_add(1, Ordering::Relaxed), replay.map(Arc::downgrade));
        let (scope, cancelled, gate, on_cancel) = Default::default();
        Arc::new(Self { scheduler, number, scope, cancelled, gate, outer, on_cancel })
    }

    /// What tells it from every other flow that exists.
    #[inline]
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        // The threads that would take the tasks further are in the parent.
        if !crate::exit::forked() {
            // Each task sees the flag by itself.
            stop_all(self.scope.tasks(), |_| {});
            crate::threads::contain(|| self.on_cancel.notify_waiters());
        }
    }

    pub async fn until_cancelled(&self) {
        let notified = self.on_cancel.notified();
        if !self.is_cancelled() {
            notified.await;
        }
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        #[cfg(test)]
        crate::tests::interleave::step();
        self.cancelled.load(Ordering::SeqCst)
    }

    pub(super) fn cancellation() -> Error {
        Error::new(ErrorKind::Cancelled, "its flow was cancelled")
    }

    pub fn barrier(&self) -> Barrier {
        Barrier::over([&self.scope])
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.scope.take_failure()
    }
}
