//! Issuing a job that has its turn on all of its data.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::engine::Engine;
use super::gather::{self, Needs};
use super::home::Pinning;
use super::job::{Addresses, Failure};
use super::scope::Latch;
use super::segment::{self, Build};
use super::settle::Fill;
use super::staged::Staged;
use super::stream::Lent;
use super::turns::Effect;
use super::verdict::{self, Reports, Verdict};
use super::wave::ReadyList;
use super::{
    ArrayView, Barrier, HeldTask, Job, Origin, Outcome, Scheduler, Target, Uses, Work, launch, on_host, room,
    stream, surrender,
};
use crate::code::Kernel;
use crate::error::{Error, Label, Result};
use crate::order::{Site, Ticket, Tickets};
use crate::reactor::{Class, Full, Haste, LaneGuard, LaneRequest};
use crate::trace;

pub(super) enum Step {
    Done(Ending),
    Blocked(Obstacle),
}

/// How a job's time on the host ends.
pub(super) enum Ending {
    /// It is on a lane, and runs there.
    Ran(Ticket),
    /// It is on a lane, only to keep order.
    Ordered(Ticket),
    /// It ran on the host, and is over.
    Finished,
    /// It needed no lane, and is complete at the tickets.
    Passed(Tickets),
    Failed(Failure, Option<Ticket>),
    /// It did not get its memory.
    Starved(Failure),
}

/// What a job has to be held for. The large ones are boxed to keep the common case small.
pub(super) enum Obstacle {
    /// Another task is allocating or filling a copy of this data.
    Settling(Arc<ArrayView>),
    /// A copy that has to run on other threads.
    Staged(Box<Fill>),
    Pinning(Pinning),
    /// Memory on a device.
    Room(usize),
    /// The end of all that a failed engine was running.
    Quiet(Arc<Engine>),
    /// Nothing any more.
    None,
    Code(Kernel),
    /// Room on a lane of a device.
    Lane(Arc<Engine>, usize),
    Fence(Arc<Latch>),
    /// A worker thread, for a stream task's closure.
    Worker(Box<Lent>),
    /// A worker thread, to run on the host with these words or addresses.
    Scheduler(Box<Addresses>),
    /// An executable, which a worker thread makes.
    Build(Box<Build>),
    /// The end of earlier work.
    Ticket(Ticket),
    /// A pinned block of this size.
    Pinned(usize),
    /// A thread that may take its time.
    Dispatcher,
    /// Its holder, who is to be handed these addresses after these tickets.
    Holder(Box<(Addresses, Tickets)>),
}

impl From<Obstacle> for Step {
    fn from(obstacle: Obstacle) -> Self {
        Self::Blocked(obstacle)
    }
}

impl Step {
    #[cold]
    pub fn failed(label: Label, error: Error) -> Self {
        Self::Done(Ending::Failed(Failure::new(label, error), None))
    }
}

impl Obstacle {
    /// Has `node` run again when the obstacle is gone.
    pub fn await_with(self, node: Arc<HeldTask>, turn: &mut ReadyList) {
        match self {
            Self::Settling(view) => match &mut *view.state.lock() {
                state if state.steps > 0 => state.waiting.push(node),
                _ => turn.push(node),
            },
            Self::Staged(fill) => Staged::start(*fill, |error, turn| node.resume(error, turn)),
            Self::Pinning(pinning) => pinning.start(node),
            Self::Room(device) => room::join_line(device, node),
            Self::Quiet(engine) => engine.aftermath.hold(node, turn),
            Self::None => turn.push(node),
            Self::Code(kernel) => super::library::load(kernel, node, turn),
            Self::Lane(engine, lane) => engine.dispatcher.park(lane, node),
            Self::Fence(latch) => latch.hold(node, turn),
            Self::Worker(lent) => lent.start(node),
            Self::Scheduler(slots) => on_host::start(*slots, node),
            Self::Build(build) => build.start(node),
            Self::Ticket(ticket) => {
                if let Some(scheduler) = node.origin().scheduler().cloned() {
                    scheduler
                        .timelines
                        .after(Tickets::from_iter([ticket]), Haste::Prompt, |_| node.dispatch());
                }
            }
            Self::Pinned(bytes) => verdict::provide(bytes, node),
            Self::Dispatcher => node.dispatch(),
            Self::Holder(grant) => node.grant(grant.0, grant.1, turn),
        }
    }
}

/// One attempt at issuing a device task.
pub(super) struct Attempt<'a> {
    pub origin: Origin<'a>,
    pub scheduler: &'a Arc<Scheduler>,
    pub engine: &'a Arc<Engine>,
    pub needs: Needs,
}

