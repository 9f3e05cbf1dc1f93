//! Submission: checking a job and fixing its place in the order.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::array::State;
use super::issue::{self, Step};
use super::wave::ReadyList;
use super::{ArrayView, Credit, HeldTask, Job, Origin, Outcome, Use, Work, gather, room};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::order::Mode;
use crate::threads::SpinGuard;

/// A trace shows a writer behind at most this many readers.
const TRACED_READERS: usize = 4096;

/// What became of a job before `submit` returned.
pub(crate) enum Accepted {
    Done(Outcome),
    Held(Arc<HeldTask>),
}

/// Accepts the job, or refuses it with nothing changed.
#[inline]
pub(crate) fn submit(origin: Origin<'_>, mut job: Job, credit: Option<&Credit>) -> Result<Accepted> {
    let credit = credit.filter(|credit| credit.left() > 0);
    let waiting = admit(origin, &mut job, credit.is_some())
        .and_then(|()| enqueue(origin, &mut job))
        .map_err(|error| error.in_task(origin.label, "was refused"))?;

    tracing::trace!(task = origin.label.name, site = %origin.label.site, "submitted");
    let mut turn = ReadyList::default();
    let accepted = match waiting {
        Some(node) => {
            node.hold(job);
            turn.unblock(Arc::clone(&node));
            Accepted::Held(node)
        }
        None => match issue::step(origin, &mut job, &mut turn) {
            Step::Done(ending) => {
                let outcome = issue::conclude(origin, job, ending, &mut turn);
                if let Some(flow) = origin.flow {
                    flow.scope.note(&outcome);
                }
                Accepted::Done(outcome)
            }
            Step::Blocked(obstacle) => {
                let node = HeldTask::new(origin);
                node.hold(job);
                obstacle.await_with(Arc::clone(&node), &mut turn);
                Accepted::Held(node)
            }
        },
    };
    if let Some(credit) = credit {
        credit.spend();
    }
    turn.finish();
    Ok(accepted)
}

/// The checks that need no lock.
#[inline]
fn admit(origin: Origin<'_>, job: &mut Job, reserved: bool) -> Result<()> {
    if let Some(flow) = origin.flow {
        // The parts of a replay were admitted with it.
        if flow.outer.is_some() {
            job.uses.0.iter_mut().for_each(|used| used.inner = true);
        } else {
            flow.scheduler.check_open()?;
            if !reserved {
                flow.scheduler.admission.check()?;
            }
        }
        if flow.cancelled.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Cancelled, "its flow has been cancelled; open a new flow"));
        }
        if !matches!(job.work, Work::Host | Work::Hold) && !origin.target.on_host {
            let health = flow.scheduler.engines[origin.target.engine].timeline.health().map_err(Error::seen);
            health
                .or_else(|fault| if job.fall_back(&flow.scheduler, &fault) { Ok(()) } else { Err(fault) })?;
        }
        if let Some(gate) = flow.gate.get()
            && !matches!(job.work, Work::After(_) | Work::Follow(_) | Work::Reset)
        {
            job.uses.0.push(Use::new(Arc::clone(gate), Mode::Read, Use::UNUSED));
        }
    }
    let backend = origin.scheduler().map(|scheduler| scheduler.device_at(origin.target).backend);
    let places = !job.fallen
        && matches!(
            job.work,
            Work::Kernel { .. } | Work::Stream { .. } | Work::Replay(_) | Work::Prefetch | Work::Reset
        );
    match origin.scheduler().filter(|_| places) {
        Some(scheduler) => {
            job.uses.0.iter_mut().try_for_each(|used| origin.target.direct(scheduler, used))?
        }
        None => job.uses.0.iter_mut().for_each(|used| used.at = None),
    }
    // The host's code is handed a `&mut`. Only twins are kept apart by other means.
    if (origin.target.on_host || job.fallen)
        || matches!(
            (&job.work, backend),
            (Work::Host | Work::Hold | Work::Reset, _) | (Work::Stream { .. }, Some(Backend::Host))
        )
    {
        job.uses
            .0
            .iter_mut()
            .filter(|used| used.mode == Mode::Accumulate)
            .for_each(|used| used.mode = Mode::Write);
    }
    job.uses.0.sort_unstable_by_key(position);
    check_sorted(&job.uses.0, |used| used)?;
    let on_device = origin.scheduler().filter(|_| places && !origin.target.on_host);
    on_device.map_or(Ok(()), |scheduler| {
        let fits = room::check_fit(scheduler, origin.target.device, &job.uses);
        fits.or_else(|error| if job.fall_back(scheduler, &error) { Ok(()) } else { Err(error) })
    })
}

fn position<C: Borrow<Arc<ArrayView>>>(used: &Use<C>) -> (usize, usize) {
    let view = used.view.borrow();
    (view.array_id(), view.region.start)
}

