//! Issuing a kernel.

use super::attempt::Attempt;
use super::op::KernelOp;
use crate::backend::{Driver, Geometry, Launch, Route, Rows, Stream};
use crate::error::{Error, Result};
use crate::order::{Follows, Mode, Ticket};
use crate::reactor::{Burst, Class, Cost, LaneGuard};
use crate::schedule::array::{Handle, Use};
use crate::schedule::engine::Loaded;
use crate::schedule::residency::Stop;
use crate::schedule::wait::Failure;

#[inline(always)]
pub(crate) fn launch<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    op: &mut KernelOp,
    uses: &mut [Use<C>],
) -> Result<Ticket, Stop> {
    let code = attempt.code(&op.kernel)?;
    let loaded: &Loaded = &code;
    let geometry =
        loaded.geometry(&op.grid, &*attempt.engine.driver).map_err(|error| attempt.failed(error))?;
    attempt.data.needs.follows = Follows::Any;
    if attempt.origin.batches.is_none() {
        attempt.engine.timeline.pause_batches();
    }
    if !loaded.symbols.is_empty()
        || attempt.scheduler.tracer.is_some()
        || attempt.origin.terms.timing.is_some()
    {
        return launch_in_steps(attempt, op, uses, loaded, geometry);
    }
    let (origin, cost) = (attempt.origin, cost_of(attempt, op, &geometry));
    // Whoever waits for a checked or an urgent launch does so at once.
    let flow = origin.batches.filter(|_| op.check.is_none() && !origin.terms.is_urgent());
    let (lane, burst) = loop {
        attempt.gather(uses, &mut op.words)?;
        let (timeline, flow) =
            (&attempt.engine.timeline, flow.filter(|_| attempt.data.needs.confirmation.is_none()));
        let burst =
            flow.and_then(|flow| timeline.burst((flow, origin.priority), &cost, (&loaded.code, &geometry)));
        if let Some(lane) = claim(attempt, op, (cost, burst.as_ref()), uses)? {
            break (lane, burst);
        }
    };
    let launch = Launch { code: &loaded.code, geometry, words: &op.words, offsets: &op.kernel.offsets };
    let (timelines, waits) = (&attempt.scheduler.timelines, &attempt.data.needs.waits);
    let touches = uses.iter().filter_map(|used| used.touch(origin.target.device));
    // SAFETY: the declaration was checked against the code, and its author vouches for the rest. `waits` has every
    // conflicting use, later ones will wait for the ticket, and memory is freed only after it.
    let launched = unsafe {
        match burst {
            Some(burst) => burst.launch(lane, (timelines, waits), (&launch, origin.label), touches),
            None => lane.launch(timelines, waits, &launch, origin.label),
        }
    };
    launched.map_err(|error| attempt.failed(error))
}

/// A launch with more around it on its lane: the copies of symbols, or the stamps of a trace or a timed task.
#[inline(never)]
fn launch_in_steps<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    op: &mut KernelOp,
    uses: &mut [Use<C>],
    loaded: &Loaded,
    geometry: Geometry,
) -> Result<Ticket, Stop> {
    check_symbols(loaded, &op.words).map_err(|error| attempt.failed(error))?;
    // A module's variables hold one launch's data at a time.
    let module = loaded.module.as_ref().filter(|_| !loaded.symbols.is_empty());
    let (mut lane, mut last_user) = loop {
        attempt.gather(uses, &mut op.words)?;
        let last_user = module.map(|module| module.last_symbol_user.lock());
        attempt.data.needs.waits.extend(last_user.as_deref().copied().flatten());
        if let Some(lane) = claim(attempt, op, (cost_of(attempt, op, &geometry), None), uses)? {
            break (lane, last_user);
        }
    };
    let launch = Launch { code: &loaded.code, geometry, words: &op.words, offsets: &op.kernel.offsets };
    let (label, begun) =
        (attempt.origin.label, lane.begin(&attempt.scheduler.timelines, &attempt.data.needs.waits));
    let watch = attempt.time(&lane);
    // SAFETY: as in `launch`, and the stream waits for the last user of the module's variables.
    let launched =
        begun.map(|()| unsafe { enqueue(&*attempt.engine.driver, lane.stream(), loaded, &launch) });
    let issued = launched.map({
        let attempt = &*attempt;
        move |result| (attempt.commit(lane, watch, result.is_ok().then_some(label)), result)
    });
    let (ticket, result) = issued.map_err(|error| attempt.failed(error))?;
    last_user.iter_mut().for_each(|last_user| **last_user = Some(ticket));
    let broken = |error| {
        Stop::Broken(Box::new((Failure::new(label, attempt.engine.timeline.escalate(error)), ticket)))
    };
    result.map(|()| ticket).map_err(broken)
}