/// Takes the job as far as it can go without blocking.
#[inline]
pub(super) fn step(origin: Origin<'_>, job: &mut Job, turn: &mut ReadyList) -> Step {
    let _range = trace::Range::new(origin.label);
    let Some(scheduler) = origin.scheduler().filter(|_| !matches!(job.work, Work::Host | Work::Hold)) else {
        return grant(origin, job, turn).map_or_else(|step| step, Step::Done);
    };
    loop {
        let origin = Origin {
            target: Target { on_host: origin.target.on_host || job.fallen, ..origin.target },
            ..origin
        };
        let mut attempt = Attempt {
            origin,
            scheduler,
            engine: &scheduler.engines[origin.target.engine],
            needs: Needs::default(),
        };
        let step = attempt.run(job, turn).map_or_else(|step| step, Step::Done);
        match &step {
            Step::Done(Ending::Failed(Failure { cause, first: true, .. }, _))
                if !origin.target.on_host && job.fall_back(scheduler, cause) => {}
            _ => return step,
        }
    }
}

fn grant(origin: Origin<'_>, job: &mut Job, turn: &mut ReadyList) -> Result<Ending, Step> {
    let mut needs = Needs::default();
    let addresses = if let Work::Hold = job.work {
        // Only to find failed inputs: the parts wait for what they need.
        job.uses.0.iter().try_for_each(|used| gather::check(origin, used, &used.view.state.lock(), false))?;
        Addresses::new()
    } else {
        needs.addresses(origin, &mut job.uses, Site::Host, turn)?
    };
    Err(Obstacle::Holder(Box::new((addresses, needs.waits))).into())
}

impl<'a> Attempt<'a> {
    #[inline]
    fn run(&mut self, job: &mut Job, turn: &mut ReadyList) -> Result<Ending, Step> {
        if self.origin.target.on_host && !matches!(job.work, Work::Prefetch | Work::Prepare(_)) {
            return on_host::issue(self, job, turn);
        }
        let (origin, uses) = (self.origin, &mut job.uses);
        match &mut job.work {
            Work::Kernel { kernel, words, grid, check } => {
                let reports =
                    check.map(|explain| Reports::new(self.scheduler, vec![(explain, None)])).transpose()?;
                reports.iter().for_each(|reports| words[0] = reports.address(0));
                let ending = launch::issue(self, *kernel, words, grid, uses, turn)?;
                Verdict::follow(reports.map(Verdict::Reports), &mut job.work, ending)
            }
            Work::Verdict(verdict, ticket) => verdict.read(self, *ticket),
            Work::Stream { body, inline, .. } => stream::issue(self, body, *inline, uses, turn),
            Work::Prefetch => {
                self.needs.gather(origin, uses, Some(origin.target.site()), &mut [], turn)?;
                Ok(Ending::Passed(std::mem::take(&mut self.needs.waits)))
            }
            Work::Prepare(kernel) => self.code(*kernel).map(|_| Ending::Passed(Tickets::default())),
            Work::After(barrier) => {
                self.follow_fence(barrier)?;
                self.keep_order(uses, turn).map(Ending::Ordered)
            }
            Work::Replay(replay) => {
                let reports = replay.reports(self.scheduler)?;
                let ending = segment::issue(self, replay, reports.as_ref(), uses, turn)?;
                Verdict::follow(reports.map(Verdict::Reports), &mut job.work, ending)
            }
            Work::Follow(mark) => {
                let claim = self.begin(turn)?;
                // SAFETY: the job owns the event, and the stream lives as long as the engine.
                let waited = unsafe { self.engine.driver.wait(claim.stream(), mark.event) };
                waited.map(move |()| Ending::Ordered(claim.commit(None))).map_err(|error| self.failed(error))
            }
            Work::Surrender => surrender::issue(self, uses, turn),
            Work::Reset => self.keep_order(uses, turn).map(Ending::Ran),
            Work::Nothing | Work::Host | Work::Hold => self.keep_order(uses, turn).map(Ending::Ordered),
        }
    }

    pub fn follow_fence(&mut self, barrier: &Barrier) -> Result<(), Step> {
        let (tickets, failure) = barrier.outcome().map_err(Obstacle::Fence)?;
        self.needs.waits = tickets;
        let inherited =
            |cause| Step::Done(Ending::Failed(Failure::inherited(self.origin.label, "a fence", cause), None));
        failure.map(inherited).map_or(Ok(()), Err)
    }

    /// Holds the task on the host until all that it comes after is complete.
    pub fn await_needs(&self) -> Result<(), Step> {
        for ticket in self.needs.waits.iter() {
            if !self
                .scheduler
                .timelines
                .check(ticket)
                .map_err(|fault| Step::failed(self.origin.label, fault))?
            {
                return Err(Obstacle::Ticket(ticket).into());
            }
        }
        Ok(())
    }

