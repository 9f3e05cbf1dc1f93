//! A task's way through the stages, on the thread that submits it.

use std::sync::Arc;

use super::check::{check, check_recorded};
use super::credit::Credit;
use super::flow::FlowState;
use super::held::{Closure, HeldTask};
use super::issue::{self, Step};
use super::job::{Job, Work};
use super::order::order;
use super::release::{outcome, release, release_issued};
use super::request::{AccessRequest, dropped};
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Ticket;
use crate::schedule::array::{ArrayView, Recorded, Uses};
use crate::schedule::engine::{Origin, Scheduler, Terms};
use crate::schedule::replay::Recorder;
use crate::schedule::residency::{Gathering, Obstacle};
use crate::schedule::wait::{Outcome, ReadyList};
use crate::schedule::work::Ending;

/// What became of a job before `submit` returned.
pub(crate) enum Accepted {
    Issued(Ticket),
    Done(Box<Outcome>),
    Held(Arc<HeldTask>),
}

/// Accepts the job, or refuses it with nothing changed. A guard belongs to no flow.
pub(crate) fn submit<'a>(
    flow: Option<&'a Arc<FlowState>>,
    credit: Option<&Credit>,
    origin: &Origin<'_>,
    job: &mut Job<&'a Arc<ArrayView>>,
) -> Result<Accepted> {
    let credit = credit.filter(|credit| credit.left() > 0);
    let (mut data, mut ready) = (Gathering::default(), ReadyList::default());
    let refused = |error: Error| error.in_task(origin.label, "was refused");
    check(flow.map(|flow| &**flow), credit.is_some(), origin, job).map_err(refused)?;
    let waiting = order(flow, origin, job, &mut data, &mut ready).map_err(refused)?;
    tracing::trace!(task = origin.label.name, site = %origin.label.site, "submitted");

    let issued = match waiting {
        Some(task) => Err((Some(task), Step::Turn)),
        None => issue::step(origin, job, &mut data, &mut ready).map_err(|step| (None, step)),
    };
    let accepted = match issued {
        Ok(ticket) => {
            release_issued(origin, job, ticket, &mut ready);
            flow.into_iter().for_each(|flow| flow.scope.note_ticket(ticket));
            Accepted::Issued(ticket)
        }
        Err((_, Step::Done(ending))) => done(flow, origin, job, ending, &mut ready),
        Err((task, step)) => {
            Accepted::Held(hold(task.unwrap_or_else(|| HeldTask::new(flow, origin)), job, step, &mut ready))
        }
    };
    if let Some(credit) = credit {
        credit.spend();
    }
    ready.finish();
    Ok(accepted)
}

#[inline(never)]
fn done(
    flow: Option<&Arc<FlowState>>,
    origin: &Origin<'_>,
    job: &mut Job<&Arc<ArrayView>>,
    ending: Ending,
    ready: &mut ReadyList,
) -> Accepted {
    release(origin, job, &ending, ready);
    if let (&Ending::Ran(ticket), Some(flow)) = (&ending, flow) {
        flow.scope.note_ticket(ticket);
        return Accepted::Issued(ticket);
    }
    let outcome = outcome(origin, ending);
    flow.into_iter().for_each(|flow| flow.scope.note(&outcome));
    Accepted::Done(Box::new(outcome))
}

/// Moves the job into `task`. A host task also gets its future on the executor.
#[inline(never)]
fn hold(
    task: Arc<HeldTask>,
    job: &mut Job<&Arc<ArrayView>>,
    step: Step,
    ready: &mut ReadyList,
) -> Arc<HeldTask> {
    let mut job = job.take_for_holding(task.flow.as_ref().and_then(|flow| flow.outer.as_ref()?.upgrade()));
    let closure =
        task.origin().scheduler.zip(job.work.take_closure()).and_then(|(scheduler, closure)| {
            Some(Closure(Some(closure), scheduler.settings.executor().ok()?))
        });
    let executor = closure.as_ref().map(|closure| closure.1.clone());
    let paced = matches!(step, Step::Blocked(Obstacle::Lane(..)));
    let for_device = !job.work.is_access() && !task.target.on_host && (paced || matches!(step, Step::Turn));
    task.enter(closure, for_device.then_some(paced));
    if task.flow.is_some() {
        task.own_turns(&mut job);
    }
    task.proceed(job, step, ready);
    if let Some(executor) = executor {
        executor.spawn(AccessRequest::new(Arc::clone(&task)).run_closure());
    }
    task
}

/// Asks for a guard.
pub(crate) fn request(label: Label, uses: &Uses) -> Result<AccessRequest> {
    if Recorded::scope() != 0 {
        let why = "nothing runs while it is being recorded; use a condition or `Flow::host_repeatable`";
        return Err(Error::new(ErrorKind::Unsupported, why).in_task(label, "was refused"));
    }
    uses.0.iter().filter_map(|used| used.view.owner()).try_for_each(|scheduler| scheduler.check_process())?;
    let origin = Origin {
        scheduler: None,
        label,
        target: Default::default(),
        priority: Default::default(),
        terms: Terms::none(),
        batches: None,
    };
    submit(None, None, &origin, &mut Job::new(uses.borrowed(), Work::Host(None)))?.into_request()
}

impl Accepted {
    /// The wait for the access that the job asked for. If it has ended already, it has failed.
    pub fn into_request(self) -> Result<AccessRequest> {
        match self {
            Self::Held(task) => Ok(AccessRequest::new(task)),
            Self::Done(outcome) => Err(outcome.err().unwrap_or_else(dropped)),
            Self::Issued(_) => Err(dropped()),
        }
    }
}

/// Takes the job through the checks, and puts its work on a tape. Other work moves data or loads code, which a replay
/// does by itself.
pub(crate) fn record(
    scheduler: &Arc<Scheduler>,
    recorder: &Recorder,
    origin: &Origin<'_>,
    job: &mut Job<&Arc<ArrayView>>,
) -> Result<()> {
    let recorded = check_recorded(scheduler, origin.target, job).and_then(|()| {
        recorder.edit(|draft| match std::mem::replace(&mut job.work, Work::NOTHING) {
            Work::Op(op) => draft.push(origin, &job.uses, op),
            other => job.work = other,
        })
    });
    recorded.map_err(|error| error.in_task(origin.label, "was refused"))
}