#[inline(always)]
fn cost_of(attempt: &Attempt<'_, '_>, op: &KernelOp, geometry: &Geometry) -> Cost {
    let (timeline, site) = (&attempt.engine.timeline, attempt.origin.label.site.id());
    if op.grid.is_tiny() { Cost::TINY } else { timeline.cost_of_launch(op.kernel.address(), site, geometry) }
}

/// The launch's lane. It gets none if its data has to be gathered again.
#[inline(always)]
fn claim<'a, C: Handle>(
    attempt: &mut Attempt<'a, '_>,
    op: &KernelOp,
    (cost, burst): (Cost, Option<&Burst<'a>>),
    uses: &mut [Use<C>],
) -> Result<Option<LaneGuard<'a>>, Stop> {
    let lane = attempt.claim(Class::Compute(attempt.origin.priority), cost, op.grid.is_tiny(), burst)?;
    if !attempt.data.untracked || stays_published(attempt.origin.target.device, uses, &op.words) {
        return Ok(Some(lane));
    }
    (attempt.data.untracked, attempt.data.prepared) = (false, false);
    Ok(None)
}

/// Whether eviction has left the frozen data where the launch found it. If not, the uses are tracked from now
/// on. The caller holds a lane.
#[inline(never)]
fn stays_published<C: Handle>(device: usize, uses: &mut [Use<C>], words: &[u64]) -> bool {
    let stays = uses.iter().filter(|used| used.untracked).all(|used| {
        let address = used.view().published(device);
        address.is_some() && words.get(used.slot as usize).is_none_or(|&word| Some(word) == address)
    });
    uses.iter_mut().for_each(|used| used.untracked &= stays);
    stays
}

fn check_symbols(loaded: &Loaded, words: &[u64]) -> Result<()> {
    for symbol in &loaded.symbols {
        let (given, wanted) = (words[symbol.word + 1] as usize * symbol.element, symbol.bytes);
        if given != wanted {
            let name = symbol.name;
            return Err(Error::invalid(format!(
                "the variable `{name}` has {wanted} bytes, but its data has {given}; give it data of the same size"
            )));
        }
    }
    Ok(())
}

/// Launches the kernel, with the data of its symbols copied in before and out after.
///
/// # Safety
/// As for [`Driver::launch`], and no other work in flight uses the module's variables.
unsafe fn enqueue(driver: &dyn Driver, stream: Stream, loaded: &Loaded, launch: &Launch<'_>) -> Result<()> {
    let symbols = |wanted: fn(Mode) -> bool| loaded.symbols.iter().filter(move |symbol| wanted(symbol.mode));
    // SAFETY: by the caller's promise, and `check_symbols` showed that the sizes agree.
    unsafe {
        for symbol in symbols(Mode::reads) {
            driver.copy(
                stream,
                Route::Local,
                symbol.address,
                launch.words[symbol.word],
                Rows::flat(symbol.bytes),
            )?;
        }
        driver.launch(stream, launch)?;
        for symbol in symbols(Mode::writes) {
            driver.copy(
                stream,
                Route::Local,
                launch.words[symbol.word],
                symbol.address,
                Rows::flat(symbol.bytes),
            )?;
        }
    }
    Ok(())
}
