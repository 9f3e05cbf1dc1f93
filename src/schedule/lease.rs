//! Access to data from the host, for guards and host tasks.

use std::future::{Future, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use parking_lot::Mutex;

use super::job::{Addresses, Failure};
use super::running::Watched;
use super::turns::Effect;
use super::wave::ReadyList;
use super::{Accepted, HeldTask, Job, Origin, Recorded, Target, Use, Uses, Work, current, submit};
use crate::backend::{Address, Priority};
use crate::error::{Error, ErrorKind, Label, Result};
use crate::order::{Mode, Site};
use crate::reactor::Wait;
use crate::trace::{self, Traced};

/// Turns on some data, with the host's copies in place. Dropping it ends them.
pub struct HostAccess {
    pub(super) uses: Uses,
    addresses: Addresses,
    /// All earlier work is complete, and user code has been given the memory.
    exposed: bool,
    failure: OnceLock<Error>,
    /// A guard saw a panic. A host task's own failure says more, and takes its place.
    interrupted: OnceLock<Error>,
    /// The slots whose overwriting was given up.
    abandoned: Mutex<Vec<usize>>,
    /// It is a replay's, whose parts keep the state of the data themselves.
    hollow: bool,
    trace: Option<Box<Traced>>,
    watched: Option<Watched>,
    /// The turns of the replay that it is part of, which have to outlast its guards.
    _outer: Option<Arc<HostAccess>>,
}

impl HostAccess {
    pub(super) fn new(job: Job, addresses: Addresses, outer: Option<Arc<HostAccess>>) -> Self {
        Self {
            hollow: matches!(job.work, Work::Hold),
            _outer: outer,
            uses: job.uses,
            trace: job.trace,
            watched: None,
            addresses,
            exposed: false,
            failure: OnceLock::new(),
            interrupted: OnceLock::new(),
            abandoned: Mutex::default(),
        }
    }

    pub(crate) fn address(&self, slot: usize) -> Address {
        self.addresses[slot]
    }

    /// The tasks and requests that wait behind it.
    pub(super) fn waiters(&self) -> Vec<Arc<HeldTask>> {
        let mut waiters = Vec::new();
        for used in self.uses.0.iter().filter(|used| used.mode != Mode::Locate) {
            let mut state = used.view.state.lock();
            for index in state.pieces.within(&used.view.region) {
                waiters.extend(state.pieces[index].turns(used.inner).waiters().cloned());
            }
        }
        waiters
    }

    /// Marks what the lease writes.
    pub(crate) fn fail(&self, cause: Error) {
        let _ = self.failure.set(cause);
    }

    pub(crate) fn interrupt(&self, cause: Error) {
        let _ = self.interrupted.set(cause);
    }

    pub(crate) fn abandon(&self, slot: usize) {
        self.abandoned.lock().push(slot);
    }
}

impl Drop for HostAccess {
    fn drop(&mut self) {
        self.trace.take().into_iter().for_each(|trace| trace.end(None));
        let mut turn = ReadyList::default();
        for used in &mut self.uses.0 {
            let effect = match self.failure.get().or(self.interrupted.get()) {
                Some(cause) => Effect::Failed(cause, None),
                None if !self.exposed => Effect::Withdrawn,
                None if self.abandoned.get_mut().contains(&((used.slot & !Use::PIECE) as usize)) => {
                    Effect::Abandoned
                }
                None => Effect::Ran(Site::Host, None),
            };
            used.release(effect, &mut turn);
        }
        turn.finish();
    }
}

impl std::fmt::Debug for HostAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lease").field(&self.uses).finish()
    }
}

/// The wait for a lease. Dropping it withdraws the request.
pub(crate) struct Request {
    wait: Wait,
    lease: Option<HostAccess>,
    node: Arc<HeldTask>,
    over: bool,
}

impl Request {
    /// Asks for a guard, which belongs to no flow.
    pub fn guard(label: Label, uses: Uses) -> Result<Self> {
        if Recorded::scope() != 0 {
            let why = "nothing runs while it is being recorded; use a condition or `Flow::host_repeatable`";
            return Err(Error::new(ErrorKind::Unsupported, why).in_task(label, "was refused"));
        }
        uses.0
            .iter()
            .filter_map(|used| used.view.scheduler.get())
            .try_for_each(|scheduler| scheduler.check_process())?;
        let origin = Origin { flow: None, label, target: Target::default(), priority: Priority::Normal };
        match submit(origin, Job::new(uses, Work::Host), None)? {
            Accepted::Held(node) => Ok(Self::new(node)),
            // Host access that ends without having been granted has failed.
            Accepted::Done(outcome) => Err(outcome.err().unwrap_or_else(dropped)),
        }
    }

