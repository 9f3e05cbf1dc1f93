//! A task that is held on the host, and how it ends.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use tokio::runtime::Handle;

use super::flow::FlowState;
use super::job::{HostOnce, Job, Work};
use super::open::Opened;
use super::release::{outcome, release, report};
use crate::backend::Priority;
use crate::error::{ErrorKind, Result};
use crate::label::Label;
use crate::order::Tickets;
use crate::reactor::Watch;
use crate::schedule::array::Use;
use crate::schedule::engine::{Origin, Scheduler, Target, Terms};
use crate::schedule::wait::{Blame, Failure, Latch, Outcome, ReadyList, Scope};
use crate::schedule::work::{Ending, HostAccess, Op};
use crate::threads::{self, Mutex, MutexGuard, rank};

/// How many outputs an error names.
const NAMED: usize = 4;

pub(crate) struct HeldTask {
    pub(super) flow: Option<Arc<FlowState>>,
    pub(super) label: Label,
    pub(super) target: Target,
    pub(super) priority: Priority,
    pub(super) terms: Terms,
    batches: bool,
    /// It has not passed some of its demands on yet.
    pub(super) has_new_demands: AtomicBool,
    /// It waits for room on its device, and whoever clears this runs it.
    pub(super) paced: AtomicBool,
    /// It does not count under the limit on held tasks.
    exempt: AtomicBool,
    /// Somebody has taken it on to resolve its future.
    decided: AtomicBool,
    /// The submitter's, in which its closure runs and its failure is logged.
    span: OnceLock<tracing::Span>,
    /// The turns that it still waits for, plus one until its submitter lets go.
    pub(super) blockers: AtomicUsize,
    /// Why it is not to run. Whoever has its job when this is set looks here before letting go.
    pub(super) stopped: OnceLock<Failure>,
    pub(super) state: Mutex<State, { rank::TASK }>,
}

#[derive(Default)]
pub(super) struct State {
    /// Absent while somebody is working on it, and after that.
    pub job: Option<Job>,
    /// Host access that is granted and not yet picked up, and the work that it comes after.
    pub access: Option<Box<(HostAccess, Tickets)>>,
    /// A block's stream or addresses, until they are picked up.
    pub opened: Option<Box<Opened>>,
    /// Nobody will pick them up, so it ends as if it had never been submitted.
    pub withdrawn: bool,
    /// A host task's closure stays here until it begins, so that giving the task up frees it.
    pub closure: Option<Closure>,
    /// Its wait for a ticket.
    pub watch: Option<Watch>,
    pub outcome: Option<Outcome>,
    /// Its positions in the scopes of its flow and its device, while it is in them.
    positions: Option<[u64; 2]>,
    /// Those of its future, and of whoever waits for its access.
    future: Option<Waker>,
    pub holder: Option<Waker>,
}

pub(super) type StateGuard<'a> = MutexGuard<'a, State, { rank::TASK }>;

/// It is dropped within the context of its executor, as what it owns may need that.
pub(super) struct Closure(pub Option<HostOnce>, pub Handle);

impl Drop for Closure {
    fn drop(&mut self) {
        if let Some(closure) = self.0.take() {
            let _context = self.1.enter();
            drop(closure);
        }
    }
}

impl HeldTask {
    #[inline(never)]
    pub(super) fn new(flow: Option<&Arc<FlowState>>, origin: &Origin<'_>) -> Arc<Self> {
        let (&Origin { label, target, priority, .. }, terms) = (origin, origin.terms.clone());
        terms.timing.iter().for_each(|timing| timing.begin_hold());
        let (span, stopped, state, has_new_demands, paced, exempt, decided) = Default::default();
        Arc::new(Self {
            flow: flow.cloned(),
            label,
            target,
            priority,
            terms,
            batches: origin.batches.is_some(),
            has_new_demands,
            paced,
            exempt,
            decided,
            span,
            blockers: AtomicUsize::new(1),
            stopped,
            state,
        })
    }

