//! Taking a job that has all its turns as far as it can go without blocking.

use std::sync::Arc;

use super::job::{Job, Work};
use crate::device::Backend;
use crate::order::{Mode, Site, Ticket, Tickets};
use crate::reactor::{Class, Cost};
use crate::schedule::array::{Handle, Use};
use crate::schedule::engine::{Origin, Scheduler, Target};
use crate::schedule::residency::{Addresses, Gathering, Lack, Obstacle, Stop, check_readable};
use crate::schedule::wait::{Blame, Failure, ReadyList};
use crate::schedule::work::{
    Attempt, Awaited, Ending, Op, OpenStream, Reports, Verdict, launch, surrender, write_back,
};
use crate::trace;

/// The large ones are boxed, to keep the common case small.
pub(super) enum Step {
    Done(Ending),
    Blocked(Obstacle),
    /// It has been issued, and needs its turns no longer, but has yet to be confirmed.
    Unconfirmed(Box<(Ticket, Awaited)>),
    /// It has to wait for a turn.
    Turn,
    /// A runner is to run it on the host, with these words or addresses.
    Runner(Box<Addresses>),
    /// A worker is to call its closure, or its holder is to be handed the stream.
    Stream(Box<OpenStream>),
    /// Its holder is to be handed these addresses after these tickets.
    Access(Box<(Option<Addresses>, Tickets)>),
}

impl From<Stop> for Step {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Blocked(obstacle) => Self::Blocked(obstacle),
            Stop::Failed(failure) => Self::Done(Ending::Failed(failure, None)),
            Stop::Broken(broken) => Self::Done(Ending::Failed(broken.0, Some(broken.1))),
        }
    }
}

/// Returns the ticket of a launch, which most jobs are, or else the next step.
#[inline(always)]
pub(super) fn step<C: Handle>(
    origin: &Origin<'_>,
    job: &mut Job<C>,
    data: &mut Gathering,
    ready: &mut ReadyList,
) -> Result<Ticket, Step> {
    let _range = trace::Range::new(origin.label);
    let Some(scheduler) = origin.scheduler.filter(|_| !job.work.is_access()) else {
        return Err(grant(origin, job, data, ready).unwrap_or_else(Step::from));
    };
    if origin.target.on_host || job.fallen {
        return Err(on_host(origin, scheduler, job, ready).unwrap_or_else(Step::from));
    }
    let engine = &scheduler.engines[origin.target.engine];
    let step = match &mut job.work {
        Work::Op(Op::Kernel(op)) if op.check.is_none() => {
            match launch(&mut Attempt { origin, scheduler, engine, data, ready }, op, &mut job.uses) {
                Ok(ticket) if data.needs.confirmation.is_none() => return Ok(ticket),
                Ok(ticket) => Ok(await_verdict(following(data, None), job, Ending::Ran(ticket))),
                Err(stop) => Err(stop),
            }
        }
        _ => on_device(&mut Attempt { origin, scheduler, engine, data, ready }, job),
    };
    Err(or_on_host(step.unwrap_or_else(Step::from), origin, scheduler, job, ready))
}

/// Turns to the host if the device has failed the job, and that is allowed.
#[inline(never)]
fn or_on_host<C: Handle>(
    step: Step,
    origin: &Origin<'_>,
    scheduler: &Arc<Scheduler>,
    job: &mut Job<C>,
    ready: &mut ReadyList,
) -> Step {
    match step {
        Step::Done(Ending::Failed(Failure { cause, blame: Blame::Own, .. }, _))
            if job.fall_back(scheduler, cause.clone()).is_ok() =>
        {
            on_host(origin, scheduler, job, ready).unwrap_or_else(Step::from)
        }
        step => step,
    }
}

