//! Fixing a task's place in the order of each of its arrays.

use std::sync::Arc;

use super::check::check_use;
use super::flow::FlowState;
use super::held::HeldTask;
use super::job::{Job, Work};
use crate::backend::Address;
use crate::error::Result;
use crate::order::{Contents, Flags, Mode, Users};
use crate::schedule::array::{ArrayView, Locked, State, StateGuard, Use, lock_and_bind};
use crate::schedule::engine::{Origin, Scheduler};
use crate::schedule::residency::{Gathering, prepare_if_ready};
use crate::schedule::wait::ReadyList;
use crate::schedule::work::Op;
use crate::trace::{Traced, Tracer};

type Borrowed<'a> = &'a Arc<ArrayView>;

/// Takes all turns of a checked job at once, or refuses it with nothing changed. Returns a task if it has to wait for
/// some turn.
///
/// A launch that has all its turns also prepares its data here, which spares it taking the locks again.
#[inline(always)]
pub(super) fn order(
    flow: Option<&Arc<FlowState>>,
    origin: &Origin<'_>,
    job: &mut Job<Borrowed<'_>>,
    data: &mut Gathering,
    ready: &mut ReadyList,
) -> Result<Option<Arc<HeldTask>>> {
    let (touches, is_access, device) = (job.work.touches(), job.work.is_access(), origin.target.device);
    let uses = &mut job.uses[..];
    // A guard is traced by the runtime of its data.
    let tracer = origin.scheduler.or_else(|| uses.first()?.view.owner()).and_then(|it| it.tracer.as_ref());
    let mut launch = match (&mut job.work, origin.scheduler) {
        (Work::Op(Op::Kernel(op)), Some(scheduler)) if !origin.target.on_host && !job.fallen => {
            Some((scheduler, &mut op.words[..]))
        }
        _ => None,
    };
    if let Some((scheduler, words)) = launch.as_mut().filter(|_| tracer.is_none()) {
        for used in uses.iter_mut().filter(|used| used.view.frozen.is_set()) {
            data.untracked |= read_untracked(scheduler, device, used, words);
        }
    }

    let (mut locked, mut task) = (Locked::default(), None);
    lock_and_bind(&mut locked, origin.scheduler, uses, |used, state| check_use(used, state, touches, None))?;
    let states = &mut locked[..];
    if let Some(tracer) = tracer {
        job.trace = Some(trace(tracer, origin, is_access, uses, states));
    }
    #[cfg(test)]
    if origin.scheduler.is_some_and(|it| it.settings.hold_all) {
        task = Some(HeldTask::new(flow, origin));
    }
    for used in uses.iter_mut().filter(|used| !used.untracked && used.mode != Mode::Locate) {
        let (view, state) = (used.view, &mut *states[used.lock as usize]);
        if state.contents.any(&view.region, |it| it.is_unpromised() || it.is_marked()) {
            note_promise_and_marks(used, state, touches);
        }
        used.share = used.mode.share(device);
        used.turn = match state.turns_of(used.inner).join_alone(&view.region, used.share) {
            Some(turn) => turn,
            None => join(used, state, (flow, origin), &mut task, ready),
        };
    }

    let Some((scheduler, words)) = launch.filter(|_| task.is_none()) else { return Ok(task) };
    data.prepared = true;
    for used in uses.iter_mut().filter(|used| !used.untracked) {
        let state = &mut *states[used.lock as usize];
        let Some(address) = prepare_if_ready(used, state, (scheduler, device), &mut data.needs) else {
            data.prepared = false;
            continue;
        };
        used.prepared = true;
        place(used, address, words);
        if used.view.frozen.is_set() {
            used.view.frozen.publish(scheduler, device, used.view.size, state);
        }
    }
    Ok(None)
}

/// Takes a turn among others, and makes the `task` if that has to wait.
#[inline(never)]
fn join(
    used: &Use<Borrowed<'_>>,
    state: &mut State,
    (flow, origin): (Option<&Arc<FlowState>>, &Origin<'_>),
    task: &mut Option<Arc<HeldTask>>,
    ready: &mut ReadyList,
) -> u64 {
    let (turns, mut tell) = state.turns(used.inner, || used.view.whole().describe(), ready);
    let mut waiter = || task.get_or_insert_with(|| HeldTask::new(flow, origin)).blocked() as _;
    turns.join((&used.view.region, used.share), used.mode.reads(), &mut waiter, &mut tell)
}

#[inline(always)]
fn place(used: &Use<Borrowed<'_>>, address: Address, words: &mut [u64]) {
    if let Some(word) = words.get_mut(used.slot as usize) {
        *word = address;
    }
}

/// A read of frozen data whose address is published needs no turn, as no writer can come.
#[inline(never)]
fn read_untracked(
    scheduler: &Arc<Scheduler>,
    device: usize,
    used: &mut Use<Borrowed<'_>>,
    words: &mut [u64],
) -> bool {
    let ours = used.view.owner().is_some_and(|owner| Arc::ptr_eq(owner, scheduler));
    let address =
        (ours && used.mode == Mode::Read && used.at.is_none()).then(|| used.view.published(device)).flatten();
    address.inspect(|&address| place(used, address, words));
    used.untracked = address.is_some();
    used.untracked
}

#[inline(never)]
fn note_promise_and_marks(used: &mut Use<Borrowed<'_>>, state: &mut State, touches: bool) {
    let region = &used.view.region;
    if touches && used.mode.writes() {
        state.contents.update(region, Flags::is_unpromised, Contents::promise);
    }
    let mut marks = state
        .contents
        .overlapping(region, Flags::is_marked)
        .filter_map(|(_, contents)| contents.mark())
        .peekable();
    used.forgives = marks.peek().is_some() && marks.all(|(cause, soft)| soft && cause.was_seen());
}

#[cold]
fn trace(
    tracer: &Arc<Tracer>,
    origin: &Origin<'_>,
    on_host: bool,
    uses: &[Use<Borrowed<'_>>],
    states: &mut [StateGuard<'_>],
) -> Box<Traced> {
    let (uses, mut after) = (uses.iter().filter(|used| used.mode != Mode::Locate), Vec::new());
    let share = |used: &Use<_>| used.mode.share(origin.target.device);
    for used @ Use { view, .. } in uses.clone() {
        let users = states[used.lock as usize].rare().users.get_or_insert_with(|| Users::new(view.size));
        users.follow(&view.region, share(used), &mut |members| tracer.join(members), |it| {
            after.push((it, tracer.has_graph().then(|| view.name()).flatten()))
        });
    }
    let traced = tracer.task(
        origin.label,
        (!on_host && tracer.has_graph()).then(|| origin.target.title()).flatten(),
        after,
    );
    for used in uses {
        states[used.lock as usize]
            .rare()
            .users
            .iter_mut()
            .for_each(|users| users.enter(&used.view.region, share(used), traced.id));
    }
    traced
}
