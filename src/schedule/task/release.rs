//! Ending a job's turns on its data.

use std::sync::atomic::Ordering;

use super::job::{Job, Work};
use crate::error::Error;
use crate::order::{Site, Ticket, Tickets};
use crate::schedule::array::{Effect, Handle};
use crate::schedule::engine::Origin;
use crate::schedule::wait::{Blame, Failure, Outcome, ReadyList};
use crate::schedule::work::{Awaited, Ending, Op, Verdict};
use crate::threads;

pub(super) fn release<C: Handle>(
    origin: &Origin<'_>,
    job: &mut Job<C>,
    ending: &Ending,
    ready: &mut ReadyList,
) {
    match *ending {
        Ending::Ran(ticket) => release_issued(origin, job, ticket, ready),
        _ => leave(origin, job, other_effect(origin, &job.work, ending), ready),
    }
}

/// The job runs on its device, up to the ticket.
#[inline(always)]
pub(super) fn release_issued<C: Handle>(
    origin: &Origin<'_>,
    job: &mut Job<C>,
    ticket: Ticket,
    ready: &mut ReadyList,
) {
    leave(origin, job, (Effect::Ran(Site::Device(origin.target.device), Some(ticket)), Some(ticket)), ready);
}

/// The job runs on its device up to the ticket, and from now on only awaits its confirmation.
pub(super) fn release_unconfirmed(
    origin: &Origin<'_>,
    job: &mut Job,
    (ticket, awaited): (Ticket, Awaited),
    ready: &mut ReadyList,
) {
    let effect = Effect::Unconfirmed(Site::Device(origin.target.device), ticket, &awaited.confirmation);
    leave(origin, job, (effect, Some(ticket)), ready);
    threads::discard(std::mem::take(&mut job.uses));
    job.work = Work::Verdict(Verdict { reports: None, awaited: Some(awaited) }, ticket);
}

#[inline(always)]
fn leave<C: Handle>(
    origin: &Origin<'_>,
    job: &mut Job<C>,
    (effect, ticket): (Effect<'_>, Option<Ticket>),
    ready: &mut ReadyList,
) {
    if let Some(trace) = job.trace.take() {
        trace.end(ticket);
    }
    for used in &job.uses {
        used.release(effect, ready);
    }
    if !job.work.is_kernel() && !matches!(effect, Effect::Stopped(_)) {
        retire(origin, std::mem::replace(&mut job.work, Work::NOTHING), ticket);
    }
}

fn other_effect<'a>(origin: &Origin<'_>, work: &Work, ending: &'a Ending) -> (Effect<'a>, Option<Ticket>) {
    match *ending {
        // A guard that was never granted leaves its data alone, as does memory that was not given back.
        _ if origin.scheduler.is_none() || matches!(work, Work::Surrender) => (Effect::Withdrawn, None),
        Ending::Ran(_) | Ending::Passed(_) => (Effect::Withdrawn, None),
        Ending::Finished => (Effect::Ran(Site::Host, None), None),
        Ending::Ordered(ticket) => (Effect::Ordered(ticket), Some(ticket)),
        Ending::Starved(ref failure) => (Effect::Starved(&failure.cause), None),
        Ending::Stopped(ref failure) => (Effect::Stopped(&failure.cause), None),
        Ending::Failed(ref failure, ticket) => {
            (Effect::Failed(&failure.cause, ticket.map(|ticket| (origin.target.site(), ticket))), ticket)
        }
    }
}

/// Keeps what issued work may be using until its ticket is complete.
#[inline(never)]
fn retire(origin: &Origin<'_>, work: Work, ticket: Option<Ticket>) {
    let (Some(scheduler), tickets) = (origin.scheduler, Tickets::from_iter(ticket)) else { return };
    match work {
        // The closure may own what its launches use.
        Work::Op(Op::Stream(op)) => match ticket {
            Some(ticket) => scheduler.retire_closure(ticket, Box::new(op.body)),
            None => scheduler.retire(tickets, op.body, false),
        },
        Work::Follow(event) => scheduler.retire(Tickets::default(), event, false),
        Work::Verdict(Verdict { reports: Some(reports), .. }, _) => scheduler.retire(tickets, reports, true),
        _ => {}
    }
}

pub(super) fn outcome(origin: &Origin<'_>, ending: Ending) -> Outcome {
    match ending {
        Ending::Ran(ticket) | Ending::Ordered(ticket) => Ok(Tickets::from_iter([ticket])),
        Ending::Finished => Ok(Tickets::default()),
        Ending::Passed(tickets) => Ok(*tickets),
        Ending::Starved(failure) | Ending::Stopped(failure) | Ending::Failed(failure, _) => {
            Err(report(origin, failure))
        }
    }
}

/// Counts a failure, and returns what the task's future gets.
#[cold]
pub(super) fn report(origin: &Origin<'_>, failure: Failure) -> Error {
    if let Some(scheduler) = origin.scheduler {
        scheduler.engines[origin.target.engine].counters.failed.fetch_add(1, Ordering::Relaxed);
        if failure.blame == Blame::Own {
            scheduler.note_failure(origin.target.device, &failure.error);
        }
    }
    failure.error
}
