//! A task that is held on the host.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::issue::{self, Ending, Step};
use super::job::{Addresses, Failure};
use super::scope::Scope;
use super::wave::ReadyList;
use super::{FlowState, HostAccess, Job, Origin, Outcome, Scheduler, Target, Work};
use crate::backend::Priority;
use crate::error::{Error, ErrorKind, Label, Result};
use crate::order::Tickets;
use crate::threads;

pub(crate) struct HeldTask {
    flow: Option<Arc<FlowState>>,
    label: Label,
    target: Target,
    priority: Priority,
    /// The submitter's, in which its closure runs and its failure is logged.
    span: OnceLock<tracing::Span>,
    /// The turns that it still waits for, plus one until its submitter lets go.
    blockers: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Absent while somebody is working on it, and after that.
    job: Option<Job>,
    /// Host access that is granted and not yet picked up.
    lease: Option<(HostAccess, Tickets)>,
    /// It is not to run. It keeps its place in the order all the same.
    stopped: Option<Failure>,
    outcome: Option<Outcome>,
    /// Its positions in the scopes of its flow and its device, while it is in them.
    positions: Option<[u64; 2]>,
    task: Option<Waker>,
    holder: Option<Waker>,
}

impl State {
    /// A checked task is held while it runs on the device, where cancelling does not reach. Says whether that was so.
    fn forget_late_cancel(&mut self) -> bool {
        let issued = self.job.as_ref().is_some_and(|job| job.work.in_flight().is_some());
        self.stopped.take_if(|failure| issued && failure.error.kind() == ErrorKind::Cancelled).is_some()
    }
}

impl HeldTask {
    pub(super) fn new(origin: Origin<'_>) -> Arc<Self> {
        let Origin { flow, label, target, priority } = origin;
        let blockers = AtomicUsize::new(1);
        Arc::new(Self {
            flow: flow.cloned(),
            label,
            target,
            priority,
            span: OnceLock::new(),
            blockers,
            state: Mutex::default(),
        })
    }