/// Fails if the uses write frozen data, or write some data and also use it otherwise.
pub(crate) fn check_aliases<C: Borrow<Arc<ArrayView>>>(uses: &[Use<C>]) -> Result<()> {
    uses.iter().try_for_each(|used| used.view.borrow().check_frozen(used.mode))?;
    if uses.len() < 2 {
        return Ok(());
    }
    let mut sorted: SmallVec<[&Use<C>; 8]> = uses.iter().collect();
    sorted.sort_unstable_by_key(|used| position(used));
    check_sorted(&sorted, |used| used)
}

#[inline]
fn check_sorted<U, C: Borrow<Arc<ArrayView>>>(uses: &[U], get: impl Fn(&U) -> &Use<C>) -> Result<()> {
    for (at, used) in uses.iter().map(&get).enumerate() {
        let view = used.view.borrow();
        let end = (view.array_id(), view.region.extent().end);
        if uses[at + 1..]
            .iter()
            .map(&get)
            .take_while(|next| position(next) <= end)
            .any(|next| used.clashes(next))
        {
            let name = view.describe();
            return Err(Error::invalid(format!(
                "it writes {name} and also uses it as another argument; pass it once, or use a copy"
            )));
        }
    }
    Ok(())
}

fn same_array(a: &Use, b: &Use) -> bool {
    a.view.array_id() == b.view.array_id()
}

/// Joins the queue of every piece at once. Returns a node if some turn has to be waited for.
#[inline]
fn enqueue(origin: Origin<'_>, job: &mut Job) -> Result<Option<Arc<HeldTask>>> {
    // A guard is traced by the runtime of its data.
    let scheduler = origin.scheduler().or_else(|| job.uses.0.first()?.view.scheduler.get());
    let mut trace =
        scheduler.and_then(|scheduler| scheduler.tracer.as_ref()).map(|tracer| tracer.task(origin.label));
    let groups = || job.uses.0.chunk_by(same_array);
    let touches = !matches!(job.work, Work::Nothing);
    let mut states: SmallVec<[SpinGuard<'_, State>; 4]> = SmallVec::new();
    for group in groups() {
        let mut state = group[0].view.state.lock();
        origin.scheduler().map_or(Ok(()), |scheduler| group[0].view.check_owner(scheduler))?;
        group.iter().try_for_each(|used| check(used, &mut state, touches))?;
        states.push(state);
    }

    let (mut node, mut forgiving) = (None, SmallVec::<[bool; 8]>::new());
    for (group, state) in groups().zip(&mut states) {
        if let Some(scheduler) = origin.scheduler() {
            group[0].view.scheduler.get_or_init(|| Arc::clone(scheduler));
        }
        for used in group {
            let (share, mut marks) = (used.mode.share(origin.target.device), None);
            for index in state.pieces.within(&used.view.region).filter(|_| used.mode != Mode::Locate) {
                let piece = &mut state.pieces[index];
                if let Some(trace) = &mut trace {
                    let earlier = piece
                        .users
                        .get_or_insert_default()
                        .bound(TRACED_READERS)
                        .add(trace.id, share)
                        .iter()
                        .filter(|&&id| id != trace.id);
                    trace.after.extend(earlier.map(|&id| (id, used.view.name())));
                }
                piece.promised |= touches && used.mode.writes();
                marks = piece.mark.as_ref().map(|mark| mark.was_seen() && marks != Some(false)).or(marks);
                if !piece.turns(used.inner).try_enter(share) {
                    let node: &Arc<HeldTask> = node.get_or_insert_with(|| HeldTask::new(origin));
                    node.block();
                    piece.turns(used.inner).wait(share, Arc::clone(node));
                }
            }
            forgiving.push(marks == Some(true));
        }
    }
    drop(states);
    if let Some((trace, scheduler)) = trace.as_mut().zip(scheduler) {
        trace.accepted(
            origin.target.title(scheduler).filter(|_| !matches!(job.work, Work::Host | Work::Hold)),
        );
    }
    job.trace = trace;
    job.uses.0.iter_mut().zip(forgiving).for_each(|(used, forgives)| used.forgives = forgives);
    Ok(node)
}

#[inline]
fn check(used: &Use, state: &mut State, touches: bool) -> Result<()> {
    // The parts of a replay were accepted with it, perhaps before the data was frozen.
    if !used.inner {
        used.view.check_frozen(used.mode)?;
    }
    state.cut(&used.view.region);
    let needs_contents = touches && matches!(used.mode, Mode::Read | Mode::Write | Mode::Accumulate);
    if needs_contents && !state.pieces.within(&used.view.region).all(|index| state.pieces[index].promised) {
        return Err(gather::no_contents(&used.view));
    }
    Ok(())
}
