//! Submission: checking a job and fixing its place in the order.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::cell::State;
use super::issue::{self, Step};
use super::node::Turn;
use super::{Core, Credit, Job, Node, Origin, Outcome, Use, Work};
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
        .and_then(|()| enqueue(origin, &job))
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
        flow.core.check_open()?;
        if flow.cancelled.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Cancelled, "its flow has been cancelled; open a new flow"));
        }
        if !matches!(job.work, Work::Host) {
            flow.core.engines[origin.device].timeline.health().map_err(Error::seen)?;
        }
        if !reserved {
            flow.core.admission.check()?;
        }
        if let Some(gate) = flow.gate.get()
            && !matches!(job.work, Work::After(_) | Work::Reset)
        {
            job.uses.0.push(Use { cell: Arc::clone(gate), mode: Mode::Read, slot: Use::UNUSED });
        }
    }
    let uses = &mut job.uses.0;
    uses.sort_unstable_by_key(|used| Arc::as_ptr(&used.cell));
    for pair in uses.windows(2) {
        if same_cell(&pair[0], &pair[1]) && (pair[0].mode.writes() || pair[1].mode.writes()) {
            let name = pair[0].cell.state.lock().describe(&pair[0].cell);
            return Err(Error::invalid(format!(
                "it writes {name} and also uses it as another argument; pass it once, or use a copy"
            )));
        }
    }
    Ok(())
}

fn same_cell(a: &Use, b: &Use) -> bool {
    Arc::ptr_eq(&a.cell, &b.cell)
}

/// Joins the queue of every cell at once. Returns a node if some turn has to be waited for.
#[inline]
fn enqueue(origin: Origin<'_>, job: &Job) -> Result<Option<Arc<Node>>> {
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
            if !state.queue.try_enter(used.mode) {
                let node: &Arc<Node> = node.get_or_insert_with(|| Node::new(origin));
                node.block();
                state.queue.wait(used.mode, Arc::clone(node));
            }
        }
    }
    Ok(node)
}

#[inline]
fn check(core: Option<&Arc<Core>>, used: &Use, state: &State, touches: bool) -> Result<()> {
    if let (Some(ours), Some(theirs)) = (core, used.cell.core.get())
        && !Arc::ptr_eq(ours, theirs)
    {
        let name = state.describe(&used.cell);
        return Err(Error::invalid(format!(
            "{name} belongs to another runtime; read it there and make new data"
        )));
    }
    if touches && used.mode.reads() && !state.promised {
        return Err(issue::no_contents(&used.cell, state));
    }
    Ok(())
}
