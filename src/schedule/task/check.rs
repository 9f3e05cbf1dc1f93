//! The checks of a task, which change nothing outside its job.

use std::sync::Arc;

use foldhash::HashMap;

use super::flow::FlowState;
use super::job::{Job, Work};
use crate::code::KernelRef;
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Contents, Flags, Mode, Pieces};
use crate::schedule::array::{ArrayView, State, Use, check_aliases, check_sorted, sort};
use crate::schedule::engine::{Origin, Scheduler, Target, Terms};
use crate::schedule::residency::check_fit;
use crate::schedule::work::Op;

type Borrowed<'a> = &'a Arc<ArrayView>;

/// All that needs no array's lock. It also decides where the data is used, and sorts the uses. A task whose room is
/// `reserved` is not refused as overloaded.
#[inline(always)]
pub(super) fn check<'a>(
    flow: Option<&'a FlowState>,
    reserved: bool,
    origin: &Origin<'_>,
    job: &mut Job<Borrowed<'a>>,
) -> Result<()> {
    let target = &origin.target;
    if let Some(flow) = flow {
        check_work(&flow.scheduler, target, &mut job.work)?;
        admit(flow, reserved, target, job)?;
        if origin.terms.is_past() {
            return Err(Terms::expiry());
        }
    }
    let placed = origin.scheduler.filter(|_| job.work.is_placed() && !job.fallen);
    if let Some(scheduler) = placed {
        for used in &mut job.uses {
            target.direct(scheduler, used)?;
        }
    }
    if target.on_host || job.fallen || !job.work.is_kernel() {
        adapt_to_host(origin, job);
    }
    sort(&mut job.uses);
    check_sorted(&job.uses)?;
    match placed.filter(|_| !target.on_host) {
        Some(scheduler) => {
            check_fit(scheduler, target.device, &job.uses).or_else(|error| job.fall_back(scheduler, error))
        }
        None => Ok(()),
    }
}

/// Fails if the target can never run the work. A kernel with no blocks becomes work that only keeps order.
#[inline(always)]
fn check_work(scheduler: &Scheduler, target: &Target, work: &mut Work) -> Result<()> {
    let device = scheduler.device_at(*target);
    match work {
        Work::Op(Op::Kernel(op)) => {
            op.kernel
                .check_code(device)
                .map_err(|missing| explain_missing_code(scheduler, *target, &op.kernel, missing))?;
            op.grid.check(device)?;
            if op.grid.is_empty() {
                *work = Work::NOTHING;
            }
            Ok(())
        }
        // Its worker checks the CUDA code first.
        Work::Prepare(_) if scheduler.settings.check_cuda.is_some() => Ok(()),
        Work::Prepare(kernel) => kernel.check_code(device),
        _ if work.has_closure() => scheduler.settings.executor().map(drop),
        _ => Ok(()),
    }
}

/// When CUDA code is being checked, a mistake in it says more than the lack of a twin. A refusal has to come from
/// its call, so this compiles on the caller's thread, once for each such kernel.
#[cold]
fn explain_missing_code(scheduler: &Scheduler, target: Target, kernel: &KernelRef, missing: Error) -> Error {
    let checks =
        scheduler.settings.check_cuda.is_some() && !target.on_host && scheduler.check_process().is_ok();
    checks.then(|| scheduler.load_kernel(target.engine, kernel).err()).flatten().unwrap_or(missing)
}

/// Fails if the flow, the runtime or the device takes no more tasks.
#[inline(always)]
fn admit<'a>(
    flow: &'a FlowState,
    reserved: bool,
    target: &Target,
    job: &mut Job<Borrowed<'a>>,
) -> Result<()> {
    let scheduler = &flow.scheduler;
    // The parts of a replay were admitted with it.
    if flow.outer.is_some() {
        job.uses.iter_mut().for_each(|used| used.inner = true);
    } else {
        scheduler.check_open()?;
        if !reserved {
            scheduler.admission.check()?;
        }
    }
    if flow.is_cancelled() {
        return Err(Error::new(ErrorKind::Cancelled, "its flow has been cancelled; open a new flow"));
    }
    if !target.on_host && !job.work.is_access() {
        scheduler.engines[target.engine]
            .timeline
            .health()
            .or_else(|fault| job.fall_back(scheduler, fault.seen()))?;
    }
    if let Some(gate) = flow.gate.get()
        && !matches!(job.work, Work::After(_) | Work::Follow(_) | Work::Reset)
    {
        job.uses.push(Use::new(gate, Mode::Read, Use::UNUSED));
    }
    Ok(())
}

