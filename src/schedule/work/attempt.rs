//! One attempt at issuing a task.

use std::borrow::Cow;
use std::sync::Arc;

use crate::backend::Address;
use crate::code::KernelRef;
use crate::error::Error;
use crate::label::Label;
use crate::order::{Site, Ticket, Tickets};
use crate::reactor::{Burst, Class, Cost, LaneGuard, LaneRequest};
use crate::schedule::array::{Handle, Use};
use crate::schedule::engine::{Engine, Loaded, Origin, Scheduler, Stopwatch};
use crate::schedule::residency::{Gathering, Obstacle, Stop};
use crate::schedule::wait::{Barrier, Failure, ReadyList};

/// How a task's time on the host ends.
pub(crate) enum Ending {
    /// It is on a lane, and runs there.
    Ran(Ticket),
    /// It is on a lane, only to keep order.
    Ordered(Ticket),
    /// It ran on the host, and is over.
    Finished,
    /// It needed no lane, and is complete at the tickets.
    Passed(Box<Tickets>),
    Failed(Failure, Option<Ticket>),
    /// It did not get its memory.
    Starved(Failure),
    /// It was given up before it began.
    Stopped(Failure),
}

pub(crate) struct Attempt<'a, 'b> {
    pub origin: &'a Origin<'a>,
    pub scheduler: &'a Arc<Scheduler>,
    pub engine: &'a Arc<Engine>,
    pub data: &'b mut Gathering,
    pub ready: &'b mut ReadyList,
}

impl<'a> Attempt<'a, '_> {
    /// As [`Gathering::gather`], at the task's site.
    #[inline(always)]
    pub fn gather<C: Handle>(&mut self, uses: &mut [Use<C>], slots: &mut [Address]) -> Result<(), Stop> {
        self.gather_at(Some(self.origin.target.site()), uses, slots)
    }

    #[inline(always)]
    pub fn gather_at<C: Handle>(
        &mut self,
        site: Option<Site>,
        uses: &mut [Use<C>],
        slots: &mut [Address],
    ) -> Result<(), Stop> {
        self.data.gather(self.origin, uses, site, slots, self.ready)
    }

    #[inline(always)]
    pub fn code(&self, kernel: &KernelRef) -> Result<Cow<'a, Arc<Loaded>>, Stop> {
        match self.engine.library.get(kernel) {
            Some(loaded) => loaded.map_err(|error| self.failed(error)),
            None => Err(Obstacle::Code(kernel.clone()).into()),
        }
    }

    pub fn follow_fence(&mut self, barrier: &Barrier) -> Result<(), Stop> {
        let (tickets, failure) = barrier.outcome().map_err(Obstacle::Fence)?;
        self.data.needs.waits = tickets;
        failure.map_or(Ok(()), |cause| {
            Err(Stop::Failed(Failure::inherited(self.origin.label, "a fence", cause)))
        })
    }

    /// Holds the task on the host until all that it comes after is complete.
    pub fn await_needs(&self) -> Result<(), Stop> {
        for ticket in self.data.needs.waits.iter() {
            if !self
                .scheduler
                .timelines
                .check(ticket)
                .map_err(|fault| Stop::failed(self.origin.label, fault))?
            {
                return Err(Obstacle::Ticket(ticket).into());
            }
        }
        Ok(())
    }

    /// A ticket that comes after all that conflicts with the uses.
    pub fn keep_order<C: Handle>(&mut self, uses: &mut [Use<C>]) -> Result<Ticket, Stop> {
        self.gather_at(None, uses, &mut [])?;
        let lane = self.claim(Class::Compute(self.origin.priority), Cost::NOTHING, false, None)?;
        lane.keep_order(&self.scheduler.timelines, &self.data.needs.waits).map_err(|error| self.failed(error))
    }

    /// The cost of `what` from the task's call site, whose grids are not known.
    pub fn cost_of(&self, what: usize) -> Cost {
        self.engine.timeline.cost_of(what, self.origin.label.site.id())
    }

    /// A lane that waits for all that the task needs.
    pub fn begin(&self, class: Class, cost: Cost) -> Result<LaneGuard<'a>, Stop> {
        let mut lane = self.claim(class, cost, false, None)?;
        let begun = lane.begin(&self.scheduler.timelines, &self.data.needs.waits);
        begun.map(|()| lane).map_err(|error| self.failed(error))
    }

    /// Starts timing the work on a lane that has begun, if the task is timed.
    #[inline]
    pub fn time(&self, lane: &LaneGuard<'_>) -> Option<Box<Stopwatch>> {
        // SAFETY: the lane is one of the task's engine.
        unsafe { Stopwatch::start(self.origin, lane.stream()) }
    }

    /// Commits the lane, as the task if it has a `label`.
    pub fn commit(&self, lane: LaneGuard<'_>, watch: Option<Box<Stopwatch>>, label: Option<Label>) -> Ticket {
        Stopwatch::stop(watch, (self.scheduler, self.origin.label.name), || lane.commit(label))
    }

    /// `tiny` work is over within microseconds. A launch in a `burst` stays with its batch.
    #[inline(always)]
    pub fn claim(
        &self,
        class: Class,
        cost: Cost,
        tiny: bool,
        burst: Option<&Burst<'a>>,
    ) -> Result<LaneGuard<'a>, Stop> {
        let (timelines, needs, label) = (&self.scheduler.timelines, &self.data.needs, self.origin.label);
        let mut request = LaneRequest {
            timelines,
            class,
            needs,
            label: Some(label),
            cost,
            tiny: false,
            urgent: self.origin.terms.is_urgent(),
            first_in_line: self.ready.first_in_line,
        };
        if let Some(lane) = burst.and_then(|burst| burst.claim(&request)) {
            return Ok(lane);
        }
        self.engine
            .timeline
            .health()
            .and_then(|()| timelines.ready(&needs.waits))
            .map_err(|fault| Stop::failed(label, fault))?;
        request.tiny = tiny && timelines.are_complete(&needs.waits);
        self.engine
            .timeline
            .claim(&request)
            .map_err(|full| Obstacle::Lane(Arc::clone(self.engine), full).into())
    }

    /// The caller holds no lane.
    #[cold]
    pub fn failed(&self, error: Error) -> Stop {
        Stop::failed(self.origin.label, self.engine.timeline.escalate(error))
    }
}
