//! Waiting for access to data from the host.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::current;
use super::held::{HeldTask, State};
use crate::error::{Error, ErrorKind, Result};
use crate::reactor::Wait;
use crate::schedule::engine::Scheduler;
use crate::schedule::wait::{Failure, ReadyList, Waiter};
use crate::schedule::work::HostAccess;

/// The wait for a held task's access. Dropping it gives the task up.
pub(crate) struct AccessRequest {
    pub(super) task: Arc<HeldTask>,
    /// Once the access is granted: the wait for earlier work. Data that no runtime has accepted has none.
    earlier: Option<(Wait, Option<Arc<Scheduler>>)>,
    over: bool,
}

impl AccessRequest {
    pub fn new(task: Arc<HeldTask>) -> Self {
        Self { task, earlier: None, over: false }
    }

    /// It yields the access once. The access stays with the task until then, so that giving that up frees it.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<HostAccess>>> {
        let task = &self.task;
        if task.terms.has_expired() {
            let mut ready = ReadyList::default();
            drop(task.end_if_stopped(&mut ready));
            ready.finish();
        }
        let (wait, scheduler) = match &mut self.earlier {
            Some(earlier) => earlier,
            None => {
                let granted = |state: &mut State| {
                    let (access, waits) = state.access.as_deref_mut()?;
                    let owner =
                        waits.last().and_then(|_| access.uses.0.iter().find_map(|used| used.view.owner()));
                    Some((Wait::new(std::mem::take(waits)), owner.cloned()))
                };
                let Poll::Ready(granted) = task.poll_holder(cx, granted) else {
                    return current::refuse_self_wait(task)
                        .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending);
                };
                self.earlier.insert(granted?)
            }
        };
        let waited =
            scheduler.as_ref().map_or(Poll::Ready(Ok(())), |scheduler| wait.poll(&scheduler.timelines, cx));
        // A task that has been stopped is ended by whoever stopped it.
        let take =
            |state: &mut State| state.access.take_if(|_| waited.is_ready() && task.stop_reason().is_none());
        let (access, _) = *ready!(task.poll_holder(cx, take))?;
        self.over = true;
        task.origin().end_hold();
        Poll::Ready(match ready!(waited) {
            Ok(()) => Ok(access.expose(task.origin().scheduler)),
            Err(fault) => {
                let failure = Failure::new(task.label, fault);
                task.end_access(access, Some(failure.clone()));
                Err(failure.error)
            }
        })
    }
}

impl Drop for AccessRequest {
    fn drop(&mut self) {
        if !self.over {
            let mut ready = ReadyList::default();
            self.task.stop(&dropped());
            self.task.end_if_stopped(&mut ready);
            ready.finish();
        }
    }
}

pub(super) fn dropped() -> Error {
    Error::new(ErrorKind::Cancelled, "its executor dropped it")
}
