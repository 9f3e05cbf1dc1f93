//! Issuing a stream task: the user's closure, with a lane to itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::evict::Evictor;
use super::issue::{Attempt, Ending, Obstacle, Step};
use super::job::{Addresses, Failure};
use super::node::Turn;
use super::verdict::Verdict;
use super::{Core, Node, Origin, Uses, Work};
use crate::backend::{Address, Stream};
use crate::device::{Backend, Device};
use crate::error::{Error, Result};
use crate::memory::{Buffer, Fit};
use crate::order::{Site, Tickets};
use crate::reactor::Loan;

pub(crate) type StreamBody = Arc<dyn Fn(&StreamRun<'_>) -> Result<()> + Send + Sync>;

/// What a stream task's closure works with.
pub(crate) struct StreamRun<'a> {
    pub(super) core: &'a Core,
    pub(super) device: usize,
    pub stream: Stream,
    pub addresses: &'a [Address],
    pub(super) scratch: Mutex<Vec<Buffer>>,
}

impl StreamRun<'_> {
    pub fn device(&self) -> &Device {
        self.core.engines[self.device].driver.device()
    }

    pub fn context(&self) -> usize {
        self.core.engines[self.device].driver.context()
    }

    /// Calls the closure with the context current. A panic is an error.
    pub(super) fn call(&self, body: &StreamBody) -> Result<()> {
        let mut result = Ok(());
        self.core.engines[self.device].driver.scoped(&mut || {
            result = catch_unwind(AssertUnwindSafe(|| body(self)))
                .unwrap_or_else(|panic| Err(Error::from_panic(panic)));
        });
        result
    }

    /// Device memory that lasts until the task is complete. Can block.
    pub fn scratch(&self, bytes: usize) -> Result<Address> {
        let buffer = Evictor::hasty(self.core, self.device).allocate(bytes, Fit::Loose, &Uses::default())?;
        let address = buffer.address();
        self.scratch.lock().push(buffer);
        Ok(address)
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
    turn: &mut Turn,
) -> Result<Ending, Step> {
    let origin = attempt.origin;
    let addresses = attempt.needs.addresses(origin, uses, Site::Device(origin.device), turn)?;
    let lent = Lent { loan: attempt.begin(turn)?.lend(), addresses };
    // On the CPU the closure does the work itself, so it always blocks.
    if inline && attempt.engine.driver.device().backend == Backend::Cuda {
        Ok(lent.run(origin, attempt.core, body))
    } else {
        Err(Obstacle::Worker(Box::new(lent)).into())
    }
}

impl Lent {
    pub fn start(self, node: Arc<Node>) {
        let Some(core) = node.origin().core().cloned() else { return };
        Arc::clone(&core).workers.run(move || {
            let (origin, mut lent, mut turn) = (node.origin(), Some(self), Turn::default());
            node.work_on(&mut turn, |job, _| match (&job.work, lent.take()) {
                (Work::Stream { body, judge, .. }, Some(lent)) => {
                    let ending = lent.run(origin, &core, body);
                    let verdict =
                        judge.clone().map(|judge| Verdict::Judge { judge, _body: Arc::clone(body) });
                    Verdict::follow(verdict, &mut job.work, ending).map_or_else(|step| step, Step::Done)
                }
                _ => Step::failed(origin.label, Error::invalid("it is not a stream task")),
            });
            // It was cancelled before its closure began.
            if let Some(lent) = lent {
                lent.loan.commit(None);
                core.engines[origin.device].dispatcher.lane_returned();
            }
            turn.finish();
        });
    }

    fn run(self, origin: Origin<'_>, core: &Core, body: &StreamBody) -> Ending {
        let engine = &core.engines[origin.device];
        let stream = self.loan.stream();
        let run = StreamRun {
            core,
            device: origin.device,
            stream,
            addresses: &self.addresses,
            scratch: Mutex::default(),
        };
        let result = match engine.driver.device().backend {
            Backend::Host => {
                // SAFETY: the stream lives as long as the engine.
                unsafe { engine.driver.synchronize(stream) }.map_err(|fault| engine.timeline.fail(fault))
            }
            Backend::Cuda => Ok(()),
        };
        engine.room.closures.fetch_add(1, Ordering::SeqCst);
        let result = result.and_then(|()| run.call(body));
        // Also after a failure: the closure may have issued some of its work.
        let ticket = self.loan.commit(Some(origin.label));
        engine.dispatcher.lane_returned();
        let mut scratch = run.scratch.into_inner();
        if !scratch.is_empty() {
            scratch.iter_mut().for_each(Buffer::give_notice);
            core.retire(Tickets::from_iter([ticket]), scratch, true);
        }
        engine.room.closures.fetch_sub(1, Ordering::SeqCst);
        result.map_or_else(
            |error| Ending::Failed(Failure::new(origin.label, error), Some(ticket)),
            |()| Ending::Ran(ticket),
        )
    }
}