    pub fn new(node: Arc<HeldTask>) -> Self {
        Self { wait: Wait::default(), lease: None, node, over: false }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<HostAccess>>> {
        let label = self.node.origin().label;
        if self.lease.is_none() {
            let Poll::Ready(granted) = self.node.poll_lease(cx) else {
                current::refuse_self_wait(&self.node)?;
                return Poll::Pending;
            };
            let (lease, waits) = granted?;
            (self.lease, self.wait) = (Some(lease), Wait::new(waits));
        }
        // Data that no runtime has accepted has no tickets.
        let scheduler =
            self.lease.iter().flat_map(|lease| &lease.uses.0).find_map(|used| used.view.scheduler.get());
        let failure = match (self.node.poll_stopped(cx), scheduler) {
            (Poll::Ready(failure), _) => Some(failure),
            (_, Some(scheduler)) => {
                ready!(self.wait.poll(&scheduler.timelines, cx)).err().map(|fault| Failure::new(label, fault))
            }
            (_, None) => None,
        };
        self.over = true;
        let Some(mut lease) = self.lease.take() else { return Poll::Pending };
        Poll::Ready(match failure {
            Some(failure) => {
                let error = failure.error.clone();
                self.node.end(lease, Some(failure));
                Err(error)
            }
            None => {
                lease.exposed = !lease.hollow;
                lease.trace.iter_mut().for_each(|trace| trace.began = Some(Instant::now()));
                lease.uses.0.iter_mut().filter(|_| lease.exposed).for_each(Use::expose);
                let origin = self.node.origin();
                let scheduler = origin.scheduler().or_else(|| lease.uses.0.first()?.view.scheduler.get());
                let running = scheduler.map(|scheduler| Arc::clone(&scheduler.running));
                Ok(Arc::new_cyclic(|weak| {
                    lease.watched =
                        running.map(|running| running.watch(label, origin.flow.is_none(), weak.clone()));
                    lease
                }))
            }
        })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.wait = Wait::default();
        if !self.over {
            let why = dropped();
            match self.lease.take() {
                Some(lease) => self.node.end(lease, Some(Failure::new(self.node.origin().label, why))),
                None => self.node.stop(why),
            }
        }
    }
}

fn dropped() -> Error {
    Error::new(ErrorKind::Cancelled, "its executor dropped it")
}

/// A host task that has its lease. Dropping it before it ends fails the task.
pub(crate) struct Holder {
    node: Arc<HeldTask>,
    lease: Option<Arc<HostAccess>>,
}

impl Holder {
    /// Waits for the lease, runs the future that `start` makes of it, and records the outcome.
    pub async fn run<F>(mut request: Request, start: impl FnOnce(&Arc<HostAccess>) -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let Ok(lease) = poll_fn(|cx| request.poll(cx)).await else { return };
        let node = Arc::clone(&request.node);
        let mut holder = Self { node: Arc::clone(&node), lease: Some(Arc::clone(&lease)) };
        let origin = node.origin();
        let failure = {
            let mut start = Some(start);
            let mut future = pin!(None);
            let failure = poll_fn(|cx| {
                if let Poll::Ready(failure) = node.poll_stopped(cx) {
                    return Poll::Ready(Some(failure));
                }
                let polled = catch_unwind(AssertUnwindSafe(|| {
                    let _range = trace::Range::new(origin.label);
                    current::running(&node, &lease, || {
                        if let Some(start) = start.take() {
                            future.set(Some(start(&lease)));
                        }
                        future.as_mut().as_pin_mut().map_or(Poll::Pending, |future| future.poll(cx))
                    })
                }));
                let result =
                    ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(Error::from_panic(panic)))));
                Poll::Ready(result.err().map(|error| Failure::new(origin.label, error)))
            });
            failure.await
        };
        drop(lease);
        holder.end(failure);
    }

    fn end(&mut self, failure: Option<Failure>) {
        if let Some(lease) = self.lease.take() {
            self.node.end(lease, failure);
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if self.lease.is_some() {
            self.end(Some(Failure::new(self.node.origin().label, dropped())));
        }
    }
}