    pub(super) fn origin(&self) -> Origin<'_> {
        Origin { flow: self.flow.as_ref(), label: self.label, target: self.target, priority: self.priority }
    }

    pub(super) fn enter_span(&self) -> Option<tracing::span::Entered<'_>> {
        self.span.get().map(tracing::Span::enter)
    }

    pub(super) fn block(&self) {
        self.blockers.fetch_add(1, Ordering::Relaxed);
    }

    /// Says whether that was the last blocker.
    pub(super) fn unblock(&self) -> bool {
        self.blockers.fetch_sub(1, Ordering::AcqRel) == 1
    }

    fn scopes<'a>(&self, flow: &'a FlowState) -> [&'a Scope; 2] {
        let shards = &flow.scheduler.engines[self.target.engine].scopes;
        [&flow.scope, &shards[flow.number % shards.len()]]
    }

    /// Takes the job over from its submitter, and enters the scopes of fences and cancellation.
    pub(super) fn hold(self: &Arc<Self>, job: Job) {
        self.span.get_or_init(tracing::Span::current);
        let mut state = self.state.lock();
        state.job = Some(job);
        let Some(flow) = &self.flow else { return };
        flow.scheduler.admission.hold();
        state.positions = Some(self.scopes(flow).map(|scope| scope.enter(Arc::clone(self))));
        drop(state);
        // A cancel that came since the job was admitted has not seen it in the scope.
        if flow.cancelled.load(Ordering::SeqCst) {
            self.cancel();
        }
    }

    /// Has the device's dispatcher run it.
    pub(super) fn dispatch(self: Arc<Self>) {
        if let Some(flow) = &self.flow {
            // It gets this thread's handle, so that a reactor never drops the node and what the user put in it.
            Arc::clone(&flow.scheduler.engines[self.target.engine].dispatcher).push(self);
        }
    }

    /// Tries to issue the job.
    pub(super) fn run(self: &Arc<Self>, turn: &mut ReadyList) {
        self.work_on(turn, |job, turn| issue::step(self.origin(), job, turn));
    }

    /// Lets `step` take the job further, unless the node has been stopped.
    pub(super) fn work_on(
        self: &Arc<Self>,
        turn: &mut ReadyList,
        step: impl FnOnce(&mut Job, &mut ReadyList) -> Step,
    ) {
        let mut state = self.state.lock();
        let (Some(mut job), stopped) = (state.job.take(), state.stopped.clone()) else { return };
        drop(state);
        let (issued, _entered) = (job.work.in_flight(), self.enter_span());
        match stopped
            .map_or_else(|| step(&mut job, turn), |failure| Step::Done(Ending::Failed(failure, issued)))
        {
            Step::Done(ending) => {
                let outcome = issue::conclude(self.origin(), job, ending, turn);
                self.resolve(self.state.lock(), outcome, turn);
            }
            Step::Blocked(obstacle) => {
                let mut state = self.state.lock();
                state.job = Some(job);
                state.forget_late_cancel();
                match state.stopped.as_ref().map(|failure| failure.error.clone()) {
                    Some(error) => self.resolve(state, Err(error), turn),
                    None => drop(state),
                }
                obstacle.await_with(Arc::clone(self), turn);
            }
        }
    }

    /// Makes the node ready after what it waited for has ended, perhaps badly.
    pub(super) fn resume(self: Arc<Self>, error: Option<Error>, turn: &mut ReadyList) {
        if let Some(error) = error {
            let mut state = self.state.lock();
            match state.job.take() {
                // Outside this lock, as falling back takes those of its data.
                Some(mut job)
                    if self
                        .origin()
                        .scheduler()
                        .is_some_and(|scheduler| job.can_fall_back(scheduler, &error)) =>
                {
                    MutexGuard::unlocked(&mut state, || {
                        self.origin().scheduler().map(|scheduler| job.fall_back(scheduler, &error))
                    });
                    state.job = Some(job);
                }
                job => {
                    state.job = job;
                    state.stopped.get_or_insert_with(|| Failure::new(self.label, error));
                }
            }
        }
        turn.push(self);
    }

    /// Offers host access to the holder.
    pub(super) fn grant(self: Arc<Self>, addresses: Addresses, waits: Tickets, turn: &mut ReadyList) {
        let mut state = self.state.lock();
        if state.stopped.is_some() {
            return turn.push(Arc::clone(&self));
        }
        let outer = self.flow.as_ref().and_then(|flow| flow.outer.clone());
        state.lease = state.job.take().map(|job| (HostAccess::new(job, addresses, outer), waits));
        let holder = state.holder.take();
        drop(state);
        threads::wake(holder);
    }

    /// Records the outcome, unless there is one, and leaves the scopes.
    fn resolve(&self, mut state: MutexGuard<'_, State>, outcome: Outcome, turn: &mut ReadyList) {
        if state.outcome.is_some() {
            return;
        }
        let Some((flow, positions)) = self.flow.as_ref().zip(state.positions.take()) else {
            state.outcome = Some(outcome);
            let holder = state.holder.take();
            drop(state);
            return threads::wake(holder);
        };
        // Before the future can resolve, so that its caller finds the failure latched and room free.
        let [own, shard] = self.scopes(flow);
        let unasked = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled);
        let due = [
            own.leave(positions[0], Some(&outcome), true),
            shard.leave(positions[1], (!unasked).then_some(&outcome), false),
        ];
        state.outcome = Some(outcome);
        let wakers = [state.task.take(), state.holder.take()];
        drop(state);
        flow.scheduler.admission.release(1);
        due.into_iter().flatten().for_each(|fence| fence.deliver(turn));
        wakers.into_iter().for_each(threads::wake);
    }

    pub(super) fn cancel(&self) {
        self.stop(Error::new(ErrorKind::Cancelled, "its flow was cancelled"));
    }

    /// Its engine has failed, which stops it unless it needs no device.
    pub(super) fn lose_device(&self, scheduler: &Scheduler, fault: &Error) {
        let needs_device = |job: &Job| {
            !matches!(job.work, Work::Host | Work::Hold)
                && !job.fallen
                && !job.can_fall_back(scheduler, fault)
        };
        // Whoever has the job now finds the fault at its next step.
        if !self.target.on_host && self.state.lock().job.as_ref().is_some_and(needs_device) {
            self.stop(fault.clone());
        }
    }

    /// Keeps the task from running, if it has not reached the device.
    pub(super) fn stop(&self, why: Error) {
        let mut state = self.state.lock();
        if state.outcome.is_some() {
            return;
        }
        let failure = state.stopped.get_or_insert_with(|| Failure::new(self.label, why)).clone();
        if state.forget_late_cancel() {
            return;
        }
        let mut turn = ReadyList::default();
        if let Some(job) = &state.job {
            // A guard that was never granted leaves its data alone.
            let failure = if self.flow.is_some() { failure.leaving(self.label, &job.uses) } else { failure };
            self.resolve(state, Err(failure.error), &mut turn);
        } else if let Some((lease, _)) = state.lease.take() {
            drop(state);
            self.end(lease, Some(failure));
        } else {
            // Whoever has the job or the lease will notice.
            let holder = state.holder.take();
            drop(state);
            threads::wake(holder);
        }
        turn.finish();
    }

    /// Ends host access with its outcome. The data stays held until the guards are gone too.
    pub(super) fn end(&self, lease: impl std::borrow::Borrow<HostAccess>, failure: Option<Failure>) {
        let stopped = self.state.lock().stopped.clone().filter(|_| failure.is_some());
        let failure = stopped.map(|stopped| stopped.leaving(self.label, &lease.borrow().uses)).or(failure);
        let outcome = failure.map_or(Ok(Tickets::default()), |failure| {
            if self.flow.is_some() {
                lease.borrow().fail(failure.cause.clone());
            }
            Err(issue::report(self.origin(), failure))
        });
        drop(lease);
        let mut turn = ReadyList::default();
        self.resolve(self.state.lock(), outcome, &mut turn);
        turn.finish();
    }

    /// Fails if the task is not to run.
    pub(super) fn check_stopped(&self) -> Result<()> {
        match self.state.lock().stopped {
            Some(_) => Err(Error::new(ErrorKind::Cancelled, "its flow was cancelled")),
            None => Ok(()),
        }
    }

    /// For the holder: the lease, once it is granted.
    pub(super) fn poll_lease(&self, cx: &Context<'_>) -> Poll<Result<(HostAccess, Tickets)>> {
        let mut state = self.state.lock();
        if let Some(Err(error)) = &state.outcome {
            return Poll::Ready(Err(error.clone()));
        }
        if let Some(granted) = state.lease.take() {
            return Poll::Ready(Ok(granted));
        }
        register(state, |state| &mut state.holder, cx);
        Poll::Pending
    }

    /// For the holder of a lease: why it has to stop.
    pub(super) fn poll_stopped(&self, cx: &Context<'_>) -> Poll<Failure> {
        let state = self.state.lock();
        if let Some(failure) = &state.stopped {
            return Poll::Ready(failure.clone());
        }
        register(state, |state| &mut state.holder, cx);
        Poll::Pending
    }

    /// For the task's future.
    pub fn poll_outcome(&self, cx: &Context<'_>) -> Poll<Outcome> {
        let state = self.state.lock();
        if let Some(outcome) = &state.outcome {
            return Poll::Ready(outcome.clone());
        }
        register(state, |state| &mut state.task, cx);
        Poll::Pending
    }

    /// Whether the node waits behind a holder of `uses`.
    pub(super) fn conflicts(&self, uses: &super::Uses) -> bool {
        self.state.lock().job.as_ref().is_some_and(|job| job.uses.conflict(uses))
    }

    /// Whether a fence at `position` of `scope` waits for this node.
    pub(super) fn is_before(&self, scope: usize, position: u64) -> bool {
        let Some((flow, positions)) = self.flow.as_ref().zip(self.state.lock().positions) else {
            return false;
        };
        self.scopes(flow).into_iter().zip(positions).any(|(ours, at)| ours.id() == scope && at < position)
    }
}

fn register(mut state: MutexGuard<'_, State>, slot: fn(&mut State) -> &mut Option<Waker>, cx: &Context<'_>) {
    let slot = slot(&mut state);
    if !slot.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
        // The old waker is dropped outside the lock, as that can run anything.
        let _old = slot.replace(cx.waker().clone());
        drop(state);
    }
}
