//! What this thread is inside of: a host task, which must not wait for itself, or a recording.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{FlowState, HeldTask, HostAccess, Scheduler};
use crate::error::{Error, ErrorKind, Result};

type Current = Option<(Arc<HeldTask>, Arc<HostAccess>)>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
    /// The innermost recorded scope, and the address of its flow.
    static RECORDED: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

/// A closure that this thread is recording. It holds the scope around it.
pub(crate) struct Recorded((u64, usize));

impl Recorded {
    pub fn enter(flow: &Arc<FlowState>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(RECORDED.replace((NEXT.fetch_add(1, Ordering::Relaxed), Arc::as_ptr(flow).addr())))
    }

    /// Ends the scope, and returns its id.
    pub fn leave(self) -> u64 {
        Self::scope()
    }

    /// The id of the innermost scope, or zero.
    pub fn scope() -> u64 {
        RECORDED.get().0
    }

    /// Whether this thread is recording on `flow`.
    #[inline]
    pub fn is_on(flow: &Arc<FlowState>) -> bool {
        RECORDED.get().1 == Arc::as_ptr(flow).addr()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        RECORDED.set(self.0);
    }
}

/// Runs `work` as part of the host task `node`.
pub(super) fn running<T>(node: &Arc<HeldTask>, lease: &Arc<HostAccess>, work: impl FnOnce() -> T) -> T {
    struct Restore(Current);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(Some((Arc::clone(node), Arc::clone(lease)))));
    let _entered = node.enter_span();
    work()
}

/// Makes `work` part of the running host task, on whichever thread it is called.
pub(crate) fn carry_current<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let current = CURRENT.with_borrow(Clone::clone);
    move || match current {
        Some((node, lease)) => running(&node, &lease, work),
        None => work(),
    }
}

/// Fails inside a host task of `core`, which `what` waits for.
pub(crate) fn refuse_inside(what: &str, core: &Arc<Scheduler>) -> Result<()> {
    refuse(what, |node, _| node.origin().scheduler().is_some_and(|ours| Arc::ptr_eq(ours, core)))
}

/// Fails if `awaited`, which is still held, needs data that the running host task holds.
pub(crate) fn refuse_self_wait(awaited: &HeldTask) -> Result<()> {
    refuse("work that needs data it holds", |_, lease| awaited.conflicts(&lease.uses))
}

/// Fails if `blocked_by` says that `what` cannot end before the running host task does.
pub(super) fn refuse(what: &str, blocked_by: impl FnOnce(&HeldTask, &HostAccess) -> bool) -> Result<()> {
    match CURRENT.try_with(|current| current.borrow().clone()) {
        Ok(Some((node, lease))) if blocked_by(&node, &lease) => {
            let label = node.origin().label;
            let message =
                format!("host task {label} awaits {what}, which would never end; await it outside the task");
            Err(Error::new(ErrorKind::Deadlock, message))
        }
        _ => Ok(()),
    }
}