    pub(super) fn origin(&self) -> Origin<'_> {
        let scheduler = self.flow.as_ref().map(|flow| &flow.scheduler);
        Origin {
            scheduler,
            label: self.label,
            target: self.target,
            priority: self.priority,
            terms: &self.terms,
            batches: self.flow.as_ref().filter(|_| self.batches).map(|flow| flow.number),
        }
    }

    pub(super) fn enter_span(&self) -> Option<tracing::span::Entered<'_>> {
        self.span.get().map(tracing::Span::enter)
    }

    /// A handle for one more turn that it waits for.
    pub(super) fn blocked(self: &Arc<Self>) -> Arc<Self> {
        self.blockers.fetch_add(1, Ordering::Relaxed);
        Arc::clone(self)
    }

    fn scopes<'a>(&self, flow: &'a FlowState) -> [&'a Scope; 2] {
        let shards = &flow.scheduler.engines[self.target.engine].scopes;
        [&flow.scope, &shards[flow.number % shards.len()]]
    }

    /// Enters the scopes of fences and cancellation. Work that a lane could take says whether it is `paced` itself.
    pub(super) fn enter(self: &Arc<Self>, closure: Option<Closure>, paced: Option<bool>) {
        self.span.get_or_init(tracing::Span::current);
        let Some(flow) = &self.flow else { return };
        let admission = &flow.scheduler.admission;
        match paced.is_some_and(|paced| admission.exempt(paced)) {
            true => self.exempt.store(true, Ordering::Relaxed),
            false => admission.take(1),
        }
        if let Some(deadline) = self.terms.deadline {
            flow.scheduler.expire_at(deadline, Arc::<Self>::downgrade(self));
        }
        let mut state = self.state.lock();
        state.closure = closure;
        state.positions = Some(self.scopes(flow).map(|scope| scope.enter(Arc::<Self>::clone(self))));
    }

    /// Why it is not to run.
    pub(super) fn stop_reason(&self) -> Option<&Failure> {
        let cancelled =
            || self.flow.as_ref().is_some_and(|flow| flow.is_cancelled()) && !self.terms.is_kept();
        let cancel = || self.stopped.get_or_init(|| Failure::new(self.label, FlowState::cancellation()));
        self.stopped.get().or_else(|| cancelled().then(cancel))
    }

    /// For a task that has not begun.
    pub(super) fn stop_if_late(&self) {
        if self.terms.has_expired() {
            self.stopped.get_or_init(|| Failure::expired(self.label, Terms::expiry()));
        }
    }

    /// Only pacing holds it now, so it gives up its room under the limit if it can. The caller has its job.
    pub(super) fn stop_counting(&self) {
        let admission = self.flow.as_ref().map(|flow| &flow.scheduler.admission);
        if let Some(admission) =
            admission.filter(|it| !self.exempt.load(Ordering::Relaxed) && it.exempt_later())
        {
            self.exempt.store(true, Ordering::Relaxed);
            admission.release(1);
        }
    }

    fn has_expired(&self) -> bool {
        self.stopped.get().is_some_and(|it| it.blame != Blame::Own && it.error.kind() == ErrorKind::Timeout)
    }

    /// Takes the job to work on, unless it is gone or is not to run. Then the task is ended.
    pub(super) fn take_job(&self, ready: &mut ReadyList) -> Option<Job> {
        self.end_if_stopped(ready)?.job.take()
    }

    /// Ends it and frees all that it has, if it is not to run. Otherwise it returns the state.
    pub(super) fn end_if_stopped(&self, ready: &mut ReadyList) -> Option<StateGuard<'_>> {
        let mut state = self.state.lock();
        // A checked or unconfirmed task is held while it runs on the device, where cancelling does not reach.
        let issued = state.job.as_ref().and_then(|job| job.work.in_flight());
        let has_begun = issued.is_some() || (state.job.is_none() && state.access.is_none());
        if !has_begun {
            self.stop_if_late();
        }
        let reaches = |failure: &&Failure| issued.is_none() || failure.error.kind() != ErrorKind::Cancelled;
        let Some(failure) = self.stop_reason().filter(reaches) else { return Some(state) };
        let (mut job, access, holder) = (state.job.take(), state.access.take(), state.holder.take());
        let (opened, withdrawn) = (state.opened.take(), state.withdrawn);
        drop((state, opened));
        if let Some(job) = job.take_if(|_| withdrawn) {
            self.conclude(job, Ending::Passed(Box::default()), ready);
        } else if let Some(job) = job {
            let failure = self.leaving(failure, &job.uses);
            self.conclude(
                job,
                if issued.is_some() { Ending::Failed(failure, issued) } else { Ending::Stopped(failure) },
                ready,
            );
        } else if let Some(granted) = access {
            self.end_access(granted.0, Some(failure.clone()));
        }
        // If it had neither, whoever has them will notice.
        threads::wake(holder);
        None
    }

    /// Has the error name the data that the task leaves unfinished. A guard leaves its data alone.
    fn leaving(&self, failure: &Failure, uses: &[Use]) -> Failure {
        let written =
            uses.iter().filter(|used| self.flow.is_some() && used.mode.writes() && used.view.bytes > 0);
        failure
            .clone()
            .leaving(self.label, &Vec::from_iter(written.take(NAMED).map(|used| used.view.describe())))
    }

    /// Ends the job's turns, and the task.
    pub(super) fn conclude(&self, mut job: Job, ending: Ending, ready: &mut ReadyList) {
        let (origin, _entered) = (self.origin(), self.enter_span());
        release(&origin, &mut job, &ending, ready);
        threads::discard(job);
        if !self.decided.swap(true, Ordering::Relaxed) {
            self.resolve(outcome(&origin, ending), ready);
        }
    }

    /// Fails its future and its fences, while whoever has its job keeps the turns.
    pub(super) fn fail_ahead(&self, failure: Failure, ready: &mut ReadyList) {
        if !self.decided.swap(true, Ordering::Relaxed) {
            self.resolve(Err(report(&self.origin(), failure)), ready);
        }
    }

    /// Ends host access with its outcome. The data stays held until the guards are gone too.
    pub(super) fn end_access(&self, access: impl Borrow<HostAccess>, failure: Option<Failure>) {
        let stopped = failure.as_ref().and_then(|_| self.stop_reason());
        let failure = stopped.map(|stopped| self.leaving(stopped, &access.borrow().uses.0)).or(failure);
        let outcome = failure.map_or(Ok(Tickets::default()), |failure| {
            if self.flow.is_some() {
                access.borrow().fail(failure.cause.clone());
            }
            Err(report(&self.origin(), failure))
        });
        drop(access);
        let mut ready = ReadyList::default();
        self.resolve(outcome, &mut ready);
        ready.finish();
    }

    /// Records the outcome, and leaves the scopes.
    fn resolve(&self, outcome: Outcome, ready: &mut ReadyList) {
        self.origin().end_hold();
        let closure = self.state.lock().closure.take();
        closure.into_iter().for_each(threads::discard);
        // Whoever has seen the outcome finds the task's room free.
        if let Some(Scheduler { admission, deadlines, .. }) = self.flow.as_ref().map(|flow| &*flow.scheduler)
        {
            if self.exempt.load(Ordering::Relaxed) {
                admission.end_exemption()
            } else {
                admission.release(1)
            }
            self.terms
                .deadline
                .into_iter()
                .for_each(|it| deadlines.remove(it, std::ptr::from_ref(self).addr()));
        }
        let mut state = self.state.lock();
        let mut due = [Vec::new(), Vec::new()];
        if let Some((flow, positions)) = self.flow.as_ref().zip(state.positions.take()) {
            // Before the future can resolve, so that its caller finds the failure latched.
            let ([own, shard], asked) = (
                self.scopes(flow),
                outcome
                    .as_ref()
                    .is_err_and(|it| matches!(it.kind(), ErrorKind::Cancelled) || self.has_expired()),
            );
            due = [
                own.leave(positions[0], Some(&outcome), true),
                shard.leave(positions[1], (!asked).then_some(&outcome), false),
            ];
        }
        state.outcome = Some(outcome);
        let (wakers, _watch) = ([state.future.take(), state.holder.take()], state.watch.take());
        drop(state);
        due.into_iter().flatten().for_each(|fence| fence.deliver(ready));
        wakers.into_iter().for_each(threads::wake);
    }

    /// For the task's future.
    pub fn poll_outcome(&self, cx: &Context<'_>) -> Poll<Outcome> {
        self.poll(cx, |state| &mut state.future, |state| state.outcome.clone())
    }

    /// For the holder: what `find` finds, unless the task has failed.
    pub(super) fn poll_holder<T>(
        &self,
        cx: &Context<'_>,
        find: impl FnOnce(&mut State) -> Option<T>,
    ) -> Poll<Result<T>> {
        let failure = |state: &State| state.outcome.clone().and_then(Result::err);
        self.poll(
            cx,
            |state| &mut state.holder,
            |state| failure(state).map(Err).or_else(|| find(state).map(Ok)),
        )
    }

    /// Leaves the waker in `slot`, unless `find` finds something.
    fn poll<T>(
        &self,
        cx: &Context<'_>,
        slot: fn(&mut State) -> &mut Option<Waker>,
        find: impl FnOnce(&mut State) -> Option<T>,
    ) -> Poll<T> {
        let mut state = self.state.lock();
        if let Some(found) = find(&mut state) {
            return Poll::Ready(found);
        }
        let slot = slot(&mut state);
        if !slot.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            // The old waker is dropped outside the lock, as that can run anything.
            let _old = slot.replace(cx.waker().clone());
            drop(state);
        }
        Poll::Pending
    }

    /// Whether it waits behind the holder of these uses.
    pub(super) fn waits_for(&self, held: &[Use]) -> bool {
        let clashes =
            |ours: &Use| held.iter().any(|theirs| ours.inner == theirs.inner && ours.clashes(theirs));
        self.state.lock().job.as_ref().is_some_and(|job| job.uses.iter().any(clashes))
    }

    /// Whether it is a stream task or a block of a device that has yet to be lent its lane.
    pub(super) fn lacks_lane(&self) -> bool {
        let state = self.state.lock();
        let borrows = |job: &Job| matches!(job.work, Work::Open | Work::Op(Op::Stream(_)));
        !self.target.on_host && state.opened.is_none() && state.job.as_ref().is_some_and(borrows)
    }

    pub(super) fn shares_lanes_with(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.origin().scheduler.map(Arc::as_ptr), it.target.engine, it.priority);
        key(self) == key(other)
    }

    /// Whether a fence waits for it.
    pub(super) fn is_covered_by(&self, latch: &Latch) -> bool {
        let Some((flow, positions)) = self.flow.as_ref().zip(self.state.lock().positions) else {
            return false;
        };
        self.scopes(flow)
            .into_iter()
            .zip(positions)
            .any(|(scope, position)| latch.covers(scope.id(), position))
    }
}
