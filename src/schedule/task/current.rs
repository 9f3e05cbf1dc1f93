//! What this thread is inside of, and must not wait for.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::demands::held;
use super::held::HeldTask;
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Tickets;
use crate::reactor::Class;
use crate::schedule::array::{Use, UseList};
use crate::schedule::engine::Scheduler;
use crate::schedule::wait::{Barrier, Latch};
use crate::schedule::work::HostAccess;

thread_local! {
    static CURRENT: RefCell<Vec<Holder>> = const { RefCell::new(Vec::new()) };
}

/// A guard, a block or a task that has its turn on some data, for deadlock checks. It holds no task up.
///
/// Stop entering it when what it stands for has ended.
#[derive(Clone)]
pub struct Holder(Arc<Holding>);

struct Holding {
    kind: &'static str,
    label: Label,
    /// A guard has none.
    task: Option<Arc<HeldTask>>,
    uses: UseList,
    /// Its task has been lent a lane.
    has_lane: bool,
}

impl Holder {
    pub(super) fn of_task(kind: &'static str, task: &Arc<HeldTask>, uses: &[Use]) -> Self {
        Self::with_lane(kind, task, uses, false)
    }

    pub(super) fn with_lane(kind: &'static str, task: &Arc<HeldTask>, uses: &[Use], has_lane: bool) -> Self {
        let uses = uses.iter().map(Use::to_held).collect();
        Self(Arc::new(Holding { kind, label: task.label, task: Some(Arc::clone(task)), uses, has_lane }))
    }

    pub(crate) fn of_guard(access: &HostAccess) -> Self {
        let uses = access.uses.0.iter().map(Use::to_held).collect();
        Self(Arc::new(Holding { kind: "guard", label: access.label(), task: None, uses, has_lane: false }))
    }

    /// The host task or stream task whose closure this thread is running.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().last().cloned()).ok().flatten()
    }

    /// Runs `work` on its behalf. A future that is polled there, and could end only after the holder, gives
    /// [`Deadlock`](ErrorKind::Deadlock). It can be polled again later.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                drop(CURRENT.try_with(|current| current.borrow_mut().pop()));
            }
        }
        let _leave = CURRENT.try_with(|current| current.borrow_mut().push(self.clone())).map(|()| Leave);
        let _entered = self.0.task.as_ref().and_then(|task| task.enter_span());
        work()
    }
}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Holder({} {})", self.0.kind, self.0.label)
    }
}

impl Holding {
    fn blocks(&self, awaited: &HeldTask) -> bool {
        self.task.as_deref().is_some_and(|task| std::ptr::eq(task, awaited)) || awaited.waits_for(&self.uses)
    }

    fn is_covered_by(&self, latch: &Latch) -> bool {
        self.task.as_ref().is_some_and(|task| task.is_covered_by(latch))
    }
}

/// Makes `work` part of the running host task, on whichever thread it is called.
pub(crate) fn carry_current<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let current = Holder::current();
    move || match current {
        Some(holder) => holder.enter(work),
        None => work(),
    }
}

/// Fails inside a task of `scheduler`, which `what` waits for.
pub(crate) fn refuse_inside(what: &str, scheduler: &Arc<Scheduler>) -> Result<()> {
    let is_ours = |task: &Arc<HeldTask>| task.origin().scheduler.is_some_and(|it| Arc::ptr_eq(it, scheduler));
    refuse(what, |holding| holding.task.as_ref().is_some_and(is_ours))
}

/// Fails if `awaited`, which is still held, needs data or a lane that the current holders have.
pub(crate) fn refuse_self_wait(awaited: &HeldTask) -> Result<()> {
    refuse("work that needs data it holds", |holding| holding.blocks(awaited))?;
    refuse_one_more_lane(std::iter::once(awaited))
}

/// Fails if one of `awaited` needs a lane, and the current holders have all that could be lent to it.
fn refuse_one_more_lane(awaited: impl Iterator<Item = impl Deref<Target = HeldTask>>) -> Result<()> {
    let with_lanes = |current: &RefCell<Vec<Holder>>| {
        Vec::from_iter(current.borrow().iter().filter(|it| it.0.has_lane).filter_map(|it| it.0.task.clone()))
    };
    let mut lent = CURRENT.try_with(with_lanes).unwrap_or_default();
    lent.sort_unstable_by_key(Arc::as_ptr);
    lent.dedup_by_key(|task| Arc::as_ptr(task));
    if lent.len() < 2 {
        return Ok(());
    }
    for awaited in awaited {
        let most = Class::Lent(awaited.priority).lanes().len();
        if lent.iter().filter(|task| task.shares_lanes_with(&awaited)).count() >= most && awaited.lacks_lane()
        {
            let label = awaited.label;
            let message = format!(
                "{label} needs a stream, but is awaited inside the {most} blocks that have all of its priority; close one first"
            );
            return Err(Error::new(ErrorKind::Deadlock, message));
        }
    }
    Ok(())
}

/// The tickets and the first failure of a fence, once none of its tasks is held. Fails inside one of those, and
/// inside a holder that one of them waits for.
pub(crate) fn poll_barrier(
    barrier: &mut Barrier,
    cx: &Context<'_>,
) -> Poll<Result<(Tickets, Option<Error>)>> {
    let polled = barrier.poll(cx, |latch| refuse("a fence that covers it", |it| it.is_covered_by(latch)));
    if polled.is_pending() {
        let tasks = || barrier.held_tasks().into_iter().filter_map(held);
        refuse("a fence behind work that needs data it holds", |it| tasks().any(|task| it.blocks(&task)))?;
        refuse_one_more_lane(std::iter::once_with(tasks).flatten())?;
    }
    polled
}

/// Fails if `blocked_by` says that `what` cannot end before a current holder does.
fn refuse(what: &str, blocked_by: impl Fn(&Holding) -> bool) -> Result<()> {
    let current = CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default();
    let Some(Holder(holding)) = current.iter().find(|holder| blocked_by(&holder.0)) else { return Ok(()) };
    let (kind, label) = (holding.kind, holding.label);
    let message = format!("{kind} {label} awaits {what}, which would never end; await it outside the {kind}");
    Err(Error::new(ErrorKind::Deadlock, message))
}
