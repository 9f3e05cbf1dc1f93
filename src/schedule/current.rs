//! The host task that this thread is running, to catch it waiting for itself.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Core, Lease, Node};
use crate::error::{Error, ErrorKind, Result};

type Current = Option<(Arc<Node>, Arc<Lease>)>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
}

/// Runs `work` as part of the host task `node`.
pub(super) fn running<T>(node: &Arc<Node>, lease: &Arc<Lease>, work: impl FnOnce() -> T) -> T {
    struct Restore(Current);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(Some((Arc::clone(node), Arc::clone(lease)))));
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
pub(crate) fn refuse_inside(what: &str, core: &Arc<Core>) -> Result<()> {
    refuse(what, |node, _| node.origin().core().is_some_and(|ours| Arc::ptr_eq(ours, core)))
}

/// Fails if `awaited`, which is still held, needs data that the running host task holds.
pub(crate) fn refuse_self_wait(awaited: &Node) -> Result<()> {
    refuse("work that needs data it holds", |_, lease| awaited.conflicts(&lease.uses))
}

/// Fails if `blocked_by` says that `what` cannot end before the running host task does.
pub(super) fn refuse(what: &str, blocked_by: impl FnOnce(&Node, &Lease) -> bool) -> Result<()> {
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