#[inline(never)]
fn grant<C: Handle>(
    origin: &Origin<'_>,
    job: &mut Job<C>,
    data: &mut Gathering,
    ready: &mut ReadyList,
) -> Result<Step, Stop> {
    if let Work::Drive(_) = job.work {
        // Only to find failed inputs: the parts wait for what they need.
        for used in &job.uses {
            let readable = check_readable(used, &mut used.view().state.lock(), None, &mut data.needs);
            match readable {
                Err(Lack::Success(cause)) => {
                    return Err(Stop::Failed(Failure::inherited(
                        origin.label,
                        &used.view().describe(),
                        cause,
                    )));
                }
                Err(Lack::Confirmation(confirmation)) => {
                    return Err(Obstacle::Confirmation(confirmation).into());
                }
                _ => {}
            }
        }
        return Ok(Step::Access(Box::default()));
    }
    let mut addresses = Addresses::from_elem(0, job.uses.len());
    data.gather(origin, &mut job.uses, Some(Site::Host), &mut addresses, ready)?;
    Ok(Step::Access(Box::new((Some(addresses), std::mem::take(&mut data.needs.waits)))))
}

#[inline(never)]
fn on_device<C: Handle>(attempt: &mut Attempt<'_, '_>, job: &mut Job<C>) -> Result<Step, Stop> {
    let uses = &mut job.uses[..];
    let ending = match &mut job.work {
        Work::Op(Op::Kernel(op)) => {
            let reports =
                Reports::new(attempt.scheduler, Vec::from_iter(op.check.map(|explain| (explain, None))))?;
            op.words[0] = reports.address(0);
            let ending = Ending::Ran(launch(attempt, op, uses)?);
            return Ok(await_verdict(following(attempt.data, Some(reports)), job, ending));
        }
        Work::Replay(replay) => {
            let reports = replay.reports(attempt.scheduler)?;
            let (ending, own) = replay.issue(attempt, reports.as_ref(), uses)?;
            let verdict = following(attempt.data, reports);
            return Ok(await_verdict(Verdict { awaited: own.or(verdict.awaited), ..verdict }, job, ending));
        }
        Work::Op(Op::Stream(op)) => {
            // On the CPU a collective's thread would wait for earlier work, and confirm nothing meanwhile.
            if op.peers.is_some() && attempt.engine.description.backend != Backend::Cuda {
                attempt.gather(uses, &mut [])?;
                attempt.await_needs()?;
            }
            let mut stream = OpenStream::open(attempt, uses, op.peers.as_deref())?;
            // On the CPU the closure does the work itself, so it always blocks.
            if !op.inline || attempt.engine.description.backend != Backend::Cuda {
                return Ok(Step::Stream(Box::new(stream)));
            }
            let result = stream.call(&op.body);
            stream.close(result)
        }
        Work::Open => {
            // On the CPU its holder does the work itself.
            if attempt.engine.description.backend != Backend::Cuda {
                attempt.gather(uses, &mut [])?;
                attempt.await_needs()?;
            }
            return Ok(Step::Stream(Box::new(OpenStream::open(attempt, uses, None)?)));
        }
        Work::Verdict(verdict, ticket) => verdict.read(attempt, *ticket)?,
        Work::Prefetch => {
            attempt.gather(uses, &mut [])?;
            Ending::Passed(Box::new(std::mem::take(&mut attempt.data.needs.waits)))
        }
        #[cfg(feature = "safetensors")]
        Work::Upload(from) => Ending::Ran(crate::schedule::work::upload(attempt, *from, uses)?),
        Work::Prepare(kernel) => attempt.code(kernel).map(|_| Ending::Passed(Box::default()))?,
        Work::After(barrier) => {
            attempt.follow_fence(barrier)?;
            Ending::Ordered(attempt.keep_order(uses)?)
        }
        Work::Follow(mark) => {
            let lane = attempt.begin(Class::Compute(attempt.origin.priority), Cost::OUTSIDE)?;
            // SAFETY: the job owns the event, and the stream lives as long as the engine.
            let waited = unsafe { attempt.engine.driver.wait(lane.stream(), mark.event) };
            waited.map(move |()| Ending::Ordered(lane.commit(None))).map_err(|error| attempt.failed(error))?
        }
        Work::Surrender => surrender(attempt, uses)?,
        Work::WriteBack => write_back(attempt, uses)?,
        Work::Reset => Ending::Ran(attempt.keep_order(uses)?),
        Work::Op(_) | Work::Host(_) | Work::Drive(_) => Ending::Ordered(attempt.keep_order(uses)?),
    };
    Ok(Step::Done(ending))
}

