//! A stream task's time with a lane to itself.

use std::sync::Arc;

use super::attempt::{Attempt, Ending};
use super::closure::{StreamBody, StreamRun};
use super::peers::{Peers, work_before};
use crate::backend::{Address, Stream};
use crate::device::Backend;
use crate::error::Result;
use crate::label::Label;
use crate::memory::Buffer;
use crate::order::{Follows, Tickets};
use crate::reactor::{Class, Cost, Loan};
use crate::schedule::array::{Handle, Use};
use crate::schedule::engine::{Scheduler, Stopwatch, Target};
use crate::schedule::residency::{Addresses, Stop};
use crate::schedule::wait::Failure;

/// A lane that waits for a task's predecessors, and the addresses of its data. Any thread can close it, and
/// dropping it gives the lane back.
pub(crate) struct OpenStream {
    loan: Loan,
    watch: Option<Box<Stopwatch>>,
    addresses: Addresses,
    scratch: Vec<Buffer>,
    /// For a collective, the work that it comes after.
    pub after: Option<Box<Tickets>>,
    label: Label,
    target: Target,
    scheduler: Arc<Scheduler>,
}

impl OpenStream {
    pub fn open<C: Handle>(
        attempt: &mut Attempt<'_, '_>,
        uses: &mut [Use<C>],
        peers: Option<&dyn Peers>,
    ) -> Result<Self, Stop> {
        let (origin, mut addresses) = (attempt.origin, Addresses::from_elem(0, uses.len()));
        attempt.data.needs.follows = peers.map_or(Follows::Nothing, |it| Follows::Source(it.source()));
        attempt.gather(uses, &mut addresses)?;
        let cost =
            peers.map_or_else(|| attempt.cost_of(origin.label.name.as_ptr().addr()), |_| Cost::COLLECTIVE);
        let lane = attempt.begin(Class::Lent(origin.priority), cost)?;
        let after = peers.map(|_| Box::new(work_before(attempt, &lane)));
        let (watch, loan) = (attempt.time(&lane), lane.lend(&attempt.engine.timeline));
        let (label, target, scheduler) = (origin.label, origin.target, Arc::clone(attempt.scheduler));
        Ok(Self { loan, watch, addresses, scratch: Vec::new(), after, label, target, scheduler })
    }

    pub fn stream(&self) -> Stream {
        self.loan.stream()
    }

    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// Lets a closure put work on the stream. On the CPU it does the work itself, so this blocks until the
    /// predecessors have ended.
    pub fn call(&mut self, body: &StreamBody) -> Result<()> {
        let (engine, stream) = (&self.scheduler.engines[self.target.engine], self.loan.stream());
        if engine.description.backend == Backend::Host {
            // SAFETY: the stream lives as long as the engine.
            unsafe { engine.driver.synchronize(stream) }.map_err(|fault| engine.timeline.fail(fault))?;
        }
        let mut run = StreamRun::new(&self.scheduler, self.target, stream, &self.addresses);
        let result = run.call(body);
        self.scratch.append(&mut run.take_scratch(true));
        result
    }

    /// The ending has a ticket also after a failure, as some of the work may have been issued.
    pub fn close(mut self, result: Result<()>) -> Ending {
        let task = (&*self.scheduler, self.label.name);
        let ticket = Stopwatch::stop(self.watch.take(), task, || self.loan.commit(Some(self.label)));
        result.map_or_else(
            |error| Ending::Failed(Failure::new(self.label, error), Some(ticket)),
            |()| Ending::Ran(ticket),
        )
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let ticket = self.loan.commit(None);
        self.scheduler.engines[self.target.engine].dispatcher.lane_returned();
        if !self.scratch.is_empty() {
            let quick = !self.scratch.iter().any(Buffer::is_slow_to_drop);
            self.scheduler.retire(Tickets::from_iter([ticket]), std::mem::take(&mut self.scratch), quick);
        }
    }
}
