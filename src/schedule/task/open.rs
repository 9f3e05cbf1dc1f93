//! A stream task between the opening and the closing of its stream.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::current::{self, Holder};
use super::held::{HeldTask, State};
use super::issue::{Step, await_verdict};
use super::job::{Job, Work};
use super::request::dropped;
use crate::backend::{Address, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::residency::{Addresses, Stop};
use crate::schedule::wait::{Activity, ReadyList, Waiter};
use crate::schedule::work::{Awaited, Ending, Op, OpenStream, Verdict};

pub(crate) enum Opened {
    Stream(OpenStream),
    /// Its place is the host, where earlier work has ended.
    Host(Addresses),
}

/// The task is past cancelling. Any thread can close it, and dropping it fails the task.
pub(crate) struct OpenTask {
    task: Arc<HeldTask>,
    open: Option<(Job, Opened)>,
    _watched: Option<Arc<Activity>>,
}

impl OpenTask {
    pub(super) fn new(task: &Arc<HeldTask>, mut job: Job, opened: Opened) -> Self {
        let scheduler = task.origin().scheduler;
        if let (Opened::Host(_), Some(scheduler)) = (&opened, scheduler) {
            task.origin().end_hold();
            job.begin_on_host(scheduler);
        }
        Self {
            task: Arc::clone(task),
            open: Some((job, opened)),
            _watched: scheduler.map(|it| task.watched(it)),
        }
    }

    pub fn holder(&self) -> Holder {
        let (kind, uses) = match &self.open {
            Some((Job { work: Work::Open, uses, .. }, _)) => ("block", &uses[..]),
            Some((job, _)) => ("stream task", &job.uses[..]),
            None => ("block", &[][..]),
        };
        Holder::with_lane(kind, &self.task, uses, self.stream().is_some())
    }

    /// The index of its engine, and its stream there. On the host it has none.
    pub fn stream(&self) -> Option<(usize, Stream)> {
        let Some((_, Opened::Stream(stream))) = &self.open else { return None };
        Some((self.task.target.engine, stream.stream()))
    }

    pub fn addresses(&self) -> &[Address] {
        match &self.open {
            Some((_, Opened::Stream(stream))) => stream.addresses(),
            Some((_, Opened::Host(addresses))) => addresses,
            None => &[],
        }
    }

    /// Calls the task's closure. Can block.
    pub(super) fn call(&mut self) -> Result<()> {
        self.holder().enter(|| match &mut self.open {
            Some((Job { work: Work::Op(Op::Stream(op)), .. }, Opened::Stream(stream))) => {
                stream.call(&op.body)
            }
            _ => Ok(()),
        })
    }

    /// Gives the lane back, and ends the task behind the work on it.
    pub(super) fn close(&mut self, result: Result<()>, awaited: Option<Awaited>, ready: &mut ReadyList) {
        let Some((mut job, opened)) = self.open.take() else { return };
        let step = match (opened, result) {
            (Opened::Stream(stream), result) => {
                let ending = stream.close(result);
                if let (Work::Op(Op::Stream(op)), &Ending::Ran(ticket)) = (&job.work, &ending) {
                    op.peers.iter().for_each(|peers| peers.issued(ticket));
                    op.due.iter().for_each(|due| due.pay());
                }
                await_verdict(Verdict { reports: None, awaited }, &mut job, ending)
            }
            (Opened::Host(_), Ok(())) => Step::Done(Ending::Finished),
            (Opened::Host(_), Err(error)) => Stop::failed(self.task.label, error).into(),
        };
        self.task.proceed(job, step, ready);
    }

    /// Closes it, and issues what waited for that.
    pub fn finish(&mut self, result: Result<()>) {
        if crate::exit::forked() {
            return std::mem::forget(self.open.take());
        }
        let mut ready = ReadyList::default();
        self.close(result, None, &mut ready);
        ready.finish();
    }
}

impl Drop for OpenTask {
    fn drop(&mut self) {
        if self.open.is_some() {
            self.finish(Err(Error::new(ErrorKind::Task, "its stream was never closed")));
        }
    }
}

/// The wait for a block to open. Dropping it withdraws the task.
pub(crate) struct OpenRequest(Option<Arc<HeldTask>>);

impl OpenRequest {
    pub fn new(task: Arc<HeldTask>) -> Self {
        Self(Some(task))
    }

    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<OpenTask>> {
        let task = self.0.as_ref().ok_or_else(|| Error::invalid("the block has been opened already"))?;
        task.stop_if_late();
        if task.stop_reason().is_some() {
            let mut ready = ReadyList::default();
            drop(task.end_if_stopped(&mut ready));
            ready.finish();
        }
        let take = |state: &mut State| {
            let opened = state.opened.take_if(|_| task.stop_reason().is_none())?;
            Some((state.job.take()?, *opened))
        };
        let Poll::Ready(opened) = task.poll_holder(cx, take) else {
            return current::refuse_self_wait(task)
                .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending);
        };
        let open = opened.map(|(job, opened)| OpenTask::new(task, job, opened))?;
        self.0 = None;
        Poll::Ready(Ok(open))
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if let Some(task) = self.0.take().filter(|_| !crate::exit::forked()) {
            let mut ready = ReadyList::default();
            task.state.lock().withdrawn = true;
            task.stop(&dropped());
            task.end_if_stopped(&mut ready);
            ready.finish();
        }
    }
}