    fn keep_order(&mut self, uses: &mut Uses, turn: &mut ReadyList) -> Result<Ticket, Step> {
        self.needs.gather(self.origin, uses, None, &mut [], turn)?;
        Ok(self.begin(turn)?.commit(None))
    }

    /// A lane that waits for all that the task needs.
    pub fn begin(&self, turn: &ReadyList) -> Result<LaneGuard<'a>, Step> {
        let mut claim = self.claim(turn)?;
        match claim.begin(&self.scheduler.timelines, &self.needs.waits) {
            Ok(()) => Ok(claim),
            Err(error) => {
                drop(claim);
                Err(self.failed(error))
            }
        }
    }

    #[inline]
    pub fn code(&self, kernel: Kernel) -> Result<&'a super::library::Loaded, Step> {
        match self.engine.library.get(kernel) {
            Some(Ok(loaded)) => Ok(loaded),
            Some(Err(error)) => Err(self.failed(error.clone())),
            None => Err(Obstacle::Code(kernel).into()),
        }
    }

    #[inline]
    pub fn claim(&self, turn: &ReadyList) -> Result<LaneGuard<'a>, Step> {
        let Needs { waits, home, .. } = &self.needs;
        self.scheduler
            .timelines
            .health(self.origin.target.engine, waits)
            .map_err(|fault| Step::failed(self.origin.label, fault))?;
        let request = LaneRequest {
            class: Class::Compute(self.origin.priority),
            waits,
            home: *home,
            label: Some(self.origin.label),
            on_dispatcher: turn.on_dispatcher,
        };
        let claimed = self.engine.timeline.claim(&request);
        claimed.map_err(|Full(lane)| Obstacle::Lane(Arc::clone(self.engine), lane).into())
    }

    /// The caller holds no lane.
    #[cold]
    pub fn failed(&self, error: Error) -> Step {
        Step::failed(self.origin.label, self.engine.timeline.escalate(error))
    }
}

/// Ends the job's turns on its data.
#[inline]
pub(super) fn conclude(origin: Origin<'_>, mut job: Job, ending: Ending, turn: &mut ReadyList) -> Outcome {
    if let Some(trace) = job.trace.take() {
        trace.end(match ending {
            Ending::Ran(ticket) | Ending::Ordered(ticket) | Ending::Failed(_, Some(ticket)) => Some(ticket),
            _ => None,
        });
    }
    let effect = match &ending {
        _ if matches!(job.work, Work::Surrender) => Effect::Withdrawn,
        Ending::Ran(ticket) => Effect::Ran(Site::Device(origin.target.device), Some(*ticket)),
        Ending::Finished => Effect::Ran(Site::Host, None),
        Ending::Ordered(ticket) => Effect::Ordered(*ticket),
        Ending::Starved(failure) => Effect::Starved(&failure.cause),
        Ending::Failed(failure, ticket) if origin.flow.is_some() => {
            Effect::Failed(&failure.cause, ticket.map(|ticket| (origin.target.site(), ticket)))
        }
        // A guard that was never granted leaves its data alone.
        Ending::Failed(..) | Ending::Passed(_) => Effect::Withdrawn,
    };
    for used in &mut job.uses.0 {
        used.release(effect, turn);
    }
    let (outcome, issued) = match ending {
        Ending::Ran(ticket) | Ending::Ordered(ticket) => (Ok(Tickets::from_iter([ticket])), Some(ticket)),
        Ending::Finished => (Ok(Tickets::default()), None),
        Ending::Passed(tickets) => (Ok(tickets), None),
        Ending::Starved(failure) => (Err(report(origin, failure)), None),
        Ending::Failed(failure, ticket) => (Err(report(origin, failure)), ticket),
    };
    match (job.work, origin.scheduler()) {
        // The closure may own what its launches use.
        (Work::Stream { body, .. }, Some(scheduler)) => {
            scheduler.retire(Tickets::from_iter(issued), body, false)
        }
        (Work::Follow(event), Some(scheduler)) => scheduler.retire(Tickets::default(), event, false),
        (Work::Verdict(verdict, _), Some(scheduler)) => {
            let quick = matches!(verdict, Verdict::Reports(_));
            scheduler.retire(Tickets::from_iter(issued), verdict, quick);
        }
        _ => {}
    }
    outcome
}

/// Counts a failure, and returns what the task's future gets.
#[cold]
pub(super) fn report(origin: Origin<'_>, failure: Failure) -> Error {
    if let Some(scheduler) = origin.scheduler() {
        scheduler.engines[origin.target.engine].counters.failed.fetch_add(1, Ordering::Relaxed);
        if failure.first {
            scheduler.note_failure(origin.target.device, &failure.error);
        }
    }
    failure.error
}