/// The host's code has only the host's copy, and is handed a `&mut`. Only twins are kept apart by other means.
#[inline(never)]
fn adapt_to_host(origin: &Origin<'_>, job: &mut Job<Borrowed<'_>>) {
    let on_cpu = || origin.scheduler.is_some_and(|it| it.device_at(origin.target).backend == Backend::Host);
    let exclusive = match job.work {
        Work::Op(Op::Stream(_)) | Work::Open => on_cpu(),
        Work::Reset => true,
        _ => job.work.is_access(),
    };
    for used in &mut job.uses {
        used.at = used.at.filter(|_| job.work.is_placed() && !job.fallen);
        if used.mode == Mode::Accumulate && (exclusive || origin.target.on_host || job.fallen) {
            used.mode = Mode::Write;
        }
    }
}

/// The checks of one use under its array's lock. `earlier` are tasks that will have been submitted by then.
#[inline(always)]
pub(super) fn check_use(
    used: &Use<Borrowed<'_>>,
    state: &mut State,
    touches: bool,
    earlier: Option<&mut Promises>,
) -> Result<()> {
    let view = used.view;
    // The parts of a replay were accepted with it, perhaps before the data was frozen.
    view.check_frozen(used.mode.writes() && !used.inner)?;
    let unwritten =
        touches && used.mode.needs_contents() && state.contents.any(&view.region, Flags::is_unpromised);
    if unwritten && !earlier.is_some_and(|earlier| earlier.cover(view, state)) {
        Err(view.no_contents())
    } else {
        Ok(())
    }
}

/// By array, the contents that some tasks will give to data that has none. They have been checked, but not submitted.
#[derive(Default)]
pub(crate) struct Promises(HashMap<usize, Pieces<Contents>>);

impl Promises {
    fn cover(&mut self, view: &ArrayView, state: &mut State) -> bool {
        self.0.get_mut(&view.array_id()).is_some_and(|promised| {
            state
                .contents
                .within(&view.region, Flags::is_unpromised)
                .all(|(part, _)| !promised.any(&part, Flags::is_unpromised))
        })
    }

    /// Checks the uses of one more task.
    fn add(&mut self, scheduler: &Arc<Scheduler>, uses: &[Use<Borrowed<'_>>], touches: bool) -> Result<()> {
        for used @ Use { view, mode, .. } in uses {
            let state = &mut *view.state.lock();
            view.check_owner(scheduler)?;
            check_use(used, state, touches, Some(self))?;
            if touches && mode.writes() && state.contents.any(&view.region, Flags::is_unpromised) {
                let promised = self
                    .0
                    .entry(view.array_id())
                    .or_insert_with(|| Pieces::new(view.size, Contents::new(None)));
                promised.update(&view.region, Flags::is_unpromised, Contents::promise);
            }
        }
        Ok(())
    }
}

/// Fails if the job would be refused after the tasks that made the `promises`, for anything but overload.
pub(crate) fn preview<'a>(
    flow: &'a FlowState,
    origin: &Origin<'_>,
    job: &mut Job<Borrowed<'a>>,
    promises: &mut Promises,
) -> Result<()> {
    let described = job.uses.clone();
    check(Some(flow), true, origin, job)?;
    let checked = std::mem::replace(&mut job.uses, described);
    job.fallen = false;
    promises.add(&flow.scheduler, &checked, job.work.touches())
}

/// Fails if a task with these uses would be refused for its data. If it `runs` now, that needs contents.
pub(crate) fn check_data(scheduler: &Arc<Scheduler>, uses: &[Use<Borrowed<'_>>], runs: bool) -> Result<()> {
    check_aliases(uses)?;
    uses.iter().try_for_each(|used| {
        used.view.check_owner(scheduler)?;
        match runs {
            true => check_use(used, &mut used.view.state.lock(), true, None),
            false => used.view.check_frozen(used.mode.writes()),
        }
    })
}

/// The checks of a task that is recorded. Its replays check the rest.
pub(super) fn check_recorded(
    scheduler: &Arc<Scheduler>,
    target: Target,
    job: &mut Job<Borrowed<'_>>,
) -> Result<()> {
    check_work(scheduler, &target, &mut job.work)?;
    if job.work.is_placed() {
        job.uses.iter().try_for_each(|used| target.direct(scheduler, &mut used.clone()))?;
    }
    check_data(scheduler, &job.uses, false)
}
