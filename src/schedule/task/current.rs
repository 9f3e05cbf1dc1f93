//! The host task that this thread is inside of, which must not wait for itself.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::held::HeldTask;
use crate::error::{Error, ErrorKind, Result};
use crate::order::Tickets;
use crate::schedule::engine::Scheduler;
use crate::schedule::wait::Barrier;
use crate::schedule::work::HostAccess;

type Current = Option<(Arc<HeldTask>, Arc<HostAccess>)>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
}

/// Runs `work` as part of the host task `task`.
pub(super) fn running<T>(task: &Arc<HeldTask>, access: &Arc<HostAccess>, work: impl FnOnce() -> T) -> T {
    struct Restore(Current);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(Some((Arc::clone(task), Arc::clone(access)))));
    let _entered = task.enter_span();
    work()
}

/// Makes `work` part of the running host task, on whichever thread it is called.
pub(crate) fn carry_current<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let current = CURRENT.with_borrow(Clone::clone);
    move || match current {
        Some((task, access)) => running(&task, &access, work),
        None => work(),
    }
}

/// Fails inside a host task of `scheduler`, which `what` waits for.
pub(crate) fn refuse_inside(what: &str, scheduler: &Arc<Scheduler>) -> Result<()> {
    refuse(what, |task, _| task.origin().scheduler.is_some_and(|ours| Arc::ptr_eq(ours, scheduler)))
}

/// Fails if `awaited`, which is still held, needs data that the running host task holds.
pub(crate) fn refuse_self_wait(awaited: &HeldTask) -> Result<()> {
    refuse("work that needs data it holds", |_, access| awaited.waits_for(access))
}

/// The tickets and the first failure of a fence, once none of its tasks is held. Fails inside one of those.
pub(crate) fn poll_barrier(
    barrier: &mut Barrier,
    cx: &Context<'_>,
) -> Poll<Result<(Tickets, Option<Error>)>> {
    barrier.poll(cx, |latch| refuse("a fence that covers it", |task, _| task.is_covered_by(latch)))
}

/// Fails if `blocked_by` says that `what` cannot end before the running host task does.
fn refuse(what: &str, blocked_by: impl FnOnce(&HeldTask, &HostAccess) -> bool) -> Result<()> {
    match CURRENT.try_with(|current| current.borrow().clone()) {
        Ok(Some((task, access))) if blocked_by(&task, &access) => {
            let label = task.label;
            let message =
                format!("host task {label} awaits {what}, which would never end; await it outside the task");
            Err(Error::new(ErrorKind::Deadlock, message))
        }
        _ => Ok(()),
    }
}
