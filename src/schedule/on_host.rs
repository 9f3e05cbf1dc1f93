//! Tasks whose place is the host. Kernels and stream tasks run on a worker thread, and keep their turns until
//! they end.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::issue::{Attempt, Ending, Obstacle, Step};
use super::job::Addresses;
use super::wave::ReadyList;
use super::{HeldTask, Job, Origin, Scheduler, StreamRun, Use, Work};
use crate::backend::Stream;
use crate::backend::host::run_twin;
use crate::error::{Error, Result};
use crate::order::Site;

/// Brings the data to the host, and waits for earlier work on it.
pub(super) fn issue(attempt: &mut Attempt<'_>, job: &mut Job, turn: &mut ReadyList) -> Result<Ending, Step> {
    let slots = match &job.work {
        Work::Kernel { words, .. } => Some(Addresses::from_slice(words)),
        Work::Stream { .. } => Some(Addresses::from_elem(0, job.uses.0.len())),
        Work::After(barrier) => attempt.follow_fence(barrier).map(|()| None)?,
        _ => None,
    };
    let (site, mut slots) = (slots.as_ref().map(|_| Site::Host), slots.unwrap_or_default());
    attempt.needs.gather(attempt.origin, &mut job.uses, site, &mut slots, turn)?;
    attempt.await_needs()?;
    match (site, &job.work) {
        (Some(_), _) => Err(Obstacle::Scheduler(Box::new(slots)).into()),
        // It resets only a flow's token here.
        (None, Work::Reset) => Ok(Ending::Finished),
        (None, _) => Ok(Ending::Passed(Default::default())),
    }
}

/// Runs the node's work on its argument words or addresses.
pub(super) fn start(mut slots: Addresses, node: Arc<HeldTask>) {
    let Some(scheduler) = node.origin().scheduler().cloned() else { return };
    Arc::clone(&scheduler).runners.run(move || {
        let (origin, mut turn) = (node.origin(), ReadyList::default());
        node.work_on(&mut turn, |job, _| {
            let _watched = scheduler.running.watch(origin.label, false, Default::default());
            job.uses.0.iter_mut().for_each(Use::expose);
            job.trace.iter_mut().for_each(|trace| trace.began = Some(std::time::Instant::now()));
            scheduler.engines[0].counters.on_host.fetch_add(1, Ordering::Relaxed);
            match run(&scheduler, origin, &job.work, &mut slots) {
                Ok(()) => Step::Done(Ending::Finished),
                Err(error) => Step::failed(origin.label, error),
            }
        });
        turn.finish();
    });
}

fn run(scheduler: &Scheduler, origin: Origin<'_>, work: &Work, slots: &mut [u64]) -> Result<()> {
    match work {
        Work::Kernel { kernel, check, .. } => {
            let (twin, mut report) =
                (kernel.0.twin.ok_or_else(|| kernel.no_code(&scheduler.host))?, [0u64; 4]);
            if check.is_some() {
                slots[0] = report.as_mut_ptr() as u64;
            }
            // SAFETY: the words are the call's, with the host's copies in place and no conflicting use left.
            unsafe { run_twin(twin, slots) }?;
            check.filter(|_| report[0] != 0).map_or(Ok(()), |explain| Err(Error::invalid(explain(report))))
        }
        Work::Stream { body, judge, .. } => {
            StreamRun::new(scheduler, origin.target, Stream(0), slots).call(body)?;
            judge.as_ref().map_or(Ok(()), |judge| judge())
        }
        _ => Ok(()),
    }
}
