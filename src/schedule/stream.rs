//! Issuing a stream task: the user's closure, with a lane to itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::engine::Engine;
use super::issue::{Attempt, Ending, Obstacle, Step};
use super::job::{Addresses, Failure};
use super::verdict::Verdict;
use super::wave::ReadyList;
use super::{HeldTask, Origin, Scheduler, Target, Uses, Work};
use crate::backend::{Address, Stream};
use crate::device::{Backend, Device};
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::order::Tickets;
use crate::reactor::Loan;

pub(crate) type StreamBody = Arc<dyn Fn(&StreamRun<'_>) -> Result<()> + Send + Sync>;

/// What a stream task's closure works with.
pub(crate) struct StreamRun<'a> {
    scheduler: &'a Scheduler,
    target: Target,
    pub stream: Stream,
    pub addresses: &'a [Address],
    scratch: Mutex<Vec<Buffer>>,
}

impl<'a> StreamRun<'a> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        target: Target,
        stream: Stream,
        addresses: &'a [Address],
    ) -> Self {
        Self { scheduler, target, stream, addresses, scratch: Mutex::default() }
    }

    pub fn device(&self) -> &Device {
        self.scheduler.device_at(self.target)
    }

    pub fn engine(&self) -> &Engine {
        &self.scheduler.engines[self.target.engine]
    }

    #[cfg(feature = "linalg")]
    pub fn driver_major(&self) -> Option<u32> {
        self.scheduler.settings.driver_major
    }

    pub fn context(&self) -> usize {
        self.scheduler.engines[self.target.engine].driver.context()
    }

    /// Calls the closure with the context current. A panic is an error.
    pub(super) fn call(&self, body: &StreamBody) -> Result<()> {
        let mut result = Ok(());
        let mut call = || {
            result = catch_unwind(AssertUnwindSafe(|| body(self)))
                .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
        };
        if self.target.on_host {
            call()
        } else {
            self.scheduler.engines[self.target.engine].driver.scoped(&mut call)
        }
        result
    }

    /// Memory that lasts until the task is complete. Can block.
    pub fn scratch(&self, bytes: usize) -> Result<Address> {
        let buffer = if self.target.on_host {
            Buffer::zeroed(bytes)
        } else {
            self.scheduler.allocate(self.target.site(), bytes)
        }?;
        let (address, mut scratch) = (buffer.address(), self.scratch.lock());
        self.holders().fetch_add(usize::from(scratch.is_empty()), Ordering::SeqCst);
        scratch.push(buffer);
        Ok(address)
    }

    fn holders(&self) -> &AtomicUsize {
        &self.scheduler.engines[self.target.device].room.closures
    }

    /// Takes the scratch memory over. With `notice`, it is about to be freed.
    pub(super) fn take_scratch(&mut self, notice: bool) -> Vec<Buffer> {
        let mut scratch = std::mem::take(self.scratch.get_mut());
        scratch.iter_mut().filter(|_| notice).for_each(Buffer::give_notice);
        self.holders().fetch_sub(usize::from(!scratch.is_empty()), Ordering::SeqCst);
        scratch
    }
}

impl Drop for StreamRun<'_> {
    fn drop(&mut self) {
        self.take_scratch(false);
    }
}

/// A stream task whose lane already waits for its predecessors.
pub(super) struct Lent {
    loan: Loan,
    addresses: Addresses,
}

pub(super) fn issue(
    attempt: &mut Attempt<'_>,
    body: &StreamBody,
    inline: bool,
    uses: &mut Uses,
    turn: &mut ReadyList,
) -> Result<Ending, Step> {
    let origin = attempt.origin;
    let addresses = attempt.needs.addresses(origin, uses, origin.target.site(), turn)?;
    let lent = Lent { loan: attempt.begin(turn)?.lend(), addresses };
    // On the CPU the closure does the work itself, so it always blocks.
    if inline && attempt.engine.driver.device().backend == Backend::Cuda {
        Ok(lent.run(origin, attempt.scheduler, body))
    } else {
        Err(Obstacle::Worker(Box::new(lent)).into())
    }
}

impl Lent {
    pub fn start(self, node: Arc<HeldTask>) {
        let Some(scheduler) = node.origin().scheduler().cloned() else { return };
        Arc::clone(&scheduler).workers.run(move || {
            let (origin, mut lent, mut turn) = (node.origin(), Some(self), ReadyList::default());
            let _watched = scheduler.running.watch(origin.label, false, Default::default());
            node.work_on(&mut turn, |job, _| match (&job.work, lent.take()) {
                (Work::Stream { body, judge, .. }, Some(lent)) => {
                    let ending = lent.run(origin, &scheduler, body);
                    let verdict =
                        judge.clone().map(|judge| Verdict::Judge { judge, _body: Arc::clone(body) });
                    Verdict::follow(verdict, &mut job.work, ending).map_or_else(|step| step, Step::Done)
                }
                _ => Step::failed(origin.label, Error::invalid("it is not a stream task")),
            });
            // It was cancelled before its closure began.
            if let Some(lent) = lent {
                lent.loan.commit(None);
                scheduler.engines[origin.target.engine].dispatcher.lane_returned();
            }
            turn.finish();
        });
    }

    fn run(self, origin: Origin<'_>, scheduler: &Scheduler, body: &StreamBody) -> Ending {
        let engine = &scheduler.engines[origin.target.engine];
        let stream = self.loan.stream();
        let mut run = StreamRun::new(scheduler, origin.target, stream, &self.addresses);
        let result = match engine.driver.device().backend {
            Backend::Host => {
                // SAFETY: the stream lives as long as the engine.
                unsafe { engine.driver.synchronize(stream) }.map_err(|fault| engine.timeline.fail(fault))
            }
            Backend::Cuda => Ok(()),
        };
        let result = result.and_then(|()| run.call(body));
        // Also after a failure: the closure may have issued some of its work.
        let ticket = self.loan.commit(Some(origin.label));
        engine.dispatcher.lane_returned();
        let scratch = run.take_scratch(true);
        if !scratch.is_empty() {
            scheduler.retire(Tickets::from_iter([ticket]), scratch, true);
        }
        result.map_or_else(
            |error| Ending::Failed(Failure::new(origin.label, error), Some(ticket)),
            |()| Ending::Ran(ticket),
        )
    }
}