/// Brings the data to the host, and waits for earlier work on it. The task keeps its turns until it has run.
#[inline(never)]
fn on_host<C: Handle>(
    origin: &Origin<'_>,
    scheduler: &Arc<Scheduler>,
    job: &mut Job<C>,
    ready: &mut ReadyList,
) -> Result<Step, Stop> {
    let origin = &Origin { target: Target { on_host: true, ..origin.target }, ..*origin };
    let (engine, data) = (&scheduler.engines[origin.target.engine], &mut Gathering::default());
    let attempt = &mut Attempt { origin, scheduler, engine, data, ready };
    let mut slots = match &job.work {
        Work::Prefetch | Work::Prepare(_) | Work::Surrender | Work::WriteBack => {
            return on_device(attempt, job);
        }
        Work::Op(Op::Kernel(op)) => Some(Addresses::from_slice(&op.words)),
        Work::Op(Op::Stream(_)) | Work::Open => Some(Addresses::from_elem(0, job.uses.len())),
        Work::After(barrier) => attempt.follow_fence(barrier).map(|()| None)?,
        _ => None,
    };
    attempt.gather_at(
        slots.as_ref().map(|_| Site::Host),
        &mut job.uses,
        slots.as_deref_mut().unwrap_or_default(),
    )?;
    attempt.await_needs()?;
    Ok(match (slots, &job.work) {
        (Some(slots), _) => Step::Runner(Box::new(slots)),
        // It resets only a flow's token here.
        (None, Work::Reset) => Step::Done(Ending::Finished),
        (None, _) => Step::Done(Ending::Passed(Box::default())),
    })
}

/// The verdict of work that may have been queued behind a collective.
#[inline(never)]
fn following(data: &mut Gathering, reports: Option<Reports>) -> Verdict {
    let awaited = data.needs.confirmation.take().map(|confirmation| Awaited { confirmation, is_own: false });
    Verdict { reports, awaited }
}

/// Holds work that has been issued until its verdict, if it has one, can be read.
pub(super) fn await_verdict<C: Handle>(verdict: Verdict, job: &mut Job<C>, ending: Ending) -> Step {
    let Ending::Ran(ticket) = ending else { return Step::Done(ending) };
    // Tasks that accumulate together could each need another confirmation.
    let adds = || job.uses.iter().any(|used| used.mode == Mode::Accumulate);
    let obstacle = match verdict {
        Verdict { reports: None, awaited: None } => return Step::Done(ending),
        Verdict { reports: None, awaited: Some(awaited) } if !adds() => {
            return Step::Unconfirmed(Box::new((ticket, awaited)));
        }
        Verdict { awaited: Some(ref awaited), .. } => {
            Obstacle::Confirmation(Arc::clone(&awaited.confirmation))
        }
        Verdict { awaited: None, .. } => Obstacle::Ticket(ticket),
    };
    job.work = Work::Verdict(verdict, ticket);
    Step::Blocked(obstacle)
}

/// A task that waits for memory or for code holds no blocks, or tasks could wait for each other.
pub(super) fn loosen_for(step: &Step, uses: &mut [Use]) {
    if matches!(step, Step::Blocked(Obstacle::Room(_) | Obstacle::Code(_))) {
        uses.iter_mut().for_each(Use::loosen);
    }
}
