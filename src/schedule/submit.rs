//! Submission: checking a job and fixing its place in the order.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::cell::State;
use super::issue::{self, Step};
use super::node::Turn;
use super::{Cell, Core, Credit, Job, Node, Origin, Outcome, Use, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::order::Mode;
use crate::threads::BriefGuard;

/// What became of a job before `submit` returned.
pub(crate) enum Accepted {
    Done(Outcome),
    Held(Arc<Node>),
}

/// Accepts the job, or refuses it with nothing changed.
#[inline]
pub(crate) fn submit(origin: Origin<'_>, mut job: Job, credit: Option<&Credit>) -> Result<Accepted> {
    let credit = credit.filter(|credit| credit.left() > 0);
    let waiting = admit(origin, &mut job, credit.is_some())
        .and_then(|()| enqueue(origin, &mut job))
        .map_err(|error| error.in_task(origin.label, "was refused"))?;

    let mut turn = Turn::default();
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
                let node = Node::new(origin);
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
            flow.core.check_open()?;
            if !reserved {
                flow.core.admission.check()?;
            }
        }
        if flow.cancelled.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Cancelled, "its flow has been cancelled; open a new flow"));
        }
        if !matches!(job.work, Work::Host) {
            flow.core.engines[origin.device].timeline.health().map_err(Error::seen)?;
        }
        if let Some(gate) = flow.gate.get()
            && !matches!(job.work, Work::After(_) | Work::Follow(_) | Work::Reset)
        {
            job.uses.0.push(Use::new(Arc::clone(gate), Mode::Read, Use::UNUSED));
        }
    }
    job.uses.0.sort_unstable_by_key(|used| Arc::as_ptr(&used.cell));
    job.uses.0.windows(2).try_for_each(|pair| check_pair(&pair[0], &pair[1]))
}

/// Fails if the uses write some data and also use it otherwise.
pub(crate) fn check_aliases<C: Borrow<Arc<Cell>>>(uses: &[Use<C>]) -> Result<()> {
    let mut sorted: SmallVec<[&Use<C>; 8]> = uses.iter().collect();
    sorted.sort_unstable_by_key(|used| Arc::as_ptr(used.cell.borrow()));
    sorted.windows(2).try_for_each(|pair| check_pair(pair[0], pair[1]))
}

#[inline]
fn check_pair<C: Borrow<Arc<Cell>>>(a: &Use<C>, b: &Use<C>) -> Result<()> {
    if Arc::ptr_eq(a.cell.borrow(), b.cell.borrow()) && (a.mode.writes() || b.mode.writes()) {
        let name = a.cell.borrow().describe();
        return Err(Error::invalid(format!(
            "it writes {name} and also uses it as another argument; pass it once, or use a copy"
        )));
    }
    Ok(())
}

fn same_cell(a: &Use, b: &Use) -> bool {
    Arc::ptr_eq(&a.cell, &b.cell)
}

/// Joins the queue of every cell at once. Returns a node if some turn has to be waited for.
#[inline]
fn enqueue(origin: Origin<'_>, job: &mut Job) -> Result<Option<Arc<Node>>> {
    for used in &mut job.uses.0 {
        used.forgives = used.cell.state.lock().mark.as_ref().is_some_and(Error::was_seen);
    }
    let groups = || job.uses.0.chunk_by(same_cell);
    let touches = !matches!(job.work, Work::Nothing);
    let mut states: SmallVec<[BriefGuard<'_, State>; 4]> = SmallVec::new();
    for group in groups() {
        let state = group[0].cell.state.lock();
        check(origin.core(), &group[0], &state, touches)?;
        states.push(state);
    }

    let mut node = None;
    for (group, state) in groups().zip(&mut states) {
        if let Some(core) = origin.core() {
            group[0].cell.core.get_or_init(|| Arc::clone(core));
        }
        state.promised |= touches && group[0].mode.writes();
        for used in group {
            if !state.turns(used.inner).try_enter(used.mode) {
                let node: &Arc<Node> = node.get_or_insert_with(|| Node::new(origin));
                node.block();
                state.turns(used.inner).wait(used.mode, Arc::clone(node));
            }
        }
    }
    Ok(node)
}

#[inline]
fn check(core: Option<&Arc<Core>>, used: &Use, state: &State, touches: bool) -> Result<()> {
    if core.is_some_and(|core| used.cell.is_foreign_to(core)) {
        return Err(state.foreign(&used.cell));
    }
    if touches && matches!(used.mode, Mode::Read | Mode::Write) && !state.promised {
        return Err(issue::no_contents(&used.cell, state));
    }
    Ok(())
}
